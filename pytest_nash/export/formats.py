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
    """The attention and FFN weights that the model has, and that its form holds with the zeros."""

    kept: int
    held: int


def nash(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> Written:
    loaded.save(folder)
    return Written(_weights(loaded.model), _weights(loaded.model))


def transformers(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> Written:
    stock = as_stock_model(loaded.model)
    stock.generation_config.update(**generation)
    replace(loaded, model=stock).save_stock(folder)
    if corrections := architecture(stock.config).saved_config(stock.config):
        folders.update_config(folder, corrections)
    return Written(_weights(loaded.model), _weights(stock))


def ctranslate2(loaded: Checkpoint, folder: Path, dtype: str, generation: dict[str, Any]) -> Written:
    model, tokenizer = loaded.model, loaded.tokenizer
    conversion.convert(model, conversion.vocabulary(model, tokenizer), tokenizer.unk_token_id or 0, dtype, folder)
    folders.update_config(folder, {folders.FAMILY_KEY: loaded.family.name})
    # Apart, as transformers would misread the config.json. faster-whisper does not use it, and looks beside the model.
    place = folder if loaded.family.takes_audio else folder / "tokenizer"
    for part in (tokenizer, model.generation_config):
        part.save_pretrained(place)
    loaded.save_extractor(place)
    stacks = [stack(model, side) for side in SIDES]
    held = (
        _per_unit(sub) * n for view in stacks for sub, n in zip(view.sublayers, conversion.widths(view), strict=True)
    )
    return Written(_weights(model), sum(held))


WRITERS: dict[str, Callable[[Checkpoint, Path, str, dict[str, Any]], Written]] = {
    form.__name__: form for form in (nash, transformers, ctranslate2)
}


def _per_unit(sublayer: Sublayer) -> int:
    return (1 + len(sublayer.inputs)) * sublayer.unit_width * sublayer.output.out_features


def _weights(model: Any) -> int:
    return sum(_per_unit(sub) * sub.units for side in SIDES for sub in stack(model, side).sublayers)
