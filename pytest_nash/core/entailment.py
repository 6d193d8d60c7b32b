"""What an entailment model is asked, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
DEFAULT_REVISION = "6f5cf0a2b59cabb106aca4c287eed12e357e90eb"


class Pair(NamedTuple):
    premise: str
    claim: str


class Chances(NamedTuple):
    """The probabilities that a premise entails a claim, and that it contradicts it. The rest is neutral."""

    entailed: float
    contradicted: float


@dataclass(frozen=True)
class Entailment:
    """An entailment model, ready to be asked."""

    # Takes groups of pairs. Each group is cached together under its key, such as the text of its row.
    chances: Callable[[Mapping[str, Sequence[Pair]]], dict[Pair, Chances]]
    identity: str  # differs whenever the weights do
    is_default: bool = False


FindEntailment = Callable[[Path, str | None, str | None], Entailment]  # takes a suite file, a model and its revision
