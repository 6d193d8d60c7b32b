"""Surgery on the hidden dimension, which runs through the embeddings, every sublayer and the output projection.

The config keeps the dense width, as T5's output scale and BART's embedding scale come from it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pytest_nash.models.layers import Stack
from pytest_nash.models.narrowing import select


class Parts(NamedTuple):
    stacks: Sequence[Stack]
    tables: Sequence[nn.Module]  # embeddings and the output projection, each [entries, width]

    @property
    def norms(self) -> list[nn.Module]:
        ends = [norm for stack in self.stacks for norm in (stack.first_norm, stack.final_norm)]
        return [*ends, *(sub.norm for stack in self.stacks for sub in stack.sublayers)]

    @property
    def writers(self) -> list[nn.Module]:
        """Modules whose parameters have the width first."""
        return [*self.norms, *(sub.output for stack in self.stacks for sub in stack.sublayers)]

    @property
    def readers(self) -> list[nn.Module]:
        return [linear for stack in self.stacks for sub in stack.sublayers for linear in sub.inputs]


def narrow_width(parts: Parts, kept: Sequence[int]) -> None:
    narrowed: dict[Tensor, nn.Parameter] = {}  # so that tied weights stay tied
    places = [(module, name, 0) for module in parts.writers for name, _ in module.named_parameters()]
    module: Any
    for module, name, dim in (*places, *((module, "weight", 1) for module in (*parts.readers, *parts.tables))):
        weight = getattr(module, name)
        if weight not in narrowed:
            narrowed[weight] = select(weight, dim, kept)
        setattr(module, name, narrowed[weight])
        if isinstance(module, nn.Linear):
            module.out_features, module.in_features = module.weight.shape
        elif isinstance(module, nn.LayerNorm):
            module.normalized_shape = (len(kept),)
        elif isinstance(module, nn.Embedding):
            module.embedding_dim = len(kept)


@torch.no_grad()
def scale_width(parts: Parts, scales: Tensor) -> None:
    """Scale each dimension wherever it is written, and in the output projection."""
    for table in {weight for module in parts.tables for weight in module.parameters()}:
        table.mul_(scales)
    for module in parts.writers:
        for weight in module.parameters():
            weight.mul_(scales[:, None] if weight.ndim == 2 else scales)


def normalise_over(norm: Any, x: Tensor, present: Tensor) -> Tensor:
    """What a norm gives once the dimensions that are not `present` are cut. Those come out as rubbish."""

    def mean(values: Tensor) -> Tensor:
        return (values * present).sum(-1, keepdim=True) / present.sum().clamp_min(1)

    if isinstance(norm, nn.LayerNorm):
        x = x - mean(x)
        return x * (mean(x.square()) + norm.eps).rsqrt() * norm.weight + norm.bias
    scaled: Tensor = x * (mean(x.square()) + norm.variance_epsilon).rsqrt() * norm.weight
    return scaled
