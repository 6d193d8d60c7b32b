"""An item's verdict and message, from its gates, its baseline and the run's mode."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_nash.core.results import Check, Kind, Verdict
from pytest_nash.core.settings import Settings
from pytest_nash.gate import baselines


@dataclass(frozen=True)
class Subject:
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
    storable: bool = True
    details: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    message: str
    store: bool = False


def decide(subject: Subject, evidence: Evidence, settings: Settings) -> Decision:
    failed = [check for check in evidence.checks if check.verdict == "fail"]
    undecided = [check for check in evidence.checks if check.verdict == "inconclusive"]
    floors = [check for check in evidence.checks if check.floor]
    missing = evidence.old_provenance is None
    floor_failed = any(check.floor for check in failed)
    store = (
        settings.update is not None
        and evidence.storable
        and not floor_failed
        and (missing or bool(failed) or settings.update == "all")
    )

    accept = "rerun with --nash-update, and commit the baseline"
    if settings.report and evidence.storable:
        command = ["nash", "accept", settings.shown(settings.report / "results.json"), subject.signature["suite"]]
        accept = f"{shlex.join(command)}   (or rerun with --nash-update)"

    def decision(verdict: Verdict, lines: list[str], **extra: str) -> Decision:
        details = _context(subject, evidence, settings) | extra
        rows = [f"{subject.signature['suite']}: {line}" for line in lines]
        rows += [f"  {label:<9} {text}" for label, text in details.items() if text]
        return Decision(verdict, "\n".join(rows), store)

    if floor_failed:
        remedy = "improve the model, or lower the floor there (--nash-update waives no floor)"
        return decision("fail", _messages(failed), limit=settings.shown(subject.suite_file), next=remedy)
    if store:
        undecided = [check for check in undecided if check.floor]
    elif failed:
        return decision("fail", _messages(failed), accept=accept)
    if undecided and settings.inconclusive == "fail":
        return decision("fail", _messages(undecided), mode="undecided, and --nash-inconclusive=fail is set")
    if store:
        stored = f"stored the baseline {settings.shown(subject.baseline_file)}"
        return Decision(
            "new", "\n".join(f"{subject.signature['suite']}: {m}" for m in [stored, *_messages(failed)]), True
        )
    if missing:
        absent = [f"no {subject.kind} baseline yet", *_messages(undecided)]
        if not settings.strict:
            return decision("new" if evidence.storable else "inconclusive", absent, accept=accept)
        if subject.kind == "quality" or not floors:
            also = ", or set min_speedup in the suite" if subject.kind == "speed" else ""
            return decision("fail", absent, mode="strict, which needs one", accept=accept + also)
    if undecided:
        return decision("inconclusive", _messages(undecided))
    return decision("pass", _messages(evidence.checks))


def _messages(checks: list[Check]) -> list[str]:
    return [check.message for check in checks]


def _context(subject: Subject, evidence: Evidence, settings: Settings) -> dict[str, str]:
    if evidence.old_provenance is not None:
        changed = ", ".join(baselines.differences(evidence.old_provenance, subject.provenance).values())
        return {"baseline": settings.shown(subject.baseline_file), "changed": changed} | evidence.details
    if near := baselines.nearest(subject.baseline_file, subject.signature):
        return {"nearest": settings.shown(near[0]), "differs": ", ".join(near[1])}
    return {}
