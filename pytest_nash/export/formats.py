"""Write a model in each deployable form.

The writers share one signature, so that `WRITERS` can hold them. Each ignores the arguments that its form cannot use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_nash.backends.ctranslate2 import conversion
from pytest_nash.core.shape import SIDES
from pytest_nash.loading import folders
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import architecture, stack
from pytest_nash.models.to_transformers import as_stock_model
from pytest_nash.models.view import Sublayer


@dataclass(frozen=True)
class WeightCounts:
    """The size of a written model, in attention and FFN weights."""

    unpadded: int  # the model's own weights
    padded: int  # with the zeros that the form adds


def nash(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> WeightCounts:
    """Write the model as it is, for `pytest_nash.load`."""
    loaded.save(folder)
    weights = _count_weights(loaded.model)
    return WeightCounts(weights, weights)


def transformers(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> WeightCounts:
    """Write the model as a stock transformers checkpoint, whose default decoding settings are `generation`."""
    stock = as_stock_model(loaded.model)
    stock.generation_config.update(**generation)
    replace(loaded, model=stock).save_stock(folder)
    config_changes = architecture(stock.config).saved_config(stock.config)
    if config_changes:
        folders.update_config(folder, config_changes)
    return WeightCounts(_count_weights(loaded.model), _count_weights(stock))


def ctranslate2(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> WeightCounts:
    """Write the model for CTranslate2, with its weights in `dtype`."""
    model = loaded.model
    tokenizer = loaded.tokenizer
    vocabulary = conversion.vocabulary(model, tokenizer)
    conversion.convert(model, vocabulary, tokenizer.unk_token_id or 0, dtype, folder)
    folders.update_config(folder, {folders.FAMILY_KEY: loaded.family.name})

    # A text model's tokenizer gets its own folder, as transformers would misread CTranslate2's config.json.
    # faster-whisper does not use transformers, and looks for the tokenizer beside the model.
    tokenizer_folder = folder if loaded.family.takes_audio else folder / "tokenizer"
    tokenizer.save_pretrained(tokenizer_folder)
    model.generation_config.save_pretrained(tokenizer_folder)
    loaded.save_extractor(tokenizer_folder)
    return WeightCounts(_count_weights(model), _count_ctranslate2_weights(model))


WRITERS: dict[str, Callable[[Checkpoint, Path, str, dict[str, Any]], WeightCounts]] = {
    "nash": nash,
    "transformers": transformers,
    "ctranslate2": ctranslate2,
}


def _weights_per_unit(sublayer: Sublayer) -> int:
    """Count the weights of one head or neuron, in the sublayer's input projections and its output projection."""
    projections = len(sublayer.inputs) + 1
    return projections * sublayer.unit_width * sublayer.output.out_features


def _count_weights(model: Any) -> int:
    """Count a model's attention and FFN weights."""
    total = 0
    for side in SIDES:
        for sublayer in stack(model, side).sublayers:
            total += _weights_per_unit(sublayer) * sublayer.units
    return total


def _count_ctranslate2_weights(model: Any) -> int:
    """Count a model's attention and FFN weights once it is padded to the widths that CTranslate2 needs."""
    total = 0
    for side in SIDES:
        view = stack(model, side)
        for sublayer, units in zip(view.sublayers, conversion.widths(view), strict=True):
            total += _weights_per_unit(sublayer) * units
    return total
