"""An item's verdict and message, from its gates, its baseline and the run's mode."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_nash.core.results import Check, Kind, Verdict
from pytest_nash.core.settings import Settings
from pytest_nash.gate import baselines

# Each gate's key in a suite file. A gate that can make the ones below it fail too comes first, as the main cause.
KEYS = {
    "dense_quality_drop": "max_quality_drop",
    "empty": "max_defect_increase",
    "min_retention": "min_retention",
    "max_quality_drop": "max_quality_drop",
    "looping": "max_defect_increase",
    "max_slice_drop": "max_slice_drop",
    "length": "max_length_increase",
    "cut_off": "max_defect_increase",
    "reference_loss": "max_loss_increase",
    "divergence": "max_loss_increase",
    "min_speedup": "min_speedup",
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


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    message: str
    store: bool = False
    notice: str | None = None


def decide(identity: ItemIdentity, evidence: Evidence, settings: Settings) -> Decision:
    suite, order = identity.signature["suite"], {gate: place for place, gate in enumerate(KEYS)}
    failed = sorted((check for check in evidence.checks if check.verdict == "fail"), key=lambda own: order[own.gate])
    undecided = [check for check in evidence.checks if check.verdict == "inconclusive"]
    missing = evidence.old_provenance is None
    near = baselines.nearest(identity.baseline_file, identity.signature) if missing else None
    floors_failed = [check for check in failed if check.floor]
    wanted = settings.update is not None and (missing or bool(failed) or settings.update == "all")
    store = wanted and evidence.storable and not floors_failed and not evidence.breakdown

    def decision(verdict: Verdict, lines: list[str], notice: str | None = None, **extra: str) -> Decision:
        details = _context(identity, evidence, settings, near) | extra
        rows = [f"{suite}: {line}" for line in lines]
        rows += [f"  {label:<9} {text}" for label, text in details.items() if text]
        return Decision(verdict, "\n".join(rows), store, notice)

    def limit(checks: list[Check]) -> str:
        keys = ", ".join(dict.fromkeys(KEYS[check.gate] for check in checks))
        return f"{keys}, under `gates` in {settings.shown(identity.suite_file)}"

    if floors_failed:
        remedy = "improve the model, or lower the floor (--nash-update waives no floor)"
        return decision("fail", _messages(failed), limit=limit(floors_failed), next=remedy)
    if wanted and evidence.breakdown:
        return decision("fail", [f"not stored, as {evidence.breakdown}"], **_accepting(suite, evidence, settings))
    if store:
        undecided = [check for check in undecided if check.floor]
    elif failed:
        return decision("fail", _messages(failed), limit=limit(failed), **_accepting(suite, evidence, settings))
    if undecided and settings.inconclusive == "fail":
        mode = "undecided, and --nash-inconclusive=fail is set"
        return decision("fail", _messages(undecided), mode=mode, next=_next_step(undecided, evidence))
    if store:
        stored = f"stored the baseline {settings.shown(identity.baseline_file)}"
        return Decision("new", "\n".join(f"{suite}: {line}" for line in [stored, *_messages(failed)]), True)

    notice = None
    if missing:
        absent, outdated = f"no {identity.kind} baseline yet", False
        if near and baselines.same_item(near[0], identity.baseline_file) and "data" not in near[1]:  # the sample's
            absent = f"the {identity.kind} baseline no longer applies ({', '.join(near[1].values())})"
            outdated, notice = baselines.is_outdated(near[1]), f"{absent}, so only min_speedup was checked"
        lines, accept = [absent, *_messages(undecided)], _accepting(suite, evidence, settings)
        if not settings.strict:
            return decision("new" if evidence.storable else "inconclusive", lines, **accept)
        if identity.kind == "quality" or outdated or not any(check.floor for check in evidence.checks):
            also = "" if identity.kind == "quality" or outdated else ", or else a min_speedup"
            return decision("fail", lines, mode=f"strict, which needs one{also}", **accept)
    if undecided:
        return decision("inconclusive", _messages(undecided), notice, next=_next_step(undecided, evidence))
    return decision("pass", _messages(evidence.checks), notice)


def _messages(checks: list[Check]) -> list[str]:
    return [check.message for check in checks]


def _accepting(suite: str, evidence: Evidence, settings: Settings) -> dict[str, str]:
    """The step that makes this result the baseline, or else the one that must come first."""
    if not evidence.storable:
        return {"next": _next_step(evidence.checks, evidence)}
    if evidence.breakdown:
        return {"next": "mend the model (`nash accept --force` would store it as it is)"}
    if not settings.report:
        return {"accept": "rerun with --nash-update, and commit the baseline"}
    command = ["nash", "accept", settings.shown(settings.report / "results.json"), suite]
    return {"accept": f"{shlex.join(command)}   (or rerun with --nash-update)"}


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
