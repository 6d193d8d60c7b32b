"""What `evaluate` returns."""

import math
from dataclasses import dataclass, field

from pytest_nash.core.estimate import Estimate
from pytest_nash.core.results import ExampleJson, LimitJson, MetricSummary, QualityRow, SpeedRow, retention
from pytest_nash.core.secrets import masked


@dataclass(frozen=True)
class Score:
    """One metric's score for the reference model (`dense`) and for the candidate (`pruned`)."""

    dense: float
    pruned: float
    retention: Estimate | None  # pruned / dense; None if there is no reference model, or it scored 0
    estimate: Estimate | None = None  # the gated model's score, with its interval


@dataclass(frozen=True)
class Evaluation:
    """A model's measurements. There is no verdict: the caller asserts what it needs."""

    metrics: dict[str, Score]
    sparsity: float | None  # as achieved; a model that was not pruned here has none
    speedup: Estimate | None  # if two models were timed
    flags: list[str]  # such as looping, weak_dense or busy
    notices: list[str]
    examples: list[ExampleJson] = field(repr=False)  # as the lines of a report's examples/*.jsonl
    latency: Estimate | None = None  # the gated model's median, in seconds, if it was timed
    # These are measured if the model was timed, and the suite has a limit for them.
    p95_latency: Estimate | None = None  # in seconds
    throughput: Estimate | None = None  # in rows a second
    memory: Estimate | None = None  # in bytes
    p95_first_token: Estimate | None = None  # in seconds
    output_tokens: Estimate | None = None  # the mean for a row. It needs its limit, but no timing

    @property
    def score(self) -> Score:
        """The score on the suite's first metric."""
        return next(iter(self.metrics.values()))

    @classmethod
    def of(cls, quality: QualityRow, speed: SpeedRow | None) -> "Evaluation":
        """Build an evaluation from the results of a quality item and, if the model was timed, a speed item."""
        rows: list[QualityRow | SpeedRow] = [quality, speed] if speed else [quality]
        notices = [masked(notice) for row in rows for notice in row["notices"]]
        limits = speed["limits"] if speed else {}
        latency = None
        if speed:
            latency = Estimate(speed["latency_s"]["pruned"], *speed["latency_interval_s"]["pruned"])
        return cls(
            metrics={name: _score(summary) for name, summary in quality["metrics"].items()},
            sparsity=quality["sparsity"]["achieved"] if quality["sparsity"] else None,
            speedup=Estimate.from_json(speed["speedup"]) if speed and speed["speedup"] else None,
            flags=[flag for row in rows for flag in row["flags"]],
            notices=list(dict.fromkeys(notices)),
            examples=quality["examples"],
            latency=latency,
            p95_latency=_measured_value(limits.get("max_p95_latency")),
            throughput=_measured_value(limits.get("min_throughput")),
            memory=_measured_value(limits.get("max_memory")),
            p95_first_token=_measured_value(limits.get("max_p95_first_token")),
            output_tokens=_measured_value(quality["limits"].get("max_output_tokens")),
        )


def _score(summary: MetricSummary) -> Score:
    estimate = Estimate(summary["pruned"], *summary["pruned_interval"])
    return Score(summary["dense"], summary["pruned"], retention(summary), estimate)


def _measured_value(limit: LimitJson | None) -> Estimate | None:
    """Return what was measured against a limit, or None if nothing was."""
    if limit is None or limit["value"] is None:
        return None
    high = math.inf if limit["high"] is None else limit["high"]
    return Estimate(limit["value"], limit["low"] or 0, high)
