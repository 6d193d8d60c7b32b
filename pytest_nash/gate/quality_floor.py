"""Retention, which is the candidate's score as a share of the reference model's, and the floor under it."""

from dataclasses import replace
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.check import Check
from pytest_nash.core.estimate import Estimate
from pytest_nash.gate import intervals
from pytest_nash.gate.intervals import MIN_RESAMPLED_ROWS
from pytest_nash.gate.measurement import DEFECTS, Measurement
from pytest_nash.gate.rules import against_baseline, against_floor, needed_against_floor
from pytest_nash.suite.schema.limits import Limits

MAX_DEFECT_EXCESS = 0.20  # how far the candidate's share of a defect may exceed the reference model's
NEAR_ZERO = 0.05
LOWEST_UNASKED = 0.5  # the retention below which a result is stored only if the suite mentions min_retention


def retention(run: Measurement) -> Estimate | None:
    """Return the retention, or None if there is no reference model that scored above 0."""
    if run.reference is None or fmean(run.reference.score) <= 0:
        return None
    return intervals.ratio(run.candidate.score, run.reference.score)(1)


def weak_reference(run: Measurement, majority: float | None, chance: float | None = None) -> str | None:
    """Return why the suite proves little, if its reference model, or its only model, scores too low.

    `majority` is the share of the commonest target, and `chance` is the accuracy of a random answer.
    """
    if run.reference:
        scores = run.reference.score
        whose = f"{run.names.reference} "
        result = "retention proves nothing"
    else:
        scores = run.candidate.score
        whose = ""
        result = "a fall may not show"
    mean = fmean(scores)
    if mean < NEAR_ZERO:
        return f"{whose}{run.title} is only {units.score(mean, run.metric.style)}, so {result}"
    if majority is not None and mean <= majority:
        return f"{whose}accuracy {mean:.3f} does not beat the majority class, {majority:.3f}: {result}"
    if chance is not None and intervals.share(scores).low <= chance + NEAR_ZERO:
        return f"{whose}accuracy {mean:.3f} is not clearly above chance, {chance:.3f}: {result}"
    return None


def far_below_reference(run: Measurement) -> str | None:
    """Return a message if the candidate clearly keeps less than half of a reference model's score."""
    kept = retention(run)
    if kept is None or kept.high >= LOWEST_UNASKED or weak_reference(run, majority=None):
        return None
    return (
        f"the {run.names.candidate} model keeps only {kept.value:.0%} of the {run.names.reference} model's {run.title}"
    )


def too_few(run: Measurement) -> str | None:
    """Return a notice if there are too few rows to decide anything."""
    if len(run.keys) >= MIN_RESAMPLED_ROWS:
        return None
    score = intervals.score(run.candidate.score)
    span = f"the 95% interval of {run.title} is {score.low:.2f} to {score.high:.2f}"
    return f"{len(run.keys)} example(s) are too few to decide anything: {span}"


def flagged_defects(run: Measurement) -> dict[str, str]:
    """Return a message for each defect that the candidate has far more of than the reference model."""
    if run.reference is None:
        return {}
    flagged = {}
    for name, of_candidate in run.candidate.defects.items():
        of_reference = run.reference.with_defect(name)
        if of_reference is None:
            continue
        excess = intervals.share_difference(of_candidate, of_reference)
        if against_baseline(excess, MAX_DEFECT_EXCESS) == "fail":
            flagged[name] = (
                f"{fmean(of_candidate):.0%} of {run.names.candidate} outputs are {DEFECTS[name]}, "
                f"against {fmean(of_reference):.0%} of {run.names.reference} ones"
            )
    return flagged


def floor_checks(
    run: Measurement, limits: Limits, majority: float | None, strict: bool, chance: float | None = None
) -> list[Check]:
    """Return the check of `min_retention`, if the suite sets it and there is a reference model."""
    floor = limits.min_retention
    if floor is None or run.reference is None:
        return []
    flagged = flagged_defects(run)
    if flagged:
        message = f"{'; '.join(flagged.values())}, which fails min_retention"
        return [Check("min_retention", "fail", message, floor=True)]
    weak = weak_reference(run, majority, chance)
    if weak:
        remedy = "check the prompt and the model, or lift min_retention"
        return [Check("min_retention", "inconclusive", weak, floor=True, remedy=remedy)]
    rows = len(run.keys)
    forecast = intervals.ratio(run.candidate.score, run.reference.score)
    kept = forecast(1)
    # Identical outputs prove a retention of exactly 1, however wide the interval is.
    is_identical = rows >= MIN_RESAMPLED_ROWS and run.candidate.equals(run.reference)
    verdict = against_floor(Estimate(1, 1, 1) if is_identical else kept, floor, strict)
    message = (
        f"retention of {run.title} is {kept.value:.1%} "
        f"(95% interval {kept.low:.1%} to {kept.high:.1%}; min_retention is {floor:.1%})"
    )
    needs = needed_against_floor(forecast, floor, rows) if verdict == "inconclusive" else None
    check = Check("min_retention", verdict, message, floor=True, needs=needs)
    return [unless_too_few(check, run.candidate.score, run.reference.score)]


def unless_too_few(check: Check, *scores: list[float]) -> Check:
    """Make a pass undecided if it rests on a bootstrap over a few rows. Scores of 0 or 1 need no bootstrap."""
    rows = len(scores[0])
    if check.verdict != "pass" or rows >= MIN_RESAMPLED_ROWS or intervals.is_binary(*scores):
        return check
    message = f"{check.message}, but {rows} row(s) are too few to trust that interval"
    return replace(check, verdict="inconclusive", message=message, needs=MIN_RESAMPLED_ROWS)
