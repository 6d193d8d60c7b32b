"""Retention, and the floor under it."""

from dataclasses import replace
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.results import Check, Estimate
from pytest_nash.gate import intervals
from pytest_nash.gate.intervals import MIN_RESAMPLED_ROWS
from pytest_nash.gate.quality_record import DEFECTS, Quality
from pytest_nash.gate.rules import against_baseline, against_floor, needed_against_floor
from pytest_nash.suite.schema.suite import Limits

MAX_DEFECT_EXCESS = 0.20  # over the dense model
NEAR_ZERO = 0.05


def retention(dense: list[float], pruned: list[float]) -> Estimate | None:
    return intervals.ratio(pruned, dense)(1) if fmean(dense) > 0 else None


def weak_reference(run: Quality, majority: float | None, chance: float | None = None) -> str | None:
    """Why retention proves nothing, if it does not."""
    dense, alone = fmean(run.dense.score), run.mode == "alone"
    whose, result = ("", "a fall may not show") if alone else (f"{run.names.dense} ", "retention proves nothing")
    if dense < NEAR_ZERO:
        return f"{whose}{run.title} is only {units.score(dense, run.metric.style)}, so {result}"
    if majority is not None and dense <= majority:
        return f"{whose}accuracy {dense:.3f} does not beat the majority class, {majority:.3f}: {result}"
    if chance is not None and intervals.share(run.dense.score).low <= chance + NEAR_ZERO:
        return f"{whose}accuracy {dense:.3f} is not clearly above chance, {chance:.3f}: {result}"
    return None


def too_few(run: Quality) -> str | None:
    if len(run.keys) >= MIN_RESAMPLED_ROWS:
        return None
    score = intervals.score(run.pruned.score)
    span = f"the 95% interval of {run.title} is {score.low:.2f} to {score.high:.2f}"
    return f"{len(run.keys)} example(s) are too few to decide anything: {span}"


def flagged_defects(run: Quality) -> dict[str, str]:
    """The defects that the pruned model has far more of than the dense one."""
    flagged = {}
    for name in filter(run.dense.defects.__contains__, run.pruned.defects):
        word, dense, pruned = DEFECTS[name], run.dense.defects[name], run.pruned.defects[name]
        if against_baseline(intervals.share_difference(pruned, dense), MAX_DEFECT_EXCESS) == "fail":
            flagged[name] = (
                f"{fmean(pruned):.0%} of {run.names.pruned} outputs are {word}, "
                f"against {fmean(dense):.0%} of {run.names.dense} ones"
            )
    return flagged


def floor_checks(
    run: Quality, limits: Limits, majority: float | None, strict: bool, chance: float | None = None
) -> list[Check]:
    if (floor := limits.min_retention) is None:
        return []
    if flagged := flagged_defects(run):
        return [Check("min_retention", "fail", f"{'; '.join(flagged.values())}, which fails min_retention", True)]
    if weak := weak_reference(run, majority, chance):
        remedy = "check the prompt and the model, or lift min_retention"
        return [Check("min_retention", "inconclusive", weak, True, remedy=remedy)]
    rows, forecast = len(run.keys), intervals.ratio(run.pruned.score, run.dense.score)
    kept, enough = forecast(1), rows >= MIN_RESAMPLED_ROWS
    verdict = against_floor(Estimate(1, 1, 1) if enough and run.pruned.equals(run.dense) else kept, floor, strict)
    message = (
        f"retention of {run.title} is {kept.value:.1%} "
        f"(95% interval {kept.low:.1%} to {kept.high:.1%}; min_retention is {floor:.1%})"
    )
    needs = needed_against_floor(forecast, floor, rows) if verdict == "inconclusive" else None
    return [unless_too_few(Check("min_retention", verdict, message, True, needs), run.pruned.score, run.dense.score)]


def unless_too_few(check: Check, *scores: list[float]) -> Check:
    """A bootstrap over a few rows is too narrow to pass on. Scores of 0 or 1 have intervals that need none."""
    if check.verdict != "pass" or (rows := len(scores[0])) >= MIN_RESAMPLED_ROWS or intervals.is_binary(*scores):
        return check
    message = f"{check.message}, but {rows} row(s) are too few to trust that interval"
    return replace(check, verdict="inconclusive", message=message, needs=MIN_RESAMPLED_ROWS)
