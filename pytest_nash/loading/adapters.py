"""Finding a PEFT adapter's base model, and attaching the adapter to it."""

import warnings
from pathlib import Path
from typing import Any

from safetensors import safe_open

from pytest_nash.core.errors import NashError
from pytest_nash.loading import folders, hub, pretrained, safety
from pytest_nash.store.network import Network

BASE = "base_model_name_or_path"


def base_folder(adapter: Path, start: Path) -> Path:
    """Return the folder of an adapter's base model, which is downloaded if need be.

    `start` is the first folder in which a relative path to the base model is tried.
    """
    file = adapter / folders.ADAPTER_CONFIG
    config = safety.read_config(file)
    name = config.get(BASE)
    if not isinstance(name, str) or not name:
        raise NashError(f"{file} names no base model. Set `{BASE}` in it.")
    try:
        base = hub.locate(_resolve(name, adapter, start), Network(), config.get("revision"))
    except NashError as error:
        raise NashError(f"The base model of the adapter {adapter}: {error} `{BASE}` in {file} names it.") from None
    if folders.kind(base) not in ("prunable", "transformers"):
        raise NashError(f"The adapter {adapter} is for {folders.description(base)}. Correct `{BASE}` in {file}.")
    return base


def _resolve(name: str, adapter: Path, start: Path) -> str:
    """Return the folder that a base model's name stands for, or the name itself if there is none.

    A relative path depends on where training ran, so it is tried from `start`, the adapter's parent and the adapter.
    """
    for folder in (start, adapter.parent, adapter):
        if (folder / name).is_dir():
            return str(folder / name)
    return name


def attach(model: Any, adapter: Path) -> Any:
    """Return the model with the adapter on it. The two are not merged, as their owner may serve them apart."""
    weights = adapter / folders.ADAPTER_WEIGHTS
    if not weights.exists():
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

    # PEFT only warns of weights that do not fit. Without this check, the bare base model would be gated instead.
    stored = set(shapes)
    missing = sorted(needed - stored)
    unexpected = sorted(stored - loadable)
    misfits = missing + unexpected
    if misfits:
        raise NashError(f"The adapter {adapter} does not fit its base model, as at {misfits[0]}. Check `{BASE}` in it.")
    return adapted


def _resize_embeddings(model: Any, shapes: dict[str, list[int]]) -> None:
    """Resize the model's embedding to match the adapter's, if the adapter stores one.

    An adapter that was trained with added tokens stores the whole embedding.
    """
    embedding = model.get_input_embeddings()
    path = next(name for name, module in model.named_modules() if module is embedding)
    suffixes = (f".{path}.weight", f".{path}.base_layer.weight")
    for name, shape in shapes.items():
        is_embedding = name.endswith(suffixes)
        if is_embedding and shape[0] != len(embedding.weight):
            model.resize_token_embeddings(shape[0], mean_resizing=False)
