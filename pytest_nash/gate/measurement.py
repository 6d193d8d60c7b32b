"""A quality item's figures for each row, as they are gated and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, TypeVar

from pytest_nash.core.metric import MetricScale, Stats
from pytest_nash.core.roles import NAMES, Mode, Names, Role, by_role, mode_of_signature, stored_pair

T = TypeVar("T")
DEFECTS = {"empty": "empty", "looping": "looping", "cut_off": "cut-off"}  # each one's name, and the word for it
MOSTLY = 0.9
DIGITS = 6
# A stored line has three cells for each model, and then the losses.
FIRST_CELL: dict[Role, int] = {"dense": 0, "pruned": 3}
TARGET_LOSS_CELL = 6
DIVERGENCE_CELL = 7


def pick(values: Sequence[T], rows: Sequence[int]) -> list[T]:
    return [values[row] for row in rows]


@dataclass(frozen=True)
class MetricRows:
    """One model's rows on one metric."""

    score: list[float]  # on the gates' scale, where higher is better
    stats: list[Stats] | None = None  # of a corpus metric, whose scores depend on the other rows

    @classmethod
    def of(cls, metric: MetricScale, stats: list[Stats]) -> "MetricRows":
        return cls(metric.gated_scores(stats), stats if metric.aggregate else None)

    def at(self, rows: Sequence[int], metric: MetricScale) -> "MetricRows":
        """Return those rows alone. A corpus metric's scores are computed again."""
        if self.stats and rows:
            return MetricRows.of(metric, pick(self.stats, rows))
        return MetricRows(pick(self.score, rows))

    def shown(self, row: int, metric: MetricScale) -> float:
        """Return one row's score, as people read it."""
        return metric.row_score(self.stats[row]) if self.stats else metric.flipped(self.score[row])


@dataclass(frozen=True)
class Scores:
    """One model's figures, by metric and then by row. The rows are in the order of the examples' keys."""

    metrics: dict[str, MetricRows]
    tokens: list[int]
    defects: dict[str, list[int]]  # 1 for each row that has the defect
    outputs: str  # a hash of the texts of the first look

    @property
    def first(self) -> MetricRows:
        return next(iter(self.metrics.values()))

    @property
    def score(self) -> list[float]:
        """Each row's gated score on the first metric."""
        return self.first.score

    def equals(self, other: "Scores") -> bool:
        """Tell whether both have the same outputs and the same scores."""
        return self.outputs == other.outputs and self.score == other.score

    def at(self, rows: Sequence[int], metrics: Sequence[MetricScale]) -> "Scores":
        """Return those rows alone."""
        return Scores(
            {metric.name: self.metrics[metric.name].at(rows, metric) for metric in metrics},
            pick(self.tokens, rows),
            {name: pick(flags, rows) for name, flags in self.defects.items()},
            self.outputs,
        )

    def on(self, name: str) -> "Scores":
        """Return the figures with that metric alone."""
        return replace(self, metrics={name: self.metrics[name]})


@dataclass(frozen=True)
class Losses:
    """The candidate's losses for each row, in nats per word. Each is None if a model gives no likelihoods."""

    target: list[float] | None = None  # on the row's first target
    divergence: list[float] | None = None  # on the reference model's text, less the reference model's own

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
    texts: dict[str, str] | None = None  # a lone model's outputs by key, if they are to be the next run's targets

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
        """The reason why no later run should be held to this one, if the model has plainly broken."""
        empty = fmean(self.candidate.defects["empty"])
        return f"{empty:.0%} of the model's outputs are empty" if empty >= MOSTLY else None

    def on(self, metric: MetricScale) -> "Measurement":
        """Return the measurement with that one of its metrics alone."""
        reference = self.reference.on(metric.name) if self.reference else None
        return replace(self, metrics=(metric,), candidate=self.candidate.on(metric.name), reference=reference)

    def only(self, keys: Sequence[str]) -> "Measurement":
        """Return the rows that have these keys, in that order. A key that it lacks is passed over."""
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

    def to_json(self) -> dict[str, Any]:
        """Return what a baseline holds: the first metric, with a line for each row."""
        pair = stored_pair(self.reference, self.candidate)
        lines = {}
        for row, key in enumerate(self.keys):
            losses = [values[row] if values else None for values in (self.losses.target, self.losses.divergence)]
            lines[key] = [*_cells(pair["dense"], row), *_cells(pair["pruned"], row), *losses]
        stored: dict[str, Any] = {
            "metric": self.metric.name,
            "outputs": {role: scores.outputs for role, scores in pair.items()},
            "examples": lines,
        }
        stats = [scores.first.stats for scores in pair.values() if scores.first.stats]
        if stats:
            stored["stats"] = {key: [of_model[row] for of_model in stats] for row, key in enumerate(self.keys)}
        if self.texts is not None:
            stored["texts"] = self.texts
        return stored

    @classmethod
    def from_json(
        cls, baseline: dict[str, Any], metric: MetricScale | None = None, required: Sequence[str] = ()
    ) -> "Measurement":
        """Read every row of a baseline, those with the `required` keys first."""
        metric = metric or MetricScale(baseline["metric"])
        mode = mode_of_signature(baseline["signature"])
        keys = list(dict.fromkeys([*required, *baseline["examples"]]))
        if not keys:
            raise ValueError("it has no rows")
        lines = [baseline["examples"][key] for key in keys]
        return cls(
            metrics=(metric,),
            keys=keys,
            candidate=_read_scores(baseline, keys, "pruned", metric),
            reference=None if mode == "alone" else _read_scores(baseline, keys, "dense", metric),
            losses=Losses(_read_losses(lines, TARGET_LOSS_CELL), _read_losses(lines, DIVERGENCE_CELL)),
            mode=mode,
            texts={key: str(baseline["texts"][key]) for key in keys} if "texts" in baseline else None,
        )


def _cells(scores: Scores, row: int) -> list[Any]:
    """Return one model's cells of a stored line: its score, its output's length and that output's defects."""
    score = scores.score[row]
    if scores.first.stats:
        score = round(score, DIGITS)
    defects = " ".join(name for name, flags in scores.defects.items() if flags[row])
    return [score, scores.tokens[row], defects]


def _read_scores(baseline: dict[str, Any], keys: Sequence[str], role: Role, metric: MetricScale) -> Scores:
    start = FIRST_CELL[role]
    cells = [baseline["examples"][key][start : start + 3] for key in keys]
    scores, tokens, flags = zip(*cells, strict=True)
    stats: list[Stats] | None = None
    if metric.aggregate:
        place = 0 if role == "dense" else 1
        stats = [[float(value) for value in baseline["stats"][key][place]] for key in keys]
    return Scores(
        metrics={metric.name: MetricRows([float(score) for score in scores], stats)},
        tokens=[int(count) for count in tokens],
        defects={defect: [int(defect in names.split()) for names in flags] for defect in DEFECTS},
        outputs=baseline["outputs"][role],
    )


def _read_losses(lines: Sequence[Sequence[Any]], cell: int) -> list[float] | None:
    values = [line[cell] for line in lines]
    return None if None in values else [float(value) for value in values]
