"""Scores with their intervals, as the reports give them."""

from collections.abc import Mapping
from statistics import fmean

from pytest_nash.core.results import MetricSummary, ScoreSummary, SliceSummary
from pytest_nash.core.roles import stored_pair
from pytest_nash.gate import intervals
from pytest_nash.gate.measurement import Measurement, Scores
from pytest_nash.gate.quality_floor import retention
from pytest_nash.gate.slices import Slices


def of_metric(run: Measurement) -> MetricSummary:
    """Summarise a measurement's first metric."""
    retained = retention(run)
    scores = _score_summary(run)
    summary: MetricSummary = {
        "dense": scores["dense"],
        "pruned": scores["pruned"],
        "dense_interval": scores["dense_interval"],
        "pruned_interval": scores["pruned_interval"],
        "retention": retained.value if retained else None,
        "interval": retained.interval if retained else None,
    }
    if run.metric.error_rate:
        summary["error_rate"] = True
    if run.metric.aggregate:
        summary["corpus"] = True
    if run.metric.style != "share":
        summary["style"] = run.metric.style
    return summary


def of_slices(
    run: Measurement, old: Measurement | None, slices: Slices, chances: Mapping[str, float]
) -> dict[str, SliceSummary]:
    """Summarise each slice, beside the baseline's score on those of its rows that the baseline has."""
    summaries: dict[str, SliceSummary] = {}
    for name, rows in slices.items():
        part = run.at(rows)
        baseline_scores = old.only(part.keys).candidate.score if old else []
        summaries[name] = {
            "examples": len(rows),
            **_score_summary(part),
            "baseline": run.metric.flipped(fmean(baseline_scores)) if baseline_scores else None,
            "chance": chances.get(name) if run.metric.exact_match else None,
        }
    return summaries


def _score_summary(run: Measurement) -> ScoreSummary:
    """Return each model's mean score and its interval, on the metric's usual scale."""

    def mean(scores: Scores) -> float:
        return run.metric.flipped(fmean(scores.score))

    def interval(scores: Scores) -> list[float]:
        return sorted(run.metric.flipped(end) for end in intervals.score(scores.score).interval)

    pair = stored_pair(run.reference, run.candidate)
    return {
        "dense": mean(pair["dense"]),
        "pruned": mean(pair["pruned"]),
        "dense_interval": interval(pair["dense"]),
        "pruned_interval": interval(pair["pruned"]),
    }
