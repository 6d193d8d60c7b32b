"""A number for each of some rows of a stored result, whose mean is the gated model's score on those rows."""

from collections.abc import Sequence
from typing import Any

from pytest_nash.core.metric import MetricSettings, Stats
from pytest_nash.core.results import ExampleJson, QualityRow
from pytest_nash.gate.quality_record import Quality
from pytest_nash.metrics import registry


def of(result: QualityRow, examples: Sequence[ExampleJson], name: str) -> list[float] | None:
    """Return None for a corpus metric that the result holds too little of."""
    summary = result["metrics"][name]
    if not summary.get("corpus"):
        return [example["scores"][name]["pruned"] for example in examples]
    stats = _stats(result, examples, name)
    stored = _as_baseline(result, name)
    if stats and name in registry.BUILT_IN and "signature" in summary:
        scores = registry.built_in(name, MetricSettings()).gated_scores(stats)
    elif stored and len(stored["examples"]) == len(examples):
        scores = Quality.from_json(stored).only([example["key"] for example in examples]).pruned.score
    else:
        return None
    return [1 - score if summary.get("error_rate") else score for score in scores]


def _stats(result: QualityRow, examples: Sequence[ExampleJson], name: str) -> list[Stats] | None:
    """Return each row's statistics from its line or, in a report whose lines lack them, from the baseline."""
    if all(name in example.get("stats", {}) for example in examples):
        return [example["stats"][name] for example in examples]
    stored = _as_baseline(result, name)
    return [stored["stats"][example["key"]][1] for example in examples] if stored else None


def _as_baseline(result: QualityRow, name: str) -> dict[str, Any] | None:
    """Return the result's baseline if it is of this metric. One with `texts` scores those against themselves."""
    stored = result["baseline"]["content"] if result["baseline"] else {}
    return stored if stored.get("metric") == name and "texts" not in stored else None
