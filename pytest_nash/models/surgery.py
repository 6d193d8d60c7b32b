"""Cutting heads, neurons and hidden dimensions out of a model of any family.

The config keeps the dense width, as T5's output scale and BART's embedding scale come from it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pytest_nash.hardware.transfer import upload
from pytest_nash.models.view import Stack, Sublayer


def select(weight: Tensor, dim: int, indices: Sequence[int]) -> nn.Parameter:
    index = upload(indices, weight.device, torch.long)
    return nn.Parameter(weight.detach().index_select(dim, index), requires_grad=False)


def narrow(sublayer: Sublayer, kept: Sequence[int]) -> None:
    """Shrink a sublayer's matrices to the kept heads or neurons."""
    width = sublayer.unit_width
    features = [unit * width + offset for unit in kept for offset in range(width)]
    for linear in sublayer.inputs:
        linear.weight = select(linear.weight, 0, features)
        if linear.bias is not None:
            linear.bias = select(linear.bias, 0, features)
        linear.out_features = len(features)
    sublayer.output.weight = select(sublayer.output.weight, 1, features)
    sublayer.output.in_features = len(features)


class Headless(nn.Module):
    """Stands in for attention that kept no head: only the output bias, if any, is left of it."""

    def __init__(self, attention: Any, sublayer: Sublayer, results: int) -> None:
        super().__init__()
        for name, child in attention.named_children():
            self.add_module(name, child)
            if child is sublayer.output:
                self.output_name = name
        self.cache_slot = attention.layer_idx if sublayer.kind == "causal" else None
        self.results = results

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor | None, ...]:
        cache = kwargs.get("cache", kwargs.get("past_key_values"))
        if cache is not None and self.cache_slot is not None:
            # The decoder reads its position from the length of the self-attention cache.
            filler = hidden_states[:, None, :, :1]
            getattr(cache, "self_attention_cache", cache).update(filler, filler, self.cache_slot)
        bias = self.get_submodule(self.output_name).bias
        output = torch.zeros_like(hidden_states)
        return (output + bias if isinstance(bias, Tensor) else output, *[None] * (self.results - 1))


class WidthParts(NamedTuple):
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


def narrow_width(parts: WidthParts, kept: Sequence[int]) -> None:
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
def scale_width(parts: WidthParts, scales: Tensor) -> None:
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
