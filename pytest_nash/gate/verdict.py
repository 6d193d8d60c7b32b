"""An item's verdict and message, from its gates, its baseline and the run's mode."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_nash.config.settings import Settings
from pytest_nash.core.results import Check, Kind, Verdict
from pytest_nash.gate import baselines

# Each gate's key in a suite file. A gate that can make the ones below it fail too comes first, as the main cause.
KEYS = {
    "dense_quality_drop": "max_quality_drop",
    "empty": "max_defect_increase",
    "min_retention": "min_retention",
    "min_score": "min_score",
    "max_error_rate": "max_error_rate",
    "max_quality_drop": "max_quality_drop",
    "looping": "max_defect_increase",
    "max_slice_drop": "max_slice_drop",
    "length": "max_length_increase",
    "cut_off": "max_defect_increase",
    "reference_loss": "max_loss_increase",
    "divergence": "max_loss_increase",
    "min_speedup": "min_speedup",
    "max_p95_latency": "max_p95_latency",
    "min_throughput": "min_throughput",
    "max_memory": "max_memory",
    "max_slowdown": "max_slowdown",
    "max_latency_increase": "max_latency_increase",
}


@dataclass(frozen=True)
class ItemIdentity:
    """What an item measures. Runs with one signature are compared; a change of provenance is what is checked."""

    kind: Kind
    suite_file: Path
    signature: dict[str, Any]
    provenance: dict[str, Any]
    baseline_file: Path


@dataclass(frozen=True)
class Evidence:
    checks: list[Check]
    old_provenance: dict[str, Any] | None  # None without a baseline
    advice: Callable[[list[Check]], str]  # how to get the rows or rounds that these undecided gates need
    storable: bool = True
    breakdown: str | None = None  # why it is stored only by force
    details: dict[str, str] = field(default_factory=dict)
    outdated: str | None = None  # why the baseline that is there was set aside


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    message: str
    store: bool = False
    notice: str | None = None


def decide(identity: ItemIdentity, evidence: Evidence, settings: Settings) -> Decision:
    return _Decider(identity, evidence, settings).decision()


class _Decider:
    def __init__(self, identity: ItemIdentity, evidence: Evidence, settings: Settings) -> None:
        self._identity, self._evidence, self._settings = identity, evidence, settings
        self._suite, self._has_baseline = identity.signature["suite"], evidence.old_provenance is not None
        is_there = self._has_baseline or evidence.outdated
        self._nearest = None if is_there else baselines.nearest(identity.baseline_file, identity.signature)
        failed = (check for check in evidence.checks if check.verdict == "fail")
        self._failed = sorted(failed, key=lambda check: list(KEYS).index(check.gate))
        self._undecided = [check for check in evidence.checks if check.verdict == "inconclusive"]

    def decision(self) -> Decision:
        evidence, update, failed = self._evidence, self._settings.update, self._failed
        if floors := [check for check in failed if check.floor]:
            change = "lower the floor" if floors[0].gate.startswith("min") else "raise the ceiling"
            remedy = f"improve the model, or {change} (--nash-update waives no {change.split()[-1]})"
            return self._say("fail", _messages(failed), limit=self._limit(floors), next=remedy)
        if update == "all" or (update and (failed or not self._has_baseline)):
            if evidence.breakdown:
                return self._say("fail", [f"not stored, as {evidence.breakdown}"], **self._accepting())
            if evidence.storable:
                return self._stored()
        if failed:
            return self._say("fail", _messages(failed), limit=self._limit(failed), **self._accepting())
        return self._refused(self._undecided) or (self._checked() if self._has_baseline else self._without_baseline())

    def _stored(self) -> Decision:
        if refused := self._refused([check for check in self._undecided if check.floor]):
            return replace(refused, store=True)
        lines = [f"stored the baseline {self._settings.shown(self._identity.baseline_file)}", *_messages(self._failed)]
        return Decision("new", "\n".join(f"{self._suite}: {line}" for line in lines), store=True)

    def _refused(self, undecided: list[Check]) -> Decision | None:
        if not undecided or self._settings.inconclusive != "fail":
            return None
        mode = "undecided, and --nash-inconclusive=fail is set"
        return self._say("fail", _messages(undecided), mode=mode, next=_next_step(undecided, self._evidence))

    def _without_baseline(self) -> Decision:
        kind, nearest = self._identity.kind, self._nearest
        absent, outdated, notice = f"no {kind} baseline yet", False, None
        if nearest and baselines.same_item(nearest[0], self._identity.baseline_file) and "data" not in nearest[1]:
            absent = f"the {kind} baseline no longer applies ({', '.join(nearest[1].values())})"
            limits = " and ".join(check.gate for check in self._evidence.checks if check.floor)
            outdated, notice = baselines.is_outdated(nearest[1]), f"{absent}, so only {limits} was checked"
        if self._evidence.outdated:
            absent = f"the {kind} baseline must be stored again, as {self._evidence.outdated}"
            outdated = True
        lines = [absent, *_messages(self._undecided)]
        if not self._settings.strict:
            return self._say("new" if self._evidence.storable else "inconclusive", lines, **self._accepting())
        floor_would_do = kind == "speed" and not outdated
        if floor_would_do and any(check.floor for check in self._evidence.checks):
            return replace(self._checked(), notice=notice)
        mode = "strict, which needs one" + f", or else a {self._usual_floor}" * floor_would_do
        return self._say("fail", lines, mode=mode, **self._accepting())

    @property
    def _usual_floor(self) -> str:
        return "max_p95_latency" if self._identity.signature["method"] == "none" else "min_speedup"

    def _checked(self) -> Decision:
        if undecided := self._undecided:
            return self._say("inconclusive", _messages(undecided), next=_next_step(undecided, self._evidence))
        return self._say("pass", _messages(self._evidence.checks))

    def _say(self, verdict: Verdict, lines: list[str], **extra: str) -> Decision:
        details = _context(self._identity, self._evidence, self._settings, self._nearest) | extra
        rows = [f"{self._suite}: {line}" for line in lines]
        rows += [f"  {label:<9} {text}" for label, text in details.items() if text]
        return Decision(verdict, "\n".join(rows))

    def _limit(self, checks: list[Check]) -> str:
        keys = ", ".join(dict.fromkeys(KEYS[check.gate] for check in checks))
        return f"{keys}, under `gates` in {self._settings.shown(self._identity.suite_file)}"

    def _accepting(self) -> dict[str, str]:
        """The step that makes this result the baseline, or else the one that must come first."""
        evidence, settings = self._evidence, self._settings
        if not evidence.storable:
            return {"next": _next_step(evidence.checks, evidence)}
        if evidence.breakdown:
            return {"next": "mend the model (`nash accept --force` would store it as it is)"}
        if not settings.report:
            return {"accept": "rerun with --nash-update, and commit the baseline"}
        command = ["nash", "accept", settings.shown(settings.report / "results.json"), self._suite]
        return {"accept": f"{shlex.join(command)}   (or rerun with --nash-update)"}


def _messages(checks: list[Check]) -> list[str]:
    return [check.message for check in checks]


def _next_step(undecided: list[Check], evidence: Evidence) -> str:
    if remedy := next(filter(None, (check.remedy for check in undecided)), None):
        return remedy
    if unbounded := [check for check in undecided if check.needs is None]:
        return f"change {KEYS[unbounded[0].gate]}: the estimate lies too near it for more data to decide"
    return evidence.advice(undecided)


def _context(
    identity: ItemIdentity, evidence: Evidence, settings: Settings, near: tuple[Path, dict[str, str]] | None
) -> dict[str, str]:
    if evidence.old_provenance is not None:
        changed = ", ".join(baselines.differences(evidence.old_provenance, identity.provenance).values())
        return {"baseline": settings.shown(identity.baseline_file), "changed": changed} | evidence.details
    return {"nearest": settings.shown(near[0]), "differs": ", ".join(near[1].values())} if near else {}
