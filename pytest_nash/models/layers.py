"""A family-neutral view of a model's weights, and a plain forward pass over it.

The view holds the model's own modules, so a change made through it is a change to the model. Rows are
packed end to end, [tokens, width], which needs neither padding nor attention masks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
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
        own = stream.holding(x)
        source = memory if self.kind == "cross" and memory else own
        projected = (
            rows.holding(linear(rows.values).unflatten(1, (self.units, self.unit_width)))
            for linear, rows in zip(self.inputs, (own, source, source), strict=True)
        )
        return attend(self, *projected)

    def add(self, stream: Packed, features: Tensor) -> Tensor:
        """The residual sum, before any post-norm."""
        total: Tensor = stream.values + self.output(features)
        return total

    def settle(self, total: Tensor) -> Tensor:
        return total if self.pre_norm else self.norm(total)

    def bias(self, length: int) -> Tensor | None:
        """What is added to the attention scores, [1, heads or 1, length, length]."""
        bias = self.position_bias(length, length).contiguous() if self.position_bias else None
        if self.kind != "causal":
            return bias
        future = self.output.weight.new_full((1, 1, length, length), -torch.inf).triu(1)
        return future if bias is None else bias + future


def attend(sublayer: Sublayer, queries: Packed, keys: Packed, values: Packed) -> Tensor:
    """From three of [tokens, heads, head width]. With more rows of queries than of keys, the keys repeat."""
    if torch.is_autocast_enabled("cpu"):  # where short rows attend faster in float32
        with torch.autocast("cpu", enabled=False):
            return attend(sublayer, *(rows.holding(rows.values.float()) for rows in (queries, keys, values)))

    def by_row(packed: Packed) -> tuple[Tensor, ...]:  # each [1, heads, length, head width]
        return packed.values.transpose(0, 1)[None].split_with_sizes(packed.lengths, dim=2)

    bias, rows = sublayer.bias(max(queries.lengths)), []
    for q, k, v in zip(by_row(queries), cycle(by_row(keys)), cycle(by_row(values))):
        mask = None if bias is None else bias[..., : q.shape[2], : k.shape[2]]
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=sublayer.scale)
        rows.append(mixed[0].transpose(0, 1).flatten(1))
    return torch.cat(rows)


@dataclass(frozen=True)
class Head:
    """The output projection: `linear(hidden * scale) + bias`."""

    linear: nn.Linear
    scale: float = 1.0
    bias: Tensor | None = None

    def __call__(self, hidden: Tensor, tokens: Tensor | None = None) -> Tensor:
        """The scores of the given tokens, or of all."""
        if tokens is not None:
            bias = None if self.bias is None else self.bias[tokens]
            return nn.functional.linear(hidden * self.scale, self.linear.weight[tokens], bias)
        scores: Tensor = self.linear(hidden * self.scale)
        return scores if self.bias is None else scores + self.bias


@dataclass(frozen=True)
class Stack:
    lookup: Callable[[Tensor, Tensor], Tensor]  # (tokens, their positions) -> [tokens, width]
    layers: list[tuple[Sublayer, ...]]
    final_norm: nn.Module

    @property
    def sublayers(self) -> list[Sublayer]:
        return [sublayer for layer in self.layers for sublayer in layer]

    def embed(self, tokens: Sequence[Tensor]) -> Packed:
        packed = Packed.of(tokens)
        positions = torch.cat([torch.arange(length) for length in packed.lengths]).to(packed.values.device)
        return packed.holding(self.lookup(packed.values, positions))

    def run(self, tokens: Sequence[Tensor], memory: Packed | None = None) -> Packed:
        """The stack's output for rows of token ids."""
        stream = self.embed(tokens)
        for sublayer in self.sublayers:
            stream = stream.holding(sublayer.settle(sublayer.add(stream, sublayer.features(stream, memory))))
        return stream.holding(self.final_norm(stream.values))
