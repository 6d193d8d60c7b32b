"""A decoder that runs one token at a time, over a preallocated cache.

A "memory" is the encoder's output for one row. In a cache's shape, the axis of size 2 holds keys and then values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from pytest_nash.backends.native.weights import FusedSublayer, empty
from pytest_nash.hardware.transfer import upload
from pytest_nash.models.attention import Packed
from pytest_nash.models.view import Stack


class Capacity(NamedTuple):
    """The sizes for which a decoder's caches are allocated."""

    rows: int
    beams: int
    steps: int
    input_length: int


@dataclass
class _Cache:
    """The keys and values of one attention sublayer."""

    entries: Tensor  # [rows, beams or 1, 2, heads, positions, head width]
    bias: Tensor | None  # [1, heads or 1, steps, steps] on self-attention


class Decoder:
    """The decoding state of one batch. The beams of a row lie side by side, and share its cross-attention keys."""

    # A search copies its tokens from the device to the host once in this many steps, as each copy waits for the device.
    steps_per_download = 1

    def __init__(
        self, stack: Stack, sublayers: Sequence[FusedSublayer], logits: Callable[[Tensor], Tensor], capacity: Capacity
    ) -> None:
        self._stack = stack
        self._sublayers = sublayers
        self._logits = logits
        self._like: Tensor = stack.embedding.weight  # new tensors take its precision and device
        self.capacity = capacity
        self.beams = capacity.beams
        self.steps = capacity.steps
        self.device = self._like.device
        self.rows: list[int] = []  # the numbers of the rows that are still in the batch, in their present order
        self._steps_done = 0
        self._padding: Tensor | None = None  # a bias on cross-attention, [rows, 1, 1, input length]
        attentions_with_heads = [fused for fused in sublayers if fused.units and fused.kind != "ffn"]
        self._caches = {fused: self._new_cache(fused) for fused in attentions_with_heads}

    def start(self, memories: Sequence[Tensor]) -> None:
        """Start a batch from the encoder's outputs, one for each row."""
        length = self.capacity.input_length
        shortest = min(len(memory) for memory in memories)
        if shortest < length:
            self._padding = self._padding_bias(memories, length)
        self._begin_batch(memories, length)

    def step(self, tokens: Tensor) -> Tensor:
        """Take each beam's latest token, and return the next token's logits: [rows * beams, vocabulary]."""
        position = torch.full((1,), self._steps_done, device=self.device)
        self._steps_done += 1
        return self._forward(tokens, position, self._steps_done)

    def follow(self, beams: Tensor) -> None:
        """Reorder the caches so that beam `i` continues from `beams[i]`. Beams are numbered over the whole batch."""
        for fused, cache in self._caches.items():
            if fused.kind == "causal":
                filled_entries = cache.entries.flatten(0, 1)[:, :, :, : self._steps_done]
                filled_entries.copy_(filled_entries.index_select(0, beams))

    def drop(self, finished: Sequence[bool]) -> Tensor | slice:
        """Drop the finished rows from the batch, and return the place that each remaining row had before.

        The last rows move into the finished rows' places, so that the other rows need not move.
        """
        remaining = finished.count(False)
        gaps = [place for place in range(remaining) if finished[place]]
        rows_to_move = [place for place in range(remaining, len(finished)) if not finished[place]]
        order = list(range(remaining))  # for each new place, the row's old place
        for gap, source in zip(gaps, rows_to_move, strict=True):
            order[gap] = source

        def compact(tensor: Tensor, used_positions: int | None = None) -> Tensor:
            """Move the rows in place, and return a view of those that remain. None copies every position."""
            for place, source in enumerate(order):
                if place != source:
                    tensor[place, ..., :used_positions, :] = tensor[source, ..., :used_positions, :]
            return tensor[:remaining]

        for fused, cache in self._caches.items():
            used_positions = self._steps_done if fused.kind == "causal" else None
            cache.entries = compact(cache.entries, used_positions)
        if self._padding is not None:
            self._padding = compact(self._padding)
        self.rows = [self.rows[place] for place in order]
        return upload(order, self.device)

    def _new_cache(self, fused: FusedSublayer) -> _Cache:
        """Allocate the cache of one attention sublayer."""
        rows, beams, steps, input_length = self.capacity
        head_width = fused.sublayer.unit_width
        if fused.kind == "causal":
            entries = empty(self._like, rows, beams, 2, fused.units, steps, head_width)
            return _Cache(entries, fused.sublayer.bias(steps))
        entries = empty(self._like, rows, 1, 2, fused.units, input_length, head_width)
        return _Cache(entries, None)

    def _padding_bias(self, memories: Sequence[Tensor], length: int) -> Tensor:
        """Return a bias that hides each row's padding from cross-attention: [rows, 1, 1, length]."""
        row_lengths = torch.tensor([len(memory) for memory in memories])
        is_padding = torch.arange(length) >= row_lengths.view(-1, 1, 1, 1)
        bias = torch.where(is_padding, -torch.inf, 0)
        return upload(bias, self.device, self._like.dtype)

    def _begin_batch(self, memories: Sequence[Tensor], length: int) -> None:
        """Reset the rows and the position, and fill the cross-attention caches from the encoder's outputs."""
        self.rows = list(range(len(memories)))
        self._steps_done = 0
        # All beams share one entry, so `[:, 0]` drops the beam axis.
        cross_caches = {fused: cache.entries[:, 0] for fused, cache in self._caches.items() if fused.kind == "cross"}
        if self.device.type == "cpu":
            _fill_row_by_row(cross_caches, memories)
        else:
            _fill_padded(cross_caches, memories, length)

    def _forward(self, tokens: Tensor, position: Tensor, span: int) -> Tensor:
        """Return the logits after one token for each beam. Self-attention reads the cache's first `span` positions."""
        stream = self._stack.lookup(tokens, position)
        for fused in self._sublayers:
            if not fused.units:
                features = None
            elif fused.kind == "ffn":
                features = fused.activate(fused.project_in(stream))
            elif fused.kind == "cross":
                features = self._attend_to_input(fused, fused.project_in(stream))
            else:
                features = self._attend_to_output(fused, fused.project_in(stream), position, span)
            stream = fused.project_out(stream, features)
        return self._logits(self._stack.final_norm(stream))

    def _attend_to_input(self, fused: FusedSublayer, projected: Tensor) -> Tensor:
        """Run cross-attention, in which the beams of a row are that row's queries.

        `projected` holds the queries: [rows * beams, 1, heads, head width].
        """
        # All beams share one entry, so `select` drops the beam axis, leaving [rows, 2, heads, length, head width].
        keys, values = self._caches[fused].entries.select(1, 0).unbind(1)
        # [rows, heads, beams, head width]
        queries = projected.view(-1, self.beams, *projected.shape[2:]).transpose(1, 2)
        head_outputs = scaled_dot_product_attention(queries, keys, values, self._padding, scale=fused.sublayer.scale)
        return head_outputs.transpose(1, 2).reshape(projected.shape[0], -1)

    def _attend_to_output(self, fused: FusedSublayer, projected: Tensor, position: Tensor, span: int) -> Tensor:
        """Add this step's keys and values to the cache, and run self-attention over the cache.

        `projected` is [rows * beams, 3, heads, head width], where the 3 are query, key and value.
        """
        # `narrow(axis, start, length)` and `select(axis, index)` take the same views as indexing, with less overhead.
        cache = self._caches[fused]
        projected = projected.unsqueeze(3)  # [rows * beams, 3, heads, 1, head width]
        entries = cache.entries.flatten(0, 1)  # [rows * beams, 2, heads, steps, head width]
        new_entries = projected.narrow(1, 1, 2)  # the key and the value
        self._write(entries, position, new_entries)
        keys, values = entries.narrow(3, 0, span).unbind(1)  # of the first `span` positions
        assert cache.bias is not None
        bias = cache.bias.narrow(3, 0, span).index_select(2, position)  # from this position to each of those
        queries = projected.select(1, 0)  # [rows * beams, heads, 1, head width]
        head_outputs = scaled_dot_product_attention(queries, keys, values, bias, scale=fused.sublayer.scale)
        return head_outputs.reshape(projected.shape[0], -1)

    def _write(self, entries: Tensor, position: Tensor, new: Tensor) -> None:
        """Store this step's keys and values in a self-attention cache.

        `position` is unused here. It is for `GraphedDecoder`, which must read the position on the device.
        """
        entries.narrow(3, self._steps_done - 1, 1).copy_(new)


def _fill_row_by_row(caches: dict[FusedSublayer, Tensor], memories: Sequence[Tensor]) -> None:
    """Fill the cross-attention caches one row at a time. This suits a CPU, as no padding is projected."""
    memory = Packed.of(memories)
    for fused, entries in caches.items():
        projected = memory.holding(fused.keys_and_values(memory.values))
        for entry, row in zip(entries, projected.rows(), strict=True):
            entry[:, :, : len(row)] = row.permute(1, 2, 0, 3)  # [2, heads, row length, head width]
            entry[:, :, len(row) :] = 0


def _fill_padded(caches: dict[FusedSublayer, Tensor], memories: Sequence[Tensor], length: int) -> None:
    """Fill the cross-attention caches from rows padded to `length`. This suits a GPU, as each cache takes one copy."""
    padded = pad_sequence(list(memories), batch_first=True)
    extra_positions = length - padded.shape[1]
    padded = pad(padded, (0, 0, 0, extra_positions)).flatten(0, 1)  # [rows * length, width]

    def new_entries(fused: FusedSublayer) -> Tensor:  # [rows, 2, heads, length, head width]
        by_row: Tensor = fused.keys_and_values(padded).unflatten(0, (-1, length))
        return by_row.permute(0, 2, 3, 1, 4)

    for fused, entries in caches.items():
        entries.copy_(new_entries(fused))
