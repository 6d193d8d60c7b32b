"""The decoder for training targets on a CPU, where reading the cross-attention cache is much of a step."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pytest_nash.backends.native.decoder import Decoder
from pytest_nash.backends.native.weights import Fused
from pytest_nash.models.attention import Packed


class RoughDecoder(Decoder):
    """Greedy only. It keeps that cache in float16, and reads it by `embedding_bag`, torch's fastest weighted sum."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._crossing: dict[Fused, tuple[Tensor, Tensor]] = {}  # [rows, heads, width, length], and its transpose
        self._caches = {sub: cache for sub, cache in self._caches.items() if sub.kind == "causal"}

    def _read(self, memories: Sequence[Tensor], length: int) -> None:
        self.rows, self._done, memory = list(range(len(memories))), 0, Packed.of(memories)
        for sub in (sub for sub in self._sublayers if sub.kind == "cross" and sub.units):
            keys = torch.zeros(len(memories), sub.units, sub.sublayer.unit_width, length, dtype=torch.float16)
            values = keys.new_zeros(keys.mT.shape)
            for place, row in enumerate(memory.holding(sub.keys_and_values(memory.values).half()).rows()):
                keys[place, ..., : len(row)] = row[:, 0].permute(1, 2, 0)
                values[place, :, : len(row)] = row[:, 1].transpose(0, 1)
            self._crossing[sub] = keys, values

    def _attend_to_input(self, sub: Fused, entered: Tensor) -> Tensor:
        (keys, values), rows = self._crossing[sub], torch.tensor(self.rows)
        scores = _weighted_sums(entered[:, 0] * sub.sublayer.scale, keys, rows)
        shares = (scores if self._padding is None else scores + self._padding[:, 0]).softmax(-1)
        return _weighted_sums(shares, values, rows).flatten(1)


def _weighted_sums(weights: Tensor, tables: Tensor, rows: Tensor) -> Tensor:
    """`weights[:, :, None] @ tables[rows]`, from [rows, heads, n] and [all rows, heads, n, m]."""
    heads, count = tables.shape[1:3]
    lines = (rows[:, None] * heads * count + torch.arange(heads * count)).view(-1, count)
    sums = embedding_bag(lines, tables.flatten(0, 2), mode="sum", per_sample_weights=weights.flatten(0, 1).half())
    return sums.float().view(len(rows), heads, -1)
