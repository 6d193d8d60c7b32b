"""The model families that can be pruned: a row each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    name: str  # its key under a suite's `prompt` and `labels`
    title: str
    model_type: str  # in its config.json
    architecture: str  # the module in `models/architectures/` that finds its weights
    learning_rate: float  # for fine-tuning
    config: Mapping[str, object] = field(default_factory=dict)  # tells it from others of its model type


FAMILIES = (
    # Flan-T5 is told from T5 by its gated FFN, as a fine-tuned checkpoint's name says nothing.
    Family("t5", "T5", "t5", "t5", 3e-4, {"is_gated_act": False}),
    Family("flan-t5", "T5 v1.1, Flan-T5", "t5", "t5", 3e-4, {"is_gated_act": True}),
    Family("bart", "BART", "bart", "bart", 3e-5),
)


def is_prunable(model_type: object) -> bool:
    return any(family.model_type == model_type for family in FAMILIES)


def family_of(config: Any) -> Family:
    return next(
        family
        for family in FAMILIES
        if family.model_type == config.model_type
        and all(getattr(config, key) == value for key, value in family.config.items())
    )
