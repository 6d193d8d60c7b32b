"""A quality item's per-example figures, as they are gated and stored."""

from dataclasses import dataclass
from typing import Any

TITLES = {
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "meteor": "METEOR",
}
DEFECTS = {"empty": "empty", "looping": "looping", "cut_off": "cut-off"}


@dataclass(frozen=True)
class Scores:
    """One model's per-example figures on the gated metric, in the order of the examples' keys."""

    score: list[float]
    tokens: list[int]
    defects: dict[str, list[int]]
    outputs: str  # a hash of the texts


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
    def from_json(cls, stored: dict[str, Any], keys: list[str]) -> "Quality":
        def side(name: str, start: int) -> Scores:
            scores, tokens, flags = zip(*(stored["examples"][key][start : start + 3] for key in keys), strict=True)
            defects = {defect: [int(defect in flag.split()) for flag in flags] for defect in DEFECTS}
            return Scores(list(map(float, scores)), list(map(int, tokens)), defects, stored["outputs"][name])

        losses = Losses(*([float(stored["examples"][key][cell]) for key in keys] for cell in (6, 7)))
        return cls(stored["metric"], keys, side("dense", 0), side("pruned", 3), losses)
