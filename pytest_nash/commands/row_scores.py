"""Recover the score of each row from a stored result, so that two runs can be compared on the rows they share."""

from collections.abc import Sequence
from typing import Any

from pytest_nash.core.metric import MetricSettings, Stats
from pytest_nash.core.results import ExampleJson, QualityRow
from pytest_nash.gate import baselines
from pytest_nash.gate.measurement import Measurement
from pytest_nash.metrics import registry


def recover(result: QualityRow, examples: Sequence[ExampleJson], metric: str) -> list[float] | None:
    """Return a number for each example, whose mean is the gated model's score on those examples.

    Return None for a corpus metric of which the result holds too little.
    """
    summary = result["metrics"][metric]
    if not summary.get("corpus"):
        return [example["scores"][metric]["pruned"] for example in examples]

    stats = _stats(result, examples, metric)
    baseline = _baseline_of_metric(result, metric)
    if stats and metric in registry.BUILT_IN and "signature" in summary:
        scores = registry.built_in(metric, MetricSettings()).gated_scores(stats)
    elif baseline and len(baseline["examples"]) == len(examples):
        keys = [example["key"] for example in examples]
        scores = Measurement.from_json(baseline).only(keys).candidate.score
    else:
        return None
    if summary.get("error_rate"):
        return [1 - score for score in scores]
    return list(scores)


def _stats(result: QualityRow, examples: Sequence[ExampleJson], metric: str) -> list[Stats] | None:
    """Return each example's statistics from its line or, in a report whose lines lack them, from the baseline."""
    if all(metric in example.get("stats", {}) for example in examples):
        return [example["stats"][metric] for example in examples]
    baseline = _baseline_of_metric(result, metric)
    if not baseline:
        return None
    # The baseline has a pair for each example: the reference model's statistics, then the candidate's.
    return [baseline["stats"][example["key"]][1] for example in examples]


def _baseline_of_metric(result: QualityRow, metric: str) -> dict[str, Any] | None:
    """Return the content of the result's baseline, if it holds this metric's scores.

    A baseline with `texts` does not count, as it scores those texts against themselves.
    """
    if not result["baseline"]:
        return None
    content = baselines.content_of(result["baseline"])
    if content.get("metric") != metric or "texts" in content:
        return None
    return content
