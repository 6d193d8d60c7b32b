"""A faster and less exact decoder, which writes training targets on a CPU.

On a CPU, reading the cross-attention cache takes much of a step, so this decoder halves that cache's size.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pytest_nash.backends.native.decoder import Capacity, Decoder
from pytest_nash.backends.native.weights import FusedSublayer
from pytest_nash.models.attention import Packed
from pytest_nash.models.view import Stack


class RoughDecoder(Decoder):
    """A decoder for greedy search only, which keeps the cross-attention cache in float16.

    It reads that cache with `embedding_bag`, torch's fastest weighted sum.
    """

    def __init__(
        self, stack: Stack, sublayers: Sequence[FusedSublayer], logits: Callable[[Tensor], Tensor], capacity: Capacity
    ) -> None:
        super().__init__(stack, sublayers, logits, capacity)
        # Keys are [rows, heads, head width, length], and values are [rows, heads, length, head width].
        self._cross_caches: dict[FusedSublayer, tuple[Tensor, Tensor]] = {}
        self._caches = {fused: cache for fused, cache in self._caches.items() if fused.kind == "causal"}

    def _begin_batch(self, memories: Sequence[Tensor], length: int) -> None:
        self.rows = list(range(len(memories)))
        self._steps_done = 0
        memory = Packed.of(memories)
        for fused in self._sublayers:
            if fused.kind != "cross" or not fused.units:
                continue
            keys = torch.zeros(len(memories), fused.units, fused.sublayer.unit_width, length, dtype=torch.float16)
            values = keys.new_zeros(keys.mT.shape)
            projected = memory.holding(fused.keys_and_values(memory.values).half())
            for place, row in enumerate(projected.rows()):  # each [row length, key or value, heads, head width]
                keys[place, ..., : len(row)] = row[:, 0].permute(1, 2, 0)
                values[place, :, : len(row)] = row[:, 1].transpose(0, 1)
            self._cross_caches[fused] = (keys, values)

    def _attend_to_input(self, fused: FusedSublayer, projected: Tensor) -> Tensor:
        keys, values = self._cross_caches[fused]
        rows = torch.tensor(self.rows)
        queries = projected[:, 0] * fused.sublayer.scale  # [rows, heads, head width]
        scores = _weighted_sums(queries, keys, rows)  # [rows, heads, length]
        if self._padding is not None:
            scores = scores + self._padding[:, 0]
        return _weighted_sums(scores.softmax(-1), values, rows).flatten(1)


def _weighted_sums(weights: Tensor, tables: Tensor, rows: Tensor) -> Tensor:
    """Multiply each head's vector of weights by its table, as `weights[:, :, None] @ tables[rows]` would.

    `weights` is [rows, heads, n], `tables` is [all rows, heads, n, m], and the result is [rows, heads, m].
    """
    heads, count = tables.shape[1:3]
    first_lines = rows[:, None] * heads * count  # where each row starts in the flattened tables
    # `embedding_bag` sums lines of one flat table, so list the n lines that belong to each head of each row.
    lines = (first_lines + torch.arange(heads * count)).view(-1, count)  # [rows * heads, n]
    sums = embedding_bag(lines, tables.flatten(0, 2), mode="sum", per_sample_weights=weights.flatten(0, 1).half())
    return sums.float().view(len(rows), heads, -1)
