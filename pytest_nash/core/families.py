"""The model families that can be pruned."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    """A family of models that are recognised, prompted and pruned in the same way."""

    name: str  # its key under a suite's `prompt` and `labels`
    title: str
    model_type: str  # in its config.json
    architecture: str  # the module in `models/architectures/` that finds its weights
    learning_rate: float | None = None  # for fine-tuning, if that is supported
    config: Mapping[str, object] = field(default_factory=dict)  # values that tell it from others of its model type
    pre_norm: bool = True  # whether the norm comes before a sublayer, rather than after the residual sum
    takes_audio: bool = False


FAMILIES = (
    # Flan-T5 is told from T5 by its gated FFN, as a fine-tuned checkpoint's name says nothing.
    Family("t5", "T5", "t5", "t5", 3e-4, {"is_gated_act": False}),
    Family("flan-t5", "T5 v1.1, Flan-T5", "t5", "t5", 3e-4, {"is_gated_act": True}),
    Family("mt5", "mT5", "mt5", "t5", 3e-4),
    Family("bart", "BART", "bart", "bart", 3e-5, pre_norm=False),
    Family("marian", "Marian", "marian", "bart", pre_norm=False),
    Family("mbart", "mBART", "mbart", "bart"),
    Family("m2m100", "M2M100, NLLB", "m2m_100", "bart"),
    Family("pegasus", "Pegasus", "pegasus", "bart"),
    Family("whisper", "Whisper", "whisper", "bart", takes_audio=True),
)
# Before revision 2 of the baselines, these families ran without their banned tokens, and in float32 beside another
# model.
FIRST_FAMILIES = ("t5", "flan-t5", "bart")


def is_prunable(model_type: object) -> bool:
    return any(family.model_type == model_type for family in FAMILIES)


def takes_audio(config: Any) -> bool:
    """Tell whether a model's config is that of a prunable family that reads audio."""
    return is_prunable(config.model_type) and family_of(config).takes_audio


def family_of(config: Any) -> Family:
    """Return the family of a model's config, whose model type must be prunable."""
    return next(family for family in FAMILIES if _belongs_to(config, family))


def _belongs_to(config: Any, family: Family) -> bool:
    if family.model_type != config.model_type:
        return False
    return all(getattr(config, key) == value for key, value in family.config.items())
