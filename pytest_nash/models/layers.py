"""A family-neutral view of a model's weights, and a plain forward pass over it.

The view holds the model's own modules, so a change made through it is a change to the model. Rows are
packed end to end, [tokens, width], which needs neither padding nor attention masks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Packed:
    values: Tensor  # [tokens, width]
    lengths: list[int]

    @classmethod
    def of(cls, rows: Sequence[Tensor]) -> "Packed":
        return cls(torch.cat(list(rows)), [len(row) for row in rows])

    def holding(self, values: Tensor) -> "Packed":
        return Packed(values, self.lengths)

    def rows(self) -> tuple[Tensor, ...]:
        return self.values.split_with_sizes(self.lengths)


@dataclass(frozen=True, eq=False)
class Sublayer:
    """Attention or an FFN, with its residual connection. A unit is a head or a neuron."""

    kind: Literal["self", "causal", "cross", "ffn"]
    inputs: tuple[nn.Linear, ...]  # query, key, value; or the FFN's first matrix and its gate
    output: nn.Linear
    norm: nn.Module
    pre_norm: bool
    unit_width: int = 1
    scale: float = 1.0
    activation: Callable[[Tensor], Tensor] = torch.relu
    position_bias: Callable[[int, int], Tensor] | None = None  # -> [1, heads, queries, keys]

    @property
    def units(self) -> int:
        return self.output.in_features // self.unit_width

    def features(self, stream: Packed, memory: Packed | None = None) -> Tensor:
        """What the output projection reads: [tokens, units * unit_width]."""
        x: Tensor = self.norm(stream.values) if self.pre_norm else stream.values
        if not self.units:
            return x[:, :0]
        if self.kind == "ffn":
            first, *gate = self.inputs
            hidden = self.activation(first(x))
            return hidden * gate[0](x) if gate else hidden
        queries = stream.holding(x)
        return self._attend(queries, memory if self.kind == "cross" and memory else queries)

    def add(self, stream: Packed, features: Tensor) -> Tensor:
        """The residual sum, before any post-norm."""
        total: Tensor = stream.values + self.output(features)
        return total

    def settle(self, total: Tensor) -> Tensor:
        return total if self.pre_norm else self.norm(total)

    def _attend(self, queries: Packed, source: Packed) -> Tensor:
        def by_row(linear: nn.Linear, packed: Packed) -> tuple[Tensor, ...]:  # each [heads, length, unit_width]
            heads: Tensor = linear(packed.values).unflatten(1, (self.units, self.unit_width)).transpose(0, 1)
            return heads.split_with_sizes(packed.lengths, dim=1)

        query, key, value = self.inputs
        longest = max(queries.lengths)
        bias = self.position_bias(longest, longest)[0].contiguous() if self.position_bias else None
        if self.kind == "causal":
            future = queries.values.new_full((1, longest, longest), -torch.inf).triu(1)
            bias = future if bias is None else bias + future
        rows = []
        for q, k, v in zip(by_row(query, queries), by_row(key, source), by_row(value, source), strict=True):
            scores = (q * self.scale) @ k.transpose(1, 2)
            if bias is not None:
                scores = scores + bias[:, : q.shape[1], : k.shape[1]]
            rows.append((scores.softmax(-1) @ v).transpose(0, 1).flatten(1))
        return torch.cat(rows)


@dataclass(frozen=True)
class Stack:
    embed: Callable[[Sequence[Tensor]], Packed]
    layers: list[tuple[Sublayer, ...]]
    final_norm: nn.Module

    @property
    def sublayers(self) -> list[Sublayer]:
        return [sublayer for layer in self.layers for sublayer in layer]

    def run(
        self, tokens: Sequence[Tensor], memory: Packed | None = None, masks: Mapping[Sublayer, Tensor] | None = None
    ) -> Packed:
        """The stack's output for rows of token ids. A mask is [rows, units], and scales each unit's output."""
        stream = self.embed(tokens)
        for sublayer in self.sublayers:
            features = sublayer.features(stream, memory)
            if masks is not None:
                rows = zip(stream.holding(features).rows(), masks[sublayer], strict=True)
                features = torch.cat([(row.unflatten(1, (len(m), -1)) * m[:, None]).flatten(1) for row, m in rows])
            stream = stream.holding(sublayer.settle(sublayer.add(stream, features)))
        return stream.holding(self.final_norm(stream.values))
