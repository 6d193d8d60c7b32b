"""The decoder one token at a time, over a preallocated cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from pytest_nash.backends.native.weights import Fused, empty
from pytest_nash.hardware.transfer import upload
from pytest_nash.models.attention import Packed
from pytest_nash.models.view import Stack


class Capacity(NamedTuple):
    rows: int
    beams: int
    steps: int
    input_length: int


@dataclass
class _Cache:
    entries: Tensor  # [rows, beams or 1, 2, heads, positions, head width]
    bias: Tensor | None  # [1, heads or 1, steps, steps] on self-attention


class Decoder:
    """The state of one batch. The beams of a row lie side by side, and share its cross-attention keys."""

    steps_per_read = 1  # that a search takes before the host looks at its tokens

    def __init__(
        self, stack: Stack, sublayers: Sequence[Fused], logits: Callable[[Tensor], Tensor], capacity: Capacity
    ) -> None:
        self._stack, self._sublayers, self._logits, self.capacity = stack, sublayers, logits, capacity
        self._like: Tensor = stack.embedding.weight  # in its precision and device
        self.beams, self.steps, self.device = capacity.beams, capacity.steps, self._like.device
        self.rows: list[int] = []  # those in the batch, in their present order
        self._done = 0
        self._padding: Tensor | None = None  # a bias on cross-attention, [rows, 1, 1, input length]
        self._caches = {sub: self._cache(sub) for sub in sublayers if sub.units and sub.kind != "ffn"}

    def start(self, memories: Sequence[Tensor]) -> None:
        """With the encoder's outputs, one for each row."""
        if min(map(len, memories)) < (length := self.capacity.input_length):
            self._padding = self._padding_bias(memories, length)
        self._read(memories, length)

    def step(self, tokens: Tensor) -> Tensor:
        """The next token's logits, [rows * beams, vocabulary]."""
        position = torch.full((1,), self._done, device=self.device)
        self._done += 1
        return self._forward(tokens, position, self._done)

    def follow(self, beams: Tensor) -> None:
        """Let each beam go on from another of its row, numbered over the whole batch."""
        for sub, cache in self._caches.items():
            if sub.kind == "causal":
                written = cache.entries.flatten(0, 1)[:, :, :, : self._done]
                written.copy_(written.index_select(0, beams))

    def drop(self, finished: Sequence[bool]) -> Tensor | slice:
        """Fill the finished rows' places with the last rows, and return where each remaining row was."""
        count = finished.count(False)
        last = (place for place in range(count, len(finished)) if not finished[place])
        order = [next(last) if finished[place] else place for place in range(count)]

        def compact(tensor: Tensor, used: int | None = None) -> Tensor:
            for place, source in enumerate(order):
                if place != source:
                    tensor[place, ..., :used, :] = tensor[source, ..., :used, :]
            return tensor[:count]

        for sub, cache in self._caches.items():
            cache.entries = compact(cache.entries, self._done if sub.kind == "causal" else None)
        self._padding = None if self._padding is None else compact(self._padding)
        self.rows = [self.rows[place] for place in order]
        return upload(order, self.device)

    def _cache(self, sub: Fused) -> _Cache:
        (rows, beams, steps, length), width = self.capacity, sub.sublayer.unit_width
        if sub.kind == "causal":
            return _Cache(empty(self._like, rows, beams, 2, sub.units, steps, width), sub.sublayer.bias(steps))
        return _Cache(empty(self._like, rows, 1, 2, sub.units, length, width), None)

    def _padding_bias(self, memories: Sequence[Tensor], length: int) -> Tensor:
        beyond = torch.arange(length) >= torch.tensor(list(map(len, memories))).view(-1, 1, 1, 1)
        return upload(torch.where(beyond, -torch.inf, 0), self.device, self._like.dtype)

    def _read(self, memories: Sequence[Tensor], length: int) -> None:
        """Fill the cross-attention caches. A CPU skips the padding, and a GPU the copy for each row."""
        self.rows, self._done = list(range(len(memories))), 0
        crossing = [(sub, cache.entries[:, 0]) for sub, cache in self._caches.items() if sub.kind == "cross"]
        if self.device.type == "cpu":
            memory = Packed.of(memories)
            for sub, entries in crossing:
                for entry, row in zip(entries, memory.holding(sub.keys_and_values(memory.values)).rows(), strict=True):
                    entry[:, :, : len(row)] = row.permute(1, 2, 0, 3)
                    entry[:, :, len(row) :] = 0
            return
        padded = pad_sequence(list(memories), batch_first=True)
        padded = pad(padded, (0, 0, 0, length - padded.shape[1])).flatten(0, 1)
        for sub, entries in crossing:
            entries.copy_(sub.keys_and_values(padded).unflatten(0, (-1, length)).permute(0, 2, 3, 1, 4))

    def _forward(self, tokens: Tensor, position: Tensor, span: int) -> Tensor:
        stream = self._stack.lookup(tokens, position)
        for sub in self._sublayers:
            if not sub.units:
                features = None
            elif sub.kind == "ffn":
                features = sub.activate(sub.enter(stream))
            elif sub.kind == "cross":
                features = self._attend_to_input(sub, sub.enter(stream))
            else:
                features = self._attend_to_output(sub, sub.enter(stream), position, span)
            stream = sub.leave(stream, features)
        return self._logits(self._stack.final_norm(stream))

    def _attend_to_input(self, sub: Fused, entered: Tensor) -> Tensor:
        keys, values = self._caches[sub].entries.select(1, 0).unbind(1)
        queries = entered.view(-1, self.beams, *entered.shape[2:]).transpose(1, 2)
        mixed = scaled_dot_product_attention(queries, keys, values, self._padding, scale=sub.sublayer.scale)
        return mixed.transpose(1, 2).reshape(entered.shape[0], -1)

    def _attend_to_output(self, sub: Fused, entered: Tensor, position: Tensor, span: int) -> Tensor:
        cache, entered = self._caches[sub], entered.unsqueeze(3)
        self._write(entries := cache.entries.flatten(0, 1), position, entered.narrow(1, 1, 2))
        keys, values = entries.narrow(3, 0, span).unbind(1)
        assert cache.bias is not None
        bias = cache.bias.narrow(3, 0, span).index_select(2, position)
        mixed = scaled_dot_product_attention(entered.select(1, 0), keys, values, bias, scale=sub.sublayer.scale)
        return mixed.reshape(entered.shape[0], -1)

    def _write(self, entries: Tensor, position: Tensor, new: Tensor) -> None:
        entries.narrow(3, self._done - 1, 1).copy_(new)
