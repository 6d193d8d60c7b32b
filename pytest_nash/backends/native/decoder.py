"""The decoder one token at a time, over a preallocated cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pytest_nash.backends.native.weights import Fused, empty
from pytest_nash.models.attention import Packed
from pytest_nash.models.view import Stack


@dataclass
class _Cache:
    entries: Tensor  # [rows, beams or 1, 2, heads, positions, head width]
    bias: Tensor | None  # [1, heads or 1, steps, steps] on self-attention


class Decoder:
    """The state of one batch. The beams of a row lie side by side, and share its cross-attention keys."""

    def __init__(
        self,
        stack: Stack,
        sublayers: Sequence[Fused],
        logits: Callable[[Tensor], Tensor],
        memories: Sequence[Tensor],
        beams: int,
        steps: int,
    ) -> None:
        self._stack, self._sublayers, self._logits = stack, sublayers, logits
        self.beams, self.steps, self.device = beams, steps, memories[0].device
        self.rows = list(range(len(memories)))  # the unfinished ones, in their present order
        self._done = 0
        memory = Packed.of(memories)
        longest, self._padding = max(memory.lengths), None
        if min(memory.lengths) < longest:
            beyond = torch.arange(longest) >= torch.tensor(memory.lengths).view(-1, 1, 1, 1)
            self._padding = torch.where(beyond, -torch.inf, 0).to(memory.values)
        self._caches = {sub: self._cache(sub, memory) for sub in sublayers if sub.units and sub.kind != "ffn"}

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

    def drop(self, finished: Sequence[bool]) -> list[int]:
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
        return order

    def _cache(self, sub: Fused, memory: Packed) -> _Cache:
        rows, width = len(memory.lengths), sub.sublayer.unit_width
        if sub.kind == "causal":
            entries = empty(memory.values, rows, self.beams, 2, sub.units, self.steps, width)
            return _Cache(entries, sub.sublayer.bias(self.steps))
        entries = empty(memory.values, rows, 1, 2, sub.units, max(memory.lengths), width)
        for entry, row in zip(entries, memory.holding(sub.keys_and_values(memory.values)).rows(), strict=True):
            entry[0, :, :, : len(row)] = row.permute(1, 2, 0, 3)
            entry[0, :, :, len(row) :] = 0
        return _Cache(entries, None)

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
        entries = cache.entries.flatten(0, 1).index_copy_(3, position, entered.narrow(1, 1, 2))
        keys, values = entries.narrow(3, 0, span).unbind(1)
        assert cache.bias is not None
        bias = cache.bias.narrow(3, 0, span).index_select(2, position)
        mixed = scaled_dot_product_attention(entered.select(1, 0), keys, values, bias, scale=sub.sublayer.scale)
        return mixed.reshape(entered.shape[0], -1)


class GraphedDecoder(Decoder):
    """Every step has the same shapes and addresses, so on a GPU one CUDA graph replays them all.

    It attends over the whole cache, with the future masked, and finished rows stay in the batch unseen.
    """

    _replay: Callable[[], Tensor] | None = None

    def step(self, tokens: Tensor) -> Tensor:
        if self._replay is None:
            self._tokens, self._position = tokens.clone(), tokens.new_zeros(1)
            self._places = torch.arange(len(tokens), device=self.device)
            self._replay = _captured(lambda: self._forward(self._tokens, self._position, self.steps), self.device)
        self._tokens[self._places] = tokens
        self._position.fill_(self._done)
        self._done += 1
        return self._replay()[self._places]

    def follow(self, beams: Tensor) -> None:
        every = torch.arange(len(self._tokens), device=self.device)
        every[self._places] = self._places[beams]
        super().follow(every)

    def drop(self, finished: Sequence[bool]) -> list[int]:
        order = [place for place, ended in enumerate(finished) if not ended]
        self._places = self._places.view(-1, self.beams)[order].flatten()
        self.rows = [self.rows[place] for place in order]
        return order

    def _cache(self, sub: Fused, memory: Packed) -> _Cache:
        cache = super()._cache(sub, memory)
        if sub.kind == "causal":
            cache.entries.zero_()  # a masked NaN would still spread
        return cache


def _captured(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    if device.type != "cuda":
        return work
    # The deterministic `index_copy_` may wait for the host, which a capture forbids. With one index, both agree.
    deterministic = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(0)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    try:
        side.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(side):
            work()  # libraries set themselves up on first use, which cannot be captured
            graph.capture_begin()
            result = work()
            graph.capture_end()
        torch.cuda.current_stream(device).wait_stream(side)
    finally:
        torch.set_deterministic_debug_mode(deterministic)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
