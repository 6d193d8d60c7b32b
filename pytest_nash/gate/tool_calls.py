"""The gate on tool calls that no metric scores. Nothing then says that other calls are as good, so none may change."""

from collections import Counter
from collections.abc import Sequence

from pytest_nash.core.check import Check
from pytest_nash.gate import intervals
from pytest_nash.gate.measurement import Measurement, Repeat, Scores
from pytest_nash.gate.rules import against_floor, for_review

GATE = "changed_calls"
METRIC = "tool_calls"
MAX_NAMED = 3
REMEDY = f"add the metric {METRIC}, which scores them against the references"


def against_baseline(run: Measurement, old: Measurement, tolerance: float, decisive: bool) -> list[Check]:
    """Return a check if the candidate's calls differ from the baseline's by more than between two of its runs.

    It fails if clearly more than the share `tolerance` of the rows changed, and otherwise is for review.
    """
    if METRIC in old.candidate.metrics:
        return []
    repeat = old.repeats.get("pruned", Repeat(rows=0, changed=0, spread=0))
    # A server whose arguments always vary may still be steady in which tools it calls.
    excess = max(
        _excess(run.candidate.changed_calls(old.candidate), repeat.changed_calls, repeat.rows),
        _excess(run.candidate.changed_tools(old.candidate), repeat.changed_tools, repeat.rows),
    )
    if excess <= 0:
        return []
    message = f"tool calls changed in {_changes(run.candidate, old.candidate)}, and no metric scores them"
    if excess > tolerance:
        return [Check(GATE, "fail", message)]
    return [for_review(Check(GATE, "inconclusive", message, remedy=REMEDY), decisive)]


def _excess(changed: Sequence[int], usually_changed: int, usual_rows: int) -> float:
    """Return the share of rows that surely changed, beyond what changed between two runs for the baseline."""
    if not any(changed):
        return 0
    surely = intervals.share(changed).low
    if not usually_changed:
        return surely
    return surely - intervals.share([1] * usually_changed + [0] * (usual_rows - usually_changed)).high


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


def first_changed(run: Measurement, old: Measurement) -> list[str]:
    """Return the keys of the first few rows whose calls are not the baseline's."""
    changed = zip(run.keys, run.candidate.changed_calls(old.candidate), strict=True)
    return [key for key, has_changed in changed if has_changed][:MAX_NAMED]


def _changes(new: Scores, old: Scores) -> str:
    """Count the rows whose calls differ, and name the commonest changes."""
    rows = [row for row, has_changed in enumerate(new.changed_calls(old)) if has_changed]
    counts = Counter(_change(old.tools_of(row), new.tools_of(row)) for row in rows)
    named = ", ".join(f"{change} in {count:,}" for change, count in counts.most_common(MAX_NAMED))
    return f"{len(rows):,} of {len(new.outputs):,} rows ({named})"


def _change(before: Sequence[str], after: Sequence[str]) -> str:
    """Describe a change of calls, given the tools that were called before and after it."""
    if before == after:
        return f"the arguments of {' and '.join(dict.fromkeys(after))}"
    return f"{' and '.join(before) or 'none'} -> {' and '.join(after) or 'none'}"
