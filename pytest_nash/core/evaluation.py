"""What `evaluate` returns."""

from dataclasses import dataclass, field
from typing import Any

from pytest_nash.core.results import Estimate, Result


@dataclass(frozen=True)
class Score:
    dense: float
    pruned: float
    retention: Estimate | None  # unless the dense model scored 0


@dataclass(frozen=True)
class Evaluation:
    """Measurements, and no verdict: that is for an `assert`."""

    metrics: dict[str, Score]
    sparsity: float | None  # as achieved; a candidate has none
    speedup: Estimate | None  # if it was timed
    flags: list[str]  # such as looping, weak_dense or busy
    notices: list[str]
    examples: list[dict[str, Any]] = field(repr=False)  # as the lines of a report's examples/*.jsonl

    @property
    def score(self) -> Score:
        """On the suite's first metric."""
        return next(iter(self.metrics.values()))

    @classmethod
    def of(cls, quality: Result, speed: Result | None) -> "Evaluation":
        def score(own: dict[str, Any]) -> Score:
            kept = None if own["retention"] is None else Estimate(own["retention"], *own["interval"])
            return Score(own["dense"], own["pruned"], kept)

        results, figures = [quality, *filter(None, [speed])], quality.figures
        return cls(
            {name: score(own) for name, own in figures["metrics"].items()},
            figures["sparsity"] and figures["sparsity"]["achieved"],
            Estimate(speed.figures["speedup"]["value"], *speed.figures["speedup"]["interval"]) if speed else None,
            [flag for result in results for flag in result.figures["flags"]],
            list(dict.fromkeys(notice for result in results for notice in result.notices)),
            quality.examples,
        )
