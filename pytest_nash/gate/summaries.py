"""Scores with their intervals, as the reports give them."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from pytest_nash.core.metric import MetricScale
from pytest_nash.core.results import MetricSummary, ScoreSummary, SliceSummary
from pytest_nash.gate import intervals
from pytest_nash.gate.quality_floor import retention
from pytest_nash.gate.quality_record import Quality
from pytest_nash.gate.slices import Slices


def of_metric(metric: MetricScale, dense: list[float], pruned: list[float], alone: bool = False) -> MetricSummary:
    kept, scores = None if alone else retention(dense, pruned), _of_scores(metric, dense, pruned)
    summary: MetricSummary = {
        "dense": scores["dense"],
        "pruned": scores["pruned"],
        "dense_interval": scores["dense_interval"],
        "pruned_interval": scores["pruned_interval"],
        "retention": kept.value if kept else None,
        "interval": kept.interval if kept else None,
    }
    if metric.error_rate:
        summary["error_rate"] = True
    if metric.aggregate:
        summary["corpus"] = True
    if metric.style != "share":
        summary["style"] = metric.style
    return summary


def of_slices(
    run: Quality, old: Quality | None, slices: Slices, chances: Mapping[str, float]
) -> dict[str, SliceSummary]:
    def summary(name: str, rows: Sequence[int]) -> SliceSummary:
        part = run.at(rows)
        stored = old.only(part.keys).pruned.score if old else []
        return {
            "examples": len(rows),
            **_of_scores(run.metric, part.dense.score, part.pruned.score),
            "baseline": run.metric.flipped(fmean(stored)) if stored else None,
            "chance": chances.get(name) if run.metric.exact_match else None,
        }

    return {name: summary(name, rows) for name, rows in slices.items()}


def _of_scores(metric: MetricScale, dense: list[float], pruned: list[float]) -> ScoreSummary:
    return {
        "dense": metric.flipped(fmean(dense)),
        "pruned": metric.flipped(fmean(pruned)),
        "dense_interval": sorted(map(metric.flipped, intervals.score(dense).interval)),
        "pruned_interval": sorted(map(metric.flipped, intervals.score(pruned).interval)),
    }
