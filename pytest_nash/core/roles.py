"""What a run's two models are called. Their stored keys are always `dense` and `pruned`."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["pruned", "candidate", "alone"]  # what is gated: a model pruned here, a second model, or the only one


@dataclass(frozen=True)
class Names:
    dense: str
    pruned: str


NAMES: dict[Mode, Names] = {
    "pruned": Names("dense", "pruned"),
    "candidate": Names("reference", "candidate"),
    "alone": Names("baseline", "now"),
}
