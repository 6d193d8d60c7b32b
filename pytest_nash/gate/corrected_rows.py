"""The check on rows whose references were corrected, which no other gate compares with the baseline."""

from collections.abc import Mapping
from statistics import fmean

from pytest_nash.core.check import Check
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.gate.rules import ROUNDING, for_review


def checks(
    now: Measurement, old: Measurement, corrected: Mapping[str, str], context: QualityContext, is_red: bool
) -> list[Check]:
    """Return a check for review for each metric that fell past its limit through rows with a new reference and output.

    Either change may be the cause, so only a person can tell. `corrected` has today's keys, by the keys in `old`.
    """
    pairs = _with_new_outputs(now, old, corrected)
    if not pairs:
        return []
    found = []
    for metric in old.metrics:
        is_first = metric.name == old.metric.name
        before = fmean(old.candidate.metrics[metric.name].score[old_row] for old_row, _ in pairs)
        after = fmean(now.candidate.metrics[metric.name].score[new_row] for _, new_row in pairs)
        fall_of_whole_score = (before - after) * len(pairs) / len(now.keys)
        if fall_of_whole_score > context.limits_of(metric.name).max_quality_drop + ROUNDING:
            rows = f"{len(pairs):,} row(s) whose reference and output both changed"
            message = f"{metric.label} {metric.shown_move(before, after)} on {rows}"
            check = Check("corrected_rows", "inconclusive", message, metric=None if is_first else metric.name)
            found.append(for_review(check, is_red))
    return found


def _with_new_outputs(now: Measurement, old: Measurement, corrected: Mapping[str, str]) -> list[tuple[int, int]]:
    """Return the places, in `old` and in `now`, of each corrected row that was scored and has another output."""
    new_rows = {key: row for row, key in enumerate(now.keys)}
    pairs = []
    for old_row, old_key in enumerate(old.keys):
        new_row = new_rows.get(corrected.get(old_key, ""))
        if new_row is not None and now.candidate.outputs[new_row] != old.candidate.outputs[old_row]:
            pairs.append((old_row, new_row))
    return pairs
