"""PEFT adapters, on the base model that their config names."""

import warnings
from pathlib import Path
from typing import Any

from safetensors import safe_open

from pytest_nash.core.errors import NashError
from pytest_nash.loading import folders, hub, pretrained, safety
from pytest_nash.store.network import Network

BASE = "base_model_name_or_path"


def base_folder(adapter: Path, start: Path) -> Path:
    """A relative path is the one that training was given, so it is tried from `start`, and from around the adapter."""
    config = safety.read_config(file := adapter / folders.ADAPTER_CONFIG)
    if not isinstance(name := config.get(BASE), str) or not name:
        raise NashError(f"{file} names no base model. Set `{BASE}` in it.")
    places = (folder / name for folder in (start, adapter.parent, adapter))
    try:
        base = hub.locate(str(next(filter(Path.is_dir, places), name)), Network(), config.get("revision"))
    except NashError as error:
        raise NashError(f"The base model of the adapter {adapter}: {error} `{BASE}` in {file} names it.") from None
    if folders.kind(base) not in ("prunable", "transformers"):
        raise NashError(f"The adapter {adapter} is for {folders.description(base)}. Correct `{BASE}` in {file}.")
    return base


def attach(model: Any, adapter: Path) -> Any:
    """It is not merged, as the folder's owner may serve it apart."""
    if not (weights := adapter / folders.ADAPTER_WEIGHTS).exists():
        raise NashError(f"{adapter} has no {weights.name}, and pickled weights are not read. Save it again with PEFT.")
    with pretrained.loading(adapter), warnings.catch_warnings(action="ignore"):
        try:
            import peft
        except ImportError:
            raise NashError(f"{adapter} is a PEFT adapter. Run: pip install 'peft>=0.22'") from None
        with safe_open(weights, "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in list(file.keys())}
        _resize_embeddings(model, shapes)
        adapted = peft.PeftModel.from_pretrained(model, str(adapter))
        needed = set(peft.get_peft_model_state_dict(adapted, save_embedding_layers=False))
        loadable = needed | set(peft.get_peft_model_state_dict(adapted, save_embedding_layers=True))
    stored = set(shapes)
    # PEFT only warns, and the base model would be gated in the adapter's name.
    if odd := sorted(needed - stored) or sorted(stored - loadable):
        raise NashError(f"The adapter {adapter} does not fit its base model, as at {odd[0]}. Check `{BASE}` in it.")
    return adapted


def _resize_embeddings(model: Any, shapes: dict[str, list[int]]) -> None:
    """An adapter that was trained with added tokens holds the whole embedding."""
    embedding = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is embedding)
    for name, shape in shapes.items():
        if name.endswith((f".{path}.weight", f".{path}.base_layer.weight")) and shape[0] != len(embedding.weight):
            model.resize_token_embeddings(shape[0], mean_resizing=False)
