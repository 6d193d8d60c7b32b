"""Balancing a decoder-only model for int8, as `balancing.py` does, without knowing its architecture.

The links are found by running it. Each kind of link is then tried, and undone if it changes the logits, as it does
where a norm's output is also added to the residual stream.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pytest_nash.models import made_up_rows
from pytest_nash.models.balancing import feature_scales, relative_sizes

WRITERS = {"down_proj": "up_proj", "o_proj": "v_proj"}  # by the sibling whose input is linear in their output
TOLERANCE = 1e-3  # of the logits' spread


@dataclass(frozen=True)
class _Link:
    writer: nn.Module
    readers: Sequence[nn.Module]
    feature_sizes: Tensor


@torch.no_grad()
def balance(model: Any) -> None:
    """Rescale a float32 model in place. Its output projection is untied from the embedding."""
    head = model.get_output_embeddings()
    head.weight = nn.Parameter(head.weight.clone(), requires_grad=False)
    tokens = made_up_rows.texts(model.get_input_embeddings().weight.shape[0])

    def log_probabilities() -> Tensor:
        logits: Tensor = model(tokens[:2]).logits
        return logits.log_softmax(-1)

    expected = log_probabilities()
    for links in _links_by_kind(model, tokens):
        scales = [feature_scales(link.feature_sizes, [_matrix(each) for each in link.readers]) for link in links]
        for link, each in zip(links, scales, strict=True):
            _rescale(link, each)
        if (log_probabilities() - expected).abs().max() > TOLERANCE * expected.std():
            for link, each in zip(links, scales, strict=True):
                _rescale(link, 1 / each)


def _links_by_kind(model: Any, tokens: Tensor) -> list[list[_Link]]:
    """Run the model, and return its links. Those that differ only in their layer are of one kind."""
    modules = dict(model.named_modules())
    last_norm: tuple[str, Tensor] | None = None  # its name, and its output
    readers = defaultdict(list)  # by the writer's name
    sizes = {}

    def watch(name: str, module: nn.Module, inputs: Sequence[Tensor], output: Any) -> None:
        nonlocal last_norm
        if not isinstance(module, nn.Linear | Conv1D):
            last_norm = name, output
            return
        features = inputs[0]
        parent, _, own_name = name.rpartition(".")
        writer = f"{parent}.{WRITERS.get(own_name)}"
        if last_norm and features.data_ptr() == last_norm[1].data_ptr():
            writer = last_norm[0]
        if writer in modules and len(modules[writer].weight) == features.shape[-1]:
            readers[writer].append(module)
            sizes[writer] = relative_sizes(features.flatten(0, -2))

    watched = {name: each for name, each in modules.items() if isinstance(each, nn.Linear | Conv1D) or _is_norm(each)}
    hooks = [module.register_forward_hook(partial(watch, name)) for name, module in watched.items()]
    model(tokens)
    for hook in hooks:
        hook.remove()
    by_kind = defaultdict(list)
    for writer, found in readers.items():
        by_kind[re.sub(r"\.\d+\.", ".", writer)].append(_Link(modules[writer], found, sizes[writer]))
    return list(by_kind.values())


def _is_norm(module: nn.Module) -> bool:
    return "Norm" in type(module).__name__ and getattr(module, "weight", None) is not None


def _matrix(linear: Any) -> Tensor:
    """Return a view of a layer's weights with a column for each input. GPT-2 stores them the other way round."""
    weight: Tensor = linear.weight
    return weight.T if isinstance(linear, Conv1D) else weight


def _rescale(link: _Link, scales: Tensor) -> None:
    for weight in link.writer.parameters():
        weight.div_(scales if weight.ndim == 1 else scales[:, None])
    for reader in link.readers:
        _matrix(reader).mul_(scales)
