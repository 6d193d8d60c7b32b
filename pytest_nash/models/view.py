"""A family-neutral view of a model's weights, and a plain forward pass over it.

The view holds the model's own modules, so a change made through it is a change to the model. Rows are
packed end to end, [tokens, width], which needs neither padding nor attention masks.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import speech
from pytest_nash.models.attention import Packed, attention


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
    position_table: Tensor | None = None  # [buckets, heads], which that bias is looked up in

    @property
    def units(self) -> int:
        return self.output.in_features // self.unit_width

    def features(self, stream: Packed, memory: Packed | None = None) -> Tensor:
        """What the output projection reads: [tokens, units * unit_width]."""
        return self.features_of(stream.holding(self.norm(stream.values)) if self.pre_norm else stream, memory)

    def features_of(self, normed: Packed, memory: Packed | None) -> Tensor:
        """The same, from an input that has had any norm."""
        x = normed.values
        if not self.units:
            return x[:, :0]
        if self.kind == "ffn":
            first, *gate = self.inputs
            hidden = self.activation(first(x))
            return hidden * gate[0](x) if gate else hidden
        source = memory if self.kind == "cross" and memory else normed
        projected = (
            rows.holding(linear(rows.values).unflatten(1, (self.units, self.unit_width)))
            for linear, rows in zip(self.inputs, (normed, source, source), strict=True)
        )
        return self.attend(*projected)

    def attend(self, queries: Packed, keys: Packed, values: Packed) -> Tensor:
        return attention(queries, keys, values, self.bias(max(queries.lengths)), self.scale)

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


def fused_bias(linears: Sequence[Any]) -> Tensor | None:
    """Of linear layers side by side. Whisper's keys have none, though its queries and values do."""
    if all(linear.bias is None for linear in linears):
        return None
    return torch.cat([each.weight.new_zeros(len(each.weight)) if each.bias is None else each.bias for each in linears])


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
class StackWidths:
    """The most that any sublayer of a stack needs."""

    layers: int
    heads: int
    neurons: int


@dataclass(frozen=True)
class Stack:
    embedding: Any  # None in a stack that reads audio
    position_embedding: Any | None
    first_norm: nn.Module
    layers: list[tuple[Sublayer, ...]]
    final_norm: nn.Module
    activation_name: str  # of the FFNs, as transformers spells it
    first_position: int = 0  # its row in the position embedding
    embedding_scale: float = 1  # besides any that the embedding applies itself
    convolutions: tuple[nn.Module, ...] = ()  # that read audio

    @property
    def position_rows(self) -> Tensor | None:
        """[positions, width], if positions are added to the embeddings."""
        if (table := self.position_embedding) is None:
            return None
        rows: Tensor = table.weight if isinstance(table, nn.Embedding) else table.weights
        return rows[self.first_position :]

    def tables(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """[tokens, width], before any norm."""
        embedded: Tensor = self.embedding(tokens)
        if self.embedding_scale != 1:
            embedded = embedded * self.embedding_scale
        return embedded if (rows := self.position_rows) is None else embedded + rows.index_select(0, positions)

    @property
    def sublayers(self) -> list[Sublayer]:
        return [sublayer for layer in self.layers for sublayer in layer]

    def lookup(self, tokens: Tensor, positions: Tensor) -> Tensor:
        embedded: Tensor = self.first_norm(self.tables(tokens, positions))
        return embedded

    def embed(self, tokens: Sequence[Tensor], normalised: bool = True) -> Packed:
        if self.convolutions and (rows := self.position_rows) is not None:
            return Packed.of((speech.front_end(self.convolutions, tokens) + rows).unbind())
        packed = Packed.of(tokens)
        positions = upload(torch.cat([torch.arange(length) for length in packed.lengths]), packed.values.device)
        return packed.holding((self.lookup if normalised else self.tables)(packed.values, positions))

    def streams(self, tokens: Sequence[Tensor], memory: Packed | None = None) -> list[Packed]:
        """Each layer's output, for rows of token ids."""
        stream, found = self.embed(tokens), []
        for layer in self.layers:
            for sublayer in layer:
                stream = stream.holding(sublayer.settle(sublayer.add(stream, sublayer.features(stream, memory))))
            found.append(stream)
        return found

    def run(self, tokens: Sequence[Tensor], memory: Packed | None = None) -> Packed:
        """The stack's output for rows of token ids."""
        stream = self.streams(tokens, memory)[-1]
        return stream.holding(self.final_norm(stream.values))
