"""What `evaluate` returns."""

from dataclasses import dataclass, field

from pytest_nash.core.results import Estimate, ExampleJson, QualityRow, SpeedRow, retention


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
    examples: list[ExampleJson] = field(repr=False)  # as the lines of a report's examples/*.jsonl

    @property
    def score(self) -> Score:
        """On the suite's first metric."""
        return next(iter(self.metrics.values()))

    @classmethod
    def of(cls, quality: QualityRow, speed: SpeedRow | None) -> "Evaluation":
        rows: list[QualityRow | SpeedRow] = [quality, speed] if speed else [quality]
        return cls(
            {
                name: Score(score["dense"], score["pruned"], retention(score))
                for name, score in quality["metrics"].items()
            },
            quality["sparsity"]["achieved"] if quality["sparsity"] else None,
            Estimate.from_json(speed["speedup"]) if speed else None,
            [flag for row in rows for flag in row["flags"]],
            list(dict.fromkeys(notice for row in rows for notice in row["notices"])),
            quality["examples"],
        )
