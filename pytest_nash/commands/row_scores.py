"""Recover the score of each row from a stored result, so that two runs can be compared on the rows they share."""

from collections.abc import Sequence
from typing import Any

from pytest_nash.core.metric import MetricSettings, Stats
from pytest_nash.core.results import ExampleJson, QualityRow
from pytest_nash.gate import baselines
from pytest_nash.metrics import judge, registry


def recover(result: QualityRow, examples: Sequence[ExampleJson], metric: str) -> list[float] | None:
    """Return a number for each example, such that their mean is the candidate's score on those examples.

    Return None for a corpus metric if the result holds too little to compute them.
    """
    summary = result["metrics"][metric]
    if not summary.get("corpus"):
        return [example["scores"][metric]["pruned"] for example in examples]

    stored = _stored_rows(result, metric)
    rows: list[dict[str, Any]] = []
    if stored:
        rows = [stored[example.get("identity", example["key"])] for example in examples]
    # The statistics come from the examples if they all have them, or else from the baseline.
    stats: list[Stats] = [row["stats"] for row in rows]
    if all(metric in example.get("stats", {}) for example in examples):
        stats = [example["stats"][metric] for example in examples]
    can_recompute = metric in registry.CORPUS_METRICS and "signature" in summary
    judge_scale = judge.stored_scale(metric, summary.get("signature"))
    if stats and judge_scale:
        scores = judge_scale.gated_scores(stats)
    elif stats and can_recompute:
        scores = registry.built_in(metric, MetricSettings()).gated_scores(stats)
    elif len(stored) == len(examples):  # the stored scores are valid only for all the rows together
        scores = [row["score"] for row in rows]
    else:
        return None
    if summary.get("error_rate"):  # gated as `1 - rate`, and shown as the rate
        return [1 - score for score in scores]
    return list(scores)


def _stored_rows(result: QualityRow, metric: str) -> dict[str, dict[str, Any]]:
    """Return the cells of each row of the result's baseline, by key, or {} if it lacks this metric's scores.

    A baseline whose texts are its targets gives {} too, as it scores those texts against themselves.
    """
    if not result["baseline"]:
        return {}
    content = baselines.content_of(result["baseline"])
    if content["summary"]["metric"] != metric or content.get("texts_are_targets"):
        return {}
    return {key: dict(zip(content["columns"], line, strict=True)) for key, line in content["rows"].items()}
