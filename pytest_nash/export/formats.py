"""Writing a model in each deployable form."""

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
class Written:
    """The size of a written model, in attention and FFN weights."""

    kept: int  # by the model
    held: int  # by its form, with the zeros that pad it


def nash(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> Written:
    """Write the model as it is, for `pytest_nash.load`."""
    loaded.save(folder)
    weights = _weights(loaded.model)
    return Written(weights, weights)


def transformers(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> Written:
    """Write the model as a stock transformers checkpoint, whose default decoding settings are `generation`."""
    stock = as_stock_model(loaded.model)
    stock.generation_config.update(**generation)
    replace(loaded, model=stock).save_stock(folder)
    config_changes = architecture(stock.config).saved_config(stock.config)
    if config_changes:
        folders.update_config(folder, config_changes)
    return Written(_weights(loaded.model), _weights(stock))


def ctranslate2(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> Written:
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
    return Written(_weights(model), _weights_in_ctranslate2(model))


WRITERS: dict[str, Callable[[Checkpoint, Path, str, dict[str, Any]], Written]] = {
    "nash": nash,
    "transformers": transformers,
    "ctranslate2": ctranslate2,
}


def _weights_per_unit(sublayer: Sublayer) -> int:
    """Return the weights of one head or neuron, in the sublayer's input projections and its output projection."""
    projections = len(sublayer.inputs) + 1
    return projections * sublayer.unit_width * sublayer.output.out_features


def _weights(model: Any) -> int:
    """Count a model's attention and FFN weights."""
    total = 0
    for side in SIDES:
        for sublayer in stack(model, side).sublayers:
            total += _weights_per_unit(sublayer) * sublayer.units
    return total


def _weights_in_ctranslate2(model: Any) -> int:
    """Count a model's attention and FFN weights once it is padded to the widths that CTranslate2 needs."""
    total = 0
    for side in SIDES:
        view = stack(model, side)
        for sublayer, units in zip(view.sublayers, conversion.widths(view), strict=True):
            total += _weights_per_unit(sublayer) * units
    return total
