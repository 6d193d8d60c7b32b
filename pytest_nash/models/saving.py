"""A pruned model on disk: the dense config, the shape, and the weights as safetensors."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig

from pytest_nash.core.shape import Shape
from pytest_nash.loading.pretrained import auto_class
from pytest_nash.models.operations import architecture, cut
from pytest_nash.store import migrate

MANIFEST = "nash.json"
# Under the stock name, `from_pretrained` would open the folder and fill the dropped layers at random.
WEIGHTS = "pruned.safetensors"


def save(folder: Path, model: Any, tokenizer: Any, dense_config: Any, shape: Shape) -> None:
    """Write a pruned model's weights, configs, tokenizer and manifest to a folder."""
    tensors, ties = _distinct_tensors(model)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        save_file(tensors, folder / WEIGHTS)
    except SafetensorError as error:  # safetensors reports a full disk this way
        raise OSError(str(error)) from error
    for part in (dense_config, model.generation_config, tokenizer):
        part.save_pretrained(folder)
    manifest = {"format": migrate.FORMATS["model"], "ties": ties, "shape": shape.to_json()}
    (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def _distinct_tensors(model: Any) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return the model's tensors by name, each only once, and the ties between names.

    A tied tensor has several names. It is stored under the first, and the ties map its other names to that one.
    """
    tensors: dict[str, torch.Tensor] = {}
    first_names: dict[int, str] = {}  # by the tensor's id
    ties = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first_name = first_names.setdefault(id(tensor), name)
        if first_name == name:
            tensors[name] = tensor.detach().cpu().contiguous()
        else:
            ties[name] = first_name
    return tensors, ties


def load(folder: Path, dense_config: Any) -> tuple[Any, Shape]:
    """Return the pruned model that `save` wrote to a folder, and its shape."""
    stored = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    manifest = migrate.load("model", stored, folder / MANIFEST)
    shape = Shape.from_json(manifest["shape"])
    with torch.device("meta"):
        dense = auto_class(dense_config).from_config(copy.deepcopy(dense_config), dtype=torch.float32)
        model = cut(dense, shape)
    # Copied out of the memory map, so that speed does not depend on the page cache or the file's alignment.
    state = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
    for name, _ in model.named_parameters(remove_duplicate=False):
        if name in state:
            state[name] = torch.nn.Parameter(state[name], requires_grad=False)
    # The ties come from the manifest, because T5's config claims that the output projection is always tied.
    tied = {name: state[first_name] for name, first_name in manifest["ties"].items()}
    model.load_state_dict(state | tied, assign=True)
    architecture(dense_config).finish_loading(model)
    model.generation_config = GenerationConfig.from_pretrained(folder)
    return model, shape
