"""A quality item's figures for each row, as they are gated and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TypeVar

from pytest_nash.core.digest import digest
from pytest_nash.core.metric import MetricScale, Stats
from pytest_nash.core.roles import NAMES, Mode, Names, Role, by_role
from pytest_nash.core.secrets import masked
from pytest_nash.core.text import clipped
from pytest_nash.core.tool_calls import ToolCall

T = TypeVar("T")
RARE_DEFECTS = ("refused", "shortened", "unparsed")  # a run lists these only if some output has them
# Each defect's name, and the word for it.
DEFECTS = {"empty": "empty", "looping": "looping", "cut_off": "cut-off"} | {name: name for name in RARE_DEFECTS}
BROKEN_SHARE = 0.9  # a model with this share of empty or refused outputs has plainly broken
MANY_ROWS = 20  # on fewer rows, the same output for every row may be chance
CALL_NAME_LENGTH = 64
DIGITS = 6  # the decimals kept of a stored figure


def pick(values: Sequence[T], rows: Sequence[int]) -> list[T]:
    return [values[row] for row in rows]


def output_hash(text: str) -> str:
    return digest(text, 8)


def call_hash(call: ToolCall) -> str:
    """Return a tool call as a baseline keeps it: the tool's name, "#", and a hash of the arguments."""
    return f"{clipped(call.name, CALL_NAME_LENGTH)}#{digest(masked(str(call)), 6)}"


@dataclass(frozen=True)
class MetricRows:
    """One model's rows on one metric."""

    score: list[float]  # on the gates' scale, where higher is better
    stats: list[Stats] | None = None  # of a corpus metric, whose scores depend on the other rows
    faults: list[list[str]] | None = None  # the fields or tools that are wrong in each row, if the metric names any

    @classmethod
    def of(cls, metric: MetricScale, stats: list[Stats], faults: list[list[str]] | None = None) -> "MetricRows":
        return cls(metric.gated_scores(stats), stats if metric.aggregate else None, faults)

    def at(self, rows: Sequence[int], metric: MetricScale) -> "MetricRows":
        """Return only the given rows. A corpus metric's scores are computed again."""
        faults = pick(self.faults, rows) if self.faults else None
        if self.stats and rows:
            return MetricRows.of(metric, pick(self.stats, rows), faults)
        return MetricRows(pick(self.score, rows), faults=faults)

    def shown(self, row: int, metric: MetricScale) -> float:
        """Return one row's score, as people read it."""
        return metric.row_score(self.stats[row]) if self.stats else metric.flipped(self.score[row])


@dataclass(frozen=True)
class Scores:
    """One model's figures, by metric and then by row. The rows are in the order of the examples' keys."""

    metrics: dict[str, MetricRows]
    tokens: list[int]
    defects: dict[str, list[int]]  # 1 for each row that has the defect
    outputs: list[str]  # a hash of each text, or "" where it is unknown
    texts: list[str] | None = None  # with their secrets masked. A baseline has them only on request
    calls: list[list[str]] | None = None  # each row's tool calls, by `call_hash`. None stands for no calls at all

    @property
    def first(self) -> MetricRows:
        return next(iter(self.metrics.values()))

    @property
    def score(self) -> list[float]:
        """Each row's gated score on the first metric."""
        return self.first.score

    @property
    def is_one_text(self) -> bool:
        """Whether the model wrote the same text for every one of many rows."""
        return len(self.outputs) >= MANY_ROWS and len(set(self.outputs)) == 1 and self.outputs[0] != ""

    def equals(self, other: "Scores") -> bool:
        """Tell whether both have the same outputs and the same scores."""
        return self.outputs == other.outputs and self.score == other.score

    def changed_since(self, other: "Scores") -> int:
        """Count the rows whose output differs from `other`'s."""
        return sum(ours != theirs for ours, theirs in zip(self.outputs, other.outputs, strict=True))

    def calls_of(self, row: int) -> list[str]:
        return self.calls[row] if self.calls else []

    def changed_calls(self, other: "Scores") -> list[int]:
        """Return 1 for each row whose tool calls differ from `other`'s, and otherwise 0."""
        return [int(self.calls_of(row) != other.calls_of(row)) for row in range(len(self.outputs))]

    def tools_of(self, row: int) -> list[str]:
        return [call.rpartition("#")[0] for call in self.calls_of(row)]

    def changed_tools(self, other: "Scores") -> list[int]:
        """Return 1 for each row that calls other tools than `other`'s, whatever the arguments, and otherwise 0."""
        return [int(self.tools_of(row) != other.tools_of(row)) for row in range(len(self.outputs))]

    def with_defect(self, name: str) -> list[int] | None:
        """Return 1 for each row that has a defect and otherwise 0, or None if the model cannot tell."""
        return self.defects.get(name, [0] * len(self.outputs) if name in RARE_DEFECTS else None)

    def at(self, rows: Sequence[int], metrics: Sequence[MetricScale]) -> "Scores":
        """Return the figures of only the given rows."""
        return Scores(
            {metric.name: self.metrics[metric.name].at(rows, metric) for metric in metrics},
            pick(self.tokens, rows),
            {name: pick(flags, rows) for name, flags in self.defects.items()},
            pick(self.outputs, rows),
            None if self.texts is None else pick(self.texts, rows),
            None if self.calls is None else pick(self.calls, rows),
        )

    def on(self, name: str) -> "Scores":
        """Return the figures with only the named metric."""
        return replace(self, metrics={name: self.metrics[name]})


@dataclass(frozen=True)
class Losses:
    """The candidate's losses for each row, in nats per word. Each is None if a model gives no likelihoods."""

    target: list[float] | None = None  # on the row's first target
    divergence: list[float] | None = None  # on the reference model's text, minus that model's own loss

    @property
    def known(self) -> dict[str, list[float]]:
        """The losses that were measured, by their keys in the results."""
        by_key = {"reference": self.target, "divergence": self.divergence}
        return {key: values for key, values in by_key.items() if values is not None}

    def at(self, rows: Sequence[int]) -> "Losses":
        return Losses(
            None if self.target is None else pick(self.target, rows),
            None if self.divergence is None else pick(self.divergence, rows),
        )


@dataclass(frozen=True)
class Repeat:
    """How a model differed from itself, when it was scored twice on the same rows."""

    rows: int
    changed: int  # the outputs that differed
    spread: float  # the root mean square of the rows' changes of score
    other_spreads: dict[str, float] = field(default_factory=dict)  # the same for each further metric, by name
    changed_calls: int = 0  # the rows whose tool calls differed
    changed_tools: int = 0  # those of them in which other tools were called, and not only with other arguments


@dataclass(frozen=True)
class FirstLook:
    """What a baseline of format 1 knows of its outputs: one hash for each model, of the texts of these rows."""

    keys: list[str]
    outputs: dict[Role, str]


@dataclass(frozen=True)
class Measurement:
    """The candidate's figures on some rows, beside the reference model's if there is one.

    Gates and baselines read the first metric. `on` gives the same measurement for any other.
    """

    metrics: tuple[MetricScale, ...]
    keys: list[str]
    candidate: Scores
    reference: Scores | None
    losses: Losses
    mode: Mode = "pruned"
    texts_are_targets: bool = False  # a lone model's outputs are to be the next run's targets
    repeats: dict[Role, Repeat] = field(default_factory=dict)  # of each model that does not repeat itself
    first_look: FirstLook | None = None

    @property
    def metric(self) -> MetricScale:
        return self.metrics[0]

    @property
    def names(self) -> Names:
        return NAMES[self.mode]

    @property
    def title(self) -> str:
        return self.metric.gated_title

    @property
    def models(self) -> dict[Role, Scores]:
        """The figures of each model that ran, under its stored key."""
        return by_role(self.reference, self.candidate)

    @property
    def length_ratio(self) -> float | None:
        """The length of the candidate's outputs over that of the reference model's."""
        if self.reference is None:
            return None
        return sum(self.candidate.tokens) / sum(self.reference.tokens)

    @property
    def breakdown(self) -> str | None:
        """Why this run is not fit to be a baseline, or None if the model has not plainly broken."""
        for name in ("empty", "refused"):
            share = fmean(self.candidate.defects.get(name) or [0])
            if share >= BROKEN_SHARE:
                return f"{share:.0%} of the model's outputs are {name}"
        return None

    def on(self, metric: MetricScale) -> "Measurement":
        """Return the measurement with only the given metric."""
        reference = self.reference.on(metric.name) if self.reference else None
        repeats = self.repeats
        if metric.name != self.metric.name:
            repeats = {
                role: Repeat(repeat.rows, repeat.changed, repeat.other_spreads.get(metric.name, 0))
                for role, repeat in repeats.items()
            }
        candidate = self.candidate.on(metric.name)
        return replace(self, metrics=(metric,), candidate=candidate, reference=reference, repeats=repeats)

    def keeping(self, names: Sequence[str]) -> "Measurement":
        """Return the measurement with only the named metrics. `names` must include the first metric."""
        kept = tuple(metric for metric in self.metrics if metric.name in names)
        return replace(self, metrics=kept).at(range(len(self.keys)))

    def named(self, name: str) -> "Measurement":
        """Return the measurement with only the metric of this name."""
        return self.on(next(metric for metric in self.metrics if metric.name == name))

    def only(self, keys: Sequence[str]) -> "Measurement":
        """Return the rows that have these keys, in that order. Unknown keys are skipped."""
        places = {key: place for place, key in enumerate(self.keys)}
        return self.at([places[key] for key in keys if key in places])

    def at(self, rows: Sequence[int]) -> "Measurement":
        """Return the rows with these numbers."""
        return replace(
            self,
            keys=pick(self.keys, rows),
            candidate=self.candidate.at(rows, self.metrics),
            reference=self.reference.at(rows, self.metrics) if self.reference else None,
            losses=self.losses.at(rows),
        )
