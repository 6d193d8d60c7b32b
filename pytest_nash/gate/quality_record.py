"""A quality item's per-example figures, as they are gated and stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

TITLES = {
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "meteor": "METEOR",
}
DEFECTS = {"empty": "empty", "looping": "looping", "cut_off": "cut-off"}
MOSTLY = 0.9


@dataclass(frozen=True)
class Scores:
    """One model's per-example figures on the gated metric, in the order of the examples' keys."""

    score: list[float]
    tokens: list[int]
    defects: dict[str, list[int]]
    outputs: str  # a hash of the texts of the first look

    def equals(self, other: "Scores") -> bool:
        return self.outputs == other.outputs and self.score == other.score

    def at(self, rows: Sequence[int]) -> "Scores":
        defects = {name: [flags[i] for i in rows] for name, flags in self.defects.items()}
        return Scores([self.score[i] for i in rows], [self.tokens[i] for i in rows], defects, self.outputs)


@dataclass(frozen=True)
class Losses:
    """The pruned model's, for each example, in nats per word."""

    reference: list[float]
    divergence: list[float]  # its loss on the dense model's text, less the dense model's own


@dataclass(frozen=True)
class Quality:
    metric: str
    keys: list[str]
    dense: Scores
    pruned: Scores
    losses: Losses

    @property
    def title(self) -> str:
        return TITLES.get(self.metric, self.metric)

    @property
    def length_ratio(self) -> float:
        return sum(self.pruned.tokens) / sum(self.dense.tokens)

    @property
    def breakdown(self) -> str | None:
        """Why no later run should be held to this one, if the model has plainly broken."""
        empty = fmean(self.pruned.defects["empty"])
        return f"{empty:.0%} of the model's outputs are empty" if empty >= MOSTLY else None

    def only(self, keys: Sequence[str]) -> "Quality":
        """Those of the examples that it has, in that order."""
        places = {key: place for place, key in enumerate(self.keys)}
        rows = [places[key] for key in keys if key in places]
        losses = Losses([self.losses.reference[i] for i in rows], [self.losses.divergence[i] for i in rows])
        return Quality(self.metric, [self.keys[i] for i in rows], self.dense.at(rows), self.pruned.at(rows), losses)

    def to_json(self) -> dict[str, Any]:
        """A line per example: for dense and then pruned, the score, tokens and defects; and then the losses."""

        def cells(side: Scores, i: int) -> list[Any]:
            return [side.score[i], side.tokens[i], " ".join(name for name in DEFECTS if side.defects[name][i])]

        return {
            "metric": self.metric,
            "outputs": {"dense": self.dense.outputs, "pruned": self.pruned.outputs},
            "examples": {
                key: [
                    *cells(self.dense, i),
                    *cells(self.pruned, i),
                    self.losses.reference[i],
                    self.losses.divergence[i],
                ]
                for i, key in enumerate(self.keys)
            },
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], required: Sequence[str] = ()) -> "Quality":
        """Every example, the `required` ones first."""
        keys = list(dict.fromkeys([*required, *stored["examples"]]))

        def side(name: str, start: int) -> Scores:
            scores, tokens, flags = zip(*(stored["examples"][key][start : start + 3] for key in keys), strict=True)
            defects = {defect: [int(defect in flag.split()) for flag in flags] for defect in DEFECTS}
            return Scores(list(map(float, scores)), list(map(int, tokens)), defects, stored["outputs"][name])

        losses = Losses(*([float(stored["examples"][key][cell]) for key in keys] for cell in (6, 7)))
        return cls(stored["metric"], keys, side("dense", 0), side("pruned", 3), losses)
