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
    """Return a frozen copy of a weight that keeps only the given indices along one dimension."""
    index = upload(indices, weight.device, torch.long)
    return nn.Parameter(weight.detach().index_select(dim, index), requires_grad=False)


def narrow(sublayer: Sublayer, kept: Sequence[int]) -> None:
    """Shrink a sublayer's matrices to the kept heads or neurons, in place."""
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
    """A stand-in for an attention module that kept no head. Its output is the output bias, or zeros if there is none.

    `results` is the length of the tuple that the replaced module returns.
    """

    def __init__(self, attention: Any, sublayer: Sublayer, results: int) -> None:
        super().__init__()
        for name, child in attention.named_children():
            self.add_module(name, child)
            if child is sublayer.output:
                self.output_name = name
        self.cache_slot = attention.layer_idx if sublayer.kind == "causal" else None
        self.results = results

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor | None, ...]:
        cache = kwargs.get("cache", kwargs.get("past_key_values"))  # the name depends on the release of transformers
        if cache is not None and self.cache_slot is not None:
            # The decoder reads its position from the length of the self-attention cache, so the cache must still grow.
            filler = hidden_states[:, None, :, :1]  # [rows, 1, tokens, 1]
            self_attention_cache = getattr(cache, "self_attention_cache", cache)
            self_attention_cache.update(filler, filler, self.cache_slot)
        bias = self.get_submodule(self.output_name).bias
        output = torch.zeros_like(hidden_states)
        if isinstance(bias, Tensor):
            output = output + bias
        other_results = [None] * (self.results - 1)
        return (output, *other_results)


class WidthParts(NamedTuple):
    """The parts of a model whose sizes depend on its number of hidden dimensions, its width."""

    stacks: Sequence[Stack]
    tables: Sequence[nn.Module]  # embeddings and the output projection, each [entries, width]

    @property
    def _sublayers(self) -> list[Sublayer]:
        return [sublayer for stack in self.stacks for sublayer in stack.sublayers]

    @property
    def norms(self) -> list[nn.Module]:
        """The norms at the ends of each stack, and then those of the sublayers."""
        norms = []
        for stack in self.stacks:
            norms += [stack.first_norm, stack.final_norm]
        return norms + [sublayer.norm for sublayer in self._sublayers]

    @property
    def writers(self) -> list[nn.Module]:
        """The modules that write hidden states. Their parameters have the width as their first dimension."""
        outputs = [sublayer.output for sublayer in self._sublayers]
        return [*self.norms, *outputs]

    @property
    def readers(self) -> list[nn.Module]:
        """The linear layers that read hidden states. Their weights have the width as their second dimension."""
        return [linear for sublayer in self._sublayers for linear in sublayer.inputs]


def narrow_width(parts: WidthParts, kept: Sequence[int]) -> None:
    """Shrink every part to the kept hidden dimensions, in place."""
    narrowed: dict[Tensor, nn.Parameter] = {}  # so that tied weights stay tied
    for module, name, dim in _width_parameters(parts):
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


def _width_parameters(parts: WidthParts) -> list[tuple[nn.Module, str, int]]:
    """List the parameters whose size depends on the width, each as (module, name, the dimension that is the width)."""
    parameters = []
    for module in parts.writers:
        for name, _ in module.named_parameters():
            parameters.append((module, name, 0))
    for module in (*parts.readers, *parts.tables):
        parameters.append((module, "weight", 1))
    return parameters


@torch.no_grad()
def scale_width(parts: WidthParts, scales: Tensor) -> None:
    """Scale each hidden dimension wherever it is written, and in the output projection."""
    tables = {weight for module in parts.tables for weight in module.parameters()}  # tied weights are scaled once
    for table in tables:
        table.mul_(scales)
    for module in parts.writers:
        for weight in module.parameters():
            weight.mul_(scales[:, None] if weight.ndim == 2 else scales)


def normalise_over(norm: Any, x: Tensor, present: Tensor) -> Tensor:
    """Return what a norm would give if the dimensions that are not `present` were cut.

    The result's values in those dimensions are meaningless.
    """

    def mean(values: Tensor) -> Tensor:
        return (values * present).sum(-1, keepdim=True) / present.sum().clamp_min(1)

    if isinstance(norm, nn.LayerNorm):
        x = x - mean(x)
        variance = mean(x.square())
        return x * (variance + norm.eps).rsqrt() * norm.weight + norm.bias
    mean_square = mean(x.square())
    scaled: Tensor = x * (mean_square + norm.variance_epsilon).rsqrt() * norm.weight
    return scaled
