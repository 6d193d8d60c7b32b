"""A pruned model on disk: the dense config, the shape, and the weights as safetensors."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig

from pytest_nash.core.errors import NashError
from pytest_nash.core.shape import Shape
from pytest_nash.loading.pretrained import auto_class
from pytest_nash.models.operations import architecture, cut

FORMAT = 1
MANIFEST = "nash.json"
# Under the stock name, `from_pretrained` would open the folder and fill the dropped layers at random.
WEIGHTS = "pruned.safetensors"


def save(folder: Path, model: Any, tokenizer: Any, dense_config: Any, shape: Shape) -> None:
    tensors: dict[str, torch.Tensor] = {}
    first_names: dict[int, str] = {}
    ties = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first = first_names.setdefault(id(tensor), name)
        if first == name:
            tensors[name] = tensor.detach().cpu().contiguous()
        else:
            ties[name] = first
    folder.mkdir(parents=True, exist_ok=True)
    try:
        save_file(tensors, folder / WEIGHTS)
    except SafetensorError as error:  # how it reports a full disk
        raise OSError(str(error)) from error
    for part in (dense_config, model.generation_config, tokenizer):
        part.save_pretrained(folder)
    manifest = {"format": FORMAT, "ties": ties, "shape": shape.to_json()}
    (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def load(folder: Path, dense_config: Any) -> tuple[Any, Shape]:
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    if manifest["format"] != FORMAT:
        raise NashError(f"{folder / MANIFEST} has format {manifest['format']}, not {FORMAT}: upgrade pytest-nash.")
    shape = Shape.from_json(manifest["shape"])
    with torch.device("meta"):
        model = cut(auto_class(dense_config).from_config(copy.deepcopy(dense_config), dtype=torch.float32), shape)
    # Copied out of the memory map, so that speed does not depend on the page cache or the file's alignment.
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
    parameters = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    state = {
        name: torch.nn.Parameter(t, requires_grad=False) if name in parameters else t for name, t in tensors.items()
    }
    # The config cannot say which weights are tied: T5's claims that the head always is.
    model.load_state_dict(state | {name: state[first] for name, first in manifest["ties"].items()}, assign=True)
    architecture(dense_config).finish_loading(model)
    model.generation_config = GenerationConfig.from_pretrained(folder)
    return model, shape
