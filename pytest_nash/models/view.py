"""A family-neutral view of a model's weights, and a plain forward pass over it.

The view holds the model's own modules, so a change made through the view is a change to the model. Rows are
packed end to end, [tokens, width], which needs neither padding nor attention masks.

Words used here and in `pruning/`: the *stream* is the hidden states that pass from one sublayer to the next, the
*memory* is the encoder's output, and a sublayer's *features* are the input of its output projection. A *unit* is a head
or a neuron, and a *slot* is a sublayer's index in its layer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import speech
from pytest_nash.models.attention import Packed, attention

SublayerKind = Literal["self", "causal", "cross", "ffn"]


@dataclass(frozen=True, eq=False)
class Sublayer:
    """Attention or an FFN, with its residual connection. A unit is a head or a neuron."""

    kind: SublayerKind
    inputs: tuple[nn.Linear, ...]  # query, key, value; or the FFN's first matrix and its gate
    output: nn.Linear
    norm: nn.Module
    pre_norm: bool  # whether the norm is on the input, or else on the residual sum
    unit_width: int = 1  # features per unit
    scale: float = 1.0  # multiplies the attention scores
    activation: Callable[[Tensor], Tensor] = torch.relu
    position_bias: Callable[[int, int], Tensor] | None = None  # (queries, keys) -> [1, heads, queries, keys]
    position_table: Tensor | None = None  # [buckets, heads], in which the position bias is looked up

    @property
    def units(self) -> int:
        """The number of heads or neurons."""
        return self.output.in_features // self.unit_width

    def features(self, stream: Packed, memory: Packed | None = None) -> Tensor:
        """Return the output projection's input, [tokens, units * unit_width]. `memory` is the encoder's output."""
        normed = stream.holding(self.norm(stream.values)) if self.pre_norm else stream
        return self.features_of(normed, memory)

    def features_of(self, normed: Packed, memory: Packed | None) -> Tensor:
        """Return the output projection's input, from a stream that has already passed any pre-norm."""
        x = normed.values
        if not self.units:
            return x[:, :0]  # [tokens, 0]
        if self.kind == "ffn":
            first, *gate = self.inputs  # `gate` is empty unless the FFN is gated
            hidden = self.activation(first(x))
            return hidden * gate[0](x) if gate else hidden
        source = memory if self.kind == "cross" and memory else normed
        to_queries, to_keys, to_values = self.inputs
        queries = self._project(to_queries, normed)
        keys = self._project(to_keys, source)
        values = self._project(to_values, source)
        return self.attend(queries, keys, values)

    def attend(self, queries: Packed, keys: Packed, values: Packed) -> Tensor:
        """Run attention with this sublayer's bias and scale."""
        bias = self.bias(max(queries.lengths))
        return attention(queries, keys, values, bias, self.scale)

    def add(self, stream: Packed, features: Tensor) -> Tensor:
        """Return the residual sum: the stream plus the projected features, before any post-norm."""
        total: Tensor = stream.values + self.output(features)
        return total

    def settle(self, total: Tensor) -> Tensor:
        """Apply the post-norm to a residual sum. A pre-norm sublayer returns the sum unchanged."""
        return total if self.pre_norm else self.norm(total)

    def bias(self, length: int) -> Tensor | None:
        """Return the position bias plus any causal mask, [1, heads or 1, length, length], or None if it has neither."""
        bias = self.position_bias(length, length).contiguous() if self.position_bias else None
        if self.kind != "causal":
            return bias
        future_mask = self.output.weight.new_full((1, 1, length, length), -torch.inf).triu(1)
        return future_mask if bias is None else bias + future_mask

    def _project(self, linear: nn.Linear, rows: Packed) -> Packed:
        """Apply a query, key or value matrix, and split the result into [tokens, heads, head width]."""
        by_head = linear(rows.values).unflatten(1, (self.units, self.unit_width))
        return rows.holding(by_head)


def fused_bias(linears: Sequence[Any]) -> Tensor | None:
    """Return the linear layers' biases joined into one vector, or None if none of them has a bias.

    Zeros stand in for a missing bias: Whisper's keys have none, though its queries and values do.
    """
    if all(linear.bias is None for linear in linears):
        return None
    biases = []
    for linear in linears:
        if linear.bias is None:
            biases.append(linear.weight.new_zeros(len(linear.weight)))
        else:
            biases.append(linear.bias)
    return torch.cat(biases)


@dataclass(frozen=True)
class Head:
    """The output projection: `linear(hidden * scale) + bias`."""

    linear: nn.Linear
    scale: float = 1.0
    bias: Tensor | None = None

    def __call__(self, hidden: Tensor, tokens: Tensor | None = None) -> Tensor:
        """Return the logits of the given tokens, or of the whole vocabulary if no tokens are given."""
        if tokens is not None:
            bias = None if self.bias is None else self.bias[tokens]
            return nn.functional.linear(hidden * self.scale, self.linear.weight[tokens], bias)
        scores: Tensor = self.linear(hidden * self.scale)
        return scores if self.bias is None else scores + self.bias


@dataclass(frozen=True)
class StackWidths:
    """A stack's number of layers, and the most heads and neurons that any of its sublayers needs."""

    layers: int
    heads: int
    neurons: int


@dataclass(frozen=True)
class Stack:
    """An encoder or a decoder: its embeddings, its layers, and the norms before and after them."""

    embedding: Any  # None in a stack that reads audio
    position_embedding: Any | None
    first_norm: nn.Module
    layers: list[tuple[Sublayer, ...]]
    final_norm: nn.Module
    activation_name: str  # the FFNs' activation, as transformers spells it
    first_position: int = 0  # the position embedding's row for a text's first token
    embedding_scale: float = 1  # besides any scale that the embedding applies itself
    convolutions: tuple[nn.Module, ...] = ()  # these read audio, in place of an embedding

    @property
    def position_rows(self) -> Tensor | None:
        """The vectors that are added to the embeddings, [positions, width], or None if positions are not added."""
        table = self.position_embedding
        if table is None:
            return None
        rows: Tensor = table.weight if isinstance(table, nn.Embedding) else table.weights
        return rows[self.first_position :]

    def tables(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Return the sum of the token and position embeddings before any norm: [tokens, width]."""
        embedded: Tensor = self.embedding(tokens)
        if self.embedding_scale != 1:
            embedded = embedded * self.embedding_scale
        position_rows = self.position_rows
        if position_rows is None:
            return embedded
        return embedded + position_rows.index_select(0, positions)

    @property
    def sublayers(self) -> list[Sublayer]:
        """The sublayers of all layers, in the order in which they run."""
        return [sublayer for layer in self.layers for sublayer in layer]

    def lookup(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Return the first layer's input for tokens at the given positions: [tokens, width]."""
        embedded: Tensor = self.first_norm(self.tables(tokens, positions))
        return embedded

    def embed(self, tokens: Sequence[Tensor], normalised: bool = True) -> Packed:
        """Return the first layer's input for rows of token ids, or for clips if the stack reads audio.

        If `normalised` is false, the first norm is left out.
        """
        if self.convolutions and self.position_rows is not None:
            frames = speech.front_end(self.convolutions, tokens) + self.position_rows  # [clips, frames, width]
            return Packed.of(frames.unbind())
        packed = Packed.of(tokens)
        positions = torch.cat([torch.arange(length) for length in packed.lengths])
        positions = upload(positions, packed.values.device)
        if normalised:
            return packed.holding(self.lookup(packed.values, positions))
        return packed.holding(self.tables(packed.values, positions))

    def streams(self, tokens: Sequence[Tensor], memory: Packed | None = None) -> list[Packed]:
        """Return each layer's output for rows of token ids."""
        stream = self.embed(tokens)
        outputs = []
        for layer in self.layers:
            for sublayer in layer:
                stream = _run_sublayer(sublayer, stream, memory)
            outputs.append(stream)
        return outputs

    def run(self, tokens: Sequence[Tensor], memory: Packed | None = None) -> Packed:
        """Return the stack's output for rows of token ids."""
        stream = self.streams(tokens, memory)[-1]
        return stream.holding(self.final_norm(stream.values))


def _run_sublayer(sublayer: Sublayer, stream: Packed, memory: Packed | None) -> Packed:
    total = sublayer.add(stream, sublayer.features(stream, memory))
    return stream.holding(sublayer.settle(total))
