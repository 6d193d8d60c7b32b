"""The parts of surgery that T5 and BART share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.models.layers import Sublayer


def select(weight: Tensor, dim: int, indices: Sequence[int]) -> nn.Parameter:
    index = torch.tensor(indices, dtype=torch.long, device=weight.device)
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
