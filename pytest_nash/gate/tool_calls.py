"""The gate on tool calls that no metric scores. Nothing then says that other calls are as good, so none may change."""

from collections import Counter
from collections.abc import Sequence

from pytest_nash.core.results import Check
from pytest_nash.gate import intervals
from pytest_nash.gate.measurement import Measurement, Scores
from pytest_nash.gate.rules import against_floor, for_review

GATE = "changed_calls"
METRIC = "tool_calls"
MAX_NAMED = 3
REMEDY = f"add the metric {METRIC}, which scores them against the references"


def against_baseline(run: Measurement, old: Measurement, tolerance: float, decisive: bool) -> list[Check]:
    """Return a check if the candidate's calls differ from the baseline's by more than between two of its runs.

    It fails if clearly more than the share `tolerance` of the rows changed, and otherwise is for review.
    """
    changed = run.candidate.changed_calls(old.candidate)
    if not any(changed) or METRIC in old.candidate.metrics:
        return []
    repeat = old.repeats.get("pruned")
    usual = 0.0
    if repeat:
        usual = intervals.share([1] * repeat.changed_calls + [0] * (repeat.rows - repeat.changed_calls)).high
    share = intervals.share(changed)
    if repeat and share.low <= usual:
        return []
    message = f"tool calls changed in {_changes(run.candidate, old.candidate)}, and no metric scores them"
    if share.low > usual + tolerance:
        return [Check(GATE, "fail", message)]
    return [for_review(Check(GATE, "inconclusive", message, remedy=REMEDY), decisive)]


def against_reference(run: Measurement, min_retention: float | None, strict: bool) -> list[Check]:
    """Return a check that holds the share of rows with the reference model's calls to `min_retention`."""
    if run.reference is None or min_retention is None:
        return []
    changed = run.candidate.changed_calls(run.reference)
    if not any(changed):
        return []
    kept = intervals.share([1 - flag for flag in changed])
    message = (
        f"tool calls differ from the {run.names.reference} model's in {_changes(run.candidate, run.reference)}, "
        f"and no metric scores them (min_retention is {min_retention:.1%})"
    )
    verdict = against_floor(kept, min_retention, strict)
    return [Check("min_retention", verdict, message, floor=True, remedy=REMEDY if verdict == "inconclusive" else None)]


def _changes(new: Scores, old: Scores) -> str:
    """Count the rows whose calls differ, and name the commonest changes."""
    rows = [row for row, has_changed in enumerate(new.changed_calls(old)) if has_changed]
    counts = Counter(_change(old.calls_of(row), new.calls_of(row)) for row in rows)
    named = ", ".join(f"{change} in {count:,}" for change, count in counts.most_common(MAX_NAMED))
    return f"{len(rows):,} of {len(new.outputs):,} rows ({named})"


def _change(before: Sequence[str], after: Sequence[str]) -> str:
    old_names, new_names = (" and ".join(call.rpartition("#")[0] for call in calls) for calls in (before, after))
    if old_names == new_names:
        return f"the arguments of {new_names}"
    return f"{old_names or 'none'} -> {new_names or 'none'}"
