"""Retention, and the floor under it."""

from statistics import fmean

from pytest_nash.core.results import Check, Estimate
from pytest_nash.gate import intervals
from pytest_nash.gate.rules import against_baseline, against_floor, more_needed
from pytest_nash.gate.scores import DEFECTS, Quality
from pytest_nash.suite.schema import Limits

MAX_DEFECT_EXCESS = 0.20  # over the dense model
NEAR_ZERO = 0.05
FEW_EXAMPLES = 20


def mean_score(metric: str, scores: list[float]) -> Estimate:
    return (intervals.share if metric == "accuracy" else intervals.mean)(scores)


def retention(metric: str, dense: list[float], pruned: list[float]) -> Estimate | None:
    if not any(dense):
        return None
    return (intervals.share_ratio if metric == "accuracy" else intervals.mean_ratio)(pruned, dense)


def weak_reference(run: Quality, majority: float | None, chance: float | None = None) -> str | None:
    """Why retention proves nothing, if it does not."""
    dense = fmean(run.dense.score)
    if dense < NEAR_ZERO:
        return f"dense {run.title} is only {dense:.3f}, so retention proves nothing"
    if majority is not None and dense <= majority:
        return f"dense accuracy {dense:.3f} does not beat the majority class, {majority:.3f}: retention proves nothing"
    if chance is not None and intervals.share(run.dense.score).low <= chance + NEAR_ZERO:
        return f"dense accuracy {dense:.3f} is not clearly above chance, {chance:.3f}: retention proves nothing"
    return None


def too_few(run: Quality) -> str | None:
    if len(run.keys) >= FEW_EXAMPLES:
        return None
    score = mean_score(run.metric, run.pruned.score)
    span = f"the 95% interval of {run.title} is {score.low:.2f} to {score.high:.2f}"
    return f"{len(run.keys)} example(s) are too few to decide anything: {span}"


def flagged_defects(run: Quality) -> dict[str, str]:
    """The defects that the pruned model has far more of than the dense one."""
    flagged = {}
    for name, word in DEFECTS.items():
        dense, pruned = run.dense.defects[name], run.pruned.defects[name]
        if against_baseline(intervals.share_difference(pruned, dense), MAX_DEFECT_EXCESS) == "fail":
            flagged[name] = (
                f"{fmean(pruned):.0%} of pruned outputs are {word}, against {fmean(dense):.0%} of dense ones"
            )
    return flagged


def floor_checks(
    run: Quality, limits: Limits, majority: float | None, strict: bool, chance: float | None = None
) -> list[Check]:
    if (floor := limits.min_retention) is None:
        return []
    if flagged := flagged_defects(run):
        return [Check("min_retention", "fail", f"{'; '.join(flagged.values())}, which fails min_retention", True)]
    kept = retention(run.metric, run.dense.score, run.pruned.score)
    weak = weak_reference(run, majority, chance)
    if weak or kept is None:
        return [Check("min_retention", "inconclusive", f"{weak}; check the prompt and the model", True)]
    identical = run.pruned.outputs == run.dense.outputs
    verdict = against_floor(Estimate(1, 1, 1) if identical else kept, floor, strict)
    message = (
        f"retention of {run.title} is {kept.value:.1%} "
        f"(95% interval {kept.low:.1%} to {kept.high:.1%}; min_retention is {floor:.1%})"
    )
    if verdict == "inconclusive":
        message += f"; {more_needed(kept, abs(kept.value - floor), len(run.keys), 'examples')}"
    return [Check("min_retention", verdict, message, True)]
