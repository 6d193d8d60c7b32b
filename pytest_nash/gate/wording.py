"""An item's message: what happened, where its baseline and its limit are, and the next step."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.config.settings import Settings
from pytest_nash.core import gates
from pytest_nash.core.check import Check
from pytest_nash.core.results import OR_UPDATE
from pytest_nash.gate import baselines, must_pass
from pytest_nash.gate.evidence import Evidence, ItemIdentity


@dataclass(frozen=True)
class Wording:
    """Builds the parts of one item's message."""

    identity: ItemIdentity
    evidence: Evidence
    settings: Settings

    def message(self, lines: Sequence[str], **details: str) -> str:
        """Return the lines, then what is known of the baseline, then each detail under its label."""
        labelled = self._about_baseline() | details
        rows = [f"  {label:<9} {text}" for label, text in labelled.items() if text]
        return "\n".join([*self._prefix_with_suite(lines), *rows])

    def stored(self) -> str:
        """Say that the baseline was stored, with the failures that this accepts and any floor that is undecided."""
        evidence = self.evidence
        stored = f"stored the baseline {self.settings.shown(self.identity.baseline_file)} ({evidence.figures})"
        remarks = [check for check in evidence.undecided if check.floor or check.review]
        return "\n".join(self._prefix_with_suite([stored, *messages([*evidence.failed, *remarks])]))

    def limit(self, checks: Sequence[Check]) -> str:
        """Say where the limits of these checks are set, if they have any."""
        if any(check.gate == gates.MUST_PASS for check in checks):
            return f"must_pass, in {self.settings.shown(self.identity.suite_file)}"
        metric_by_key = {_key_of(check): check.metric for check in checks if check.gate in gates.BY_NAME}
        if not metric_by_key:
            return ""
        place = "`gates` or the metric's entry in `metrics`," if any(metric_by_key.values()) else "`gates`"
        return f"{', '.join(metric_by_key)}, under {place} in {self.settings.shown(self.identity.suite_file)}"

    def accepting(self) -> dict[str, str]:
        """Return the step that makes this result the baseline, as {label: text}.

        If the result cannot be stored yet, return the step that must come first.
        """
        evidence = self.evidence
        if not evidence.storable:
            return {"next": self.next_step(evidence.checks)}
        if evidence.breakdown:
            return {"next": f"{evidence.repair} (`nash accept --force` would store it as it is)"}
        if evidence.needs_floor:
            file = self.settings.shown(self.identity.suite_file)
            return {"next": f"mend the model, or set min_retention under `gates` in {file}, to a floor or to null"}
        if not self.settings.report:
            return {"accept": "rerun with --nash-update, and commit the baseline"}
        return {"accept": f"{self._accept_command(self.settings.report)}{OR_UPDATE}"}

    def _accept_command(self, report: Path) -> str:
        return shlex.join(["nash", "accept", self.settings.shown(report / "results.json"), self._suite])

    def improvement_notices(self) -> list[str]:
        """Return a notice for each way in which the run is clearly better than the baseline."""
        better = [check.improvement for check in self.evidence.checks if check.improvement]
        report = self.settings.report
        step = f"`{self._accept_command(report)}` or --nash-update" if report else "--nash-update"
        return [f"{move}. Store it with {step}. Until then, a drop to the old level passes" for move in better]

    @property
    def _suite(self) -> str:
        return self.identity.suite_file.stem

    def next_step(self, undecided: list[Check]) -> str:
        """Say what would decide these checks."""
        for check in undecided:
            if check.remedy:
                return check.remedy
        for check in undecided:
            if check.needs is None:
                return f"change {_key_of(check)}: the estimate lies too near it for more data to decide"
        return self.evidence.advice(undecided)

    def _prefix_with_suite(self, lines: Sequence[str]) -> list[str]:
        return [f"{self._suite}: {line}" for line in lines]

    def _about_baseline(self) -> dict[str, str]:
        """Return the lines, by label, on the item's baseline or, if it has none, on the nearest baseline."""
        evidence = self.evidence
        if evidence.old_provenance is not None:
            changes = baselines.differences(evidence.old_provenance, self.identity.provenance)
            file = self.settings.shown(evidence.old_file or self.identity.baseline_file)
            return {"baseline": file, "changed": ", ".join(changes.values())} | evidence.details
        if evidence.nearest:
            file = self.settings.shown(evidence.nearest.path)
            about = {"nearest": file, "differs": ", ".join(evidence.nearest.changes.values())}
            if evidence.nearest.changes.keys() == {"name"}:
                # Only the model's name differs. A baseline's path is MODEL/SUITE/FILE.
                names = [path.parents[1].name for path in (evidence.nearest.path, self.identity.baseline_file)]
                about["renamed?"] = shlex.join(["nash", "baselines", "move", *names])
            return about | evidence.details
        return evidence.details


def _key_of(check: Check) -> str:
    """Return the suite key that sets a check's limit, with the metric unless that is the first."""
    key = gates.BY_NAME[check.gate].key
    return f"{key} of {check.metric}" if check.metric else key


def messages(checks: Sequence[Check]) -> list[str]:
    return [check.message for check in checks]


def step_after_failed_floor(check: Check) -> str:
    """Return the next step after the failure of a limit that the suite file sets."""
    if check.gate == gates.MUST_PASS:
        return must_pass.REMEDY
    if gates.BY_NAME[check.gate].is_minimum:
        return "improve the model, or lower the floor (--nash-update waives no floor)"
    return "improve the model, or raise the ceiling (--nash-update waives no ceiling)"
