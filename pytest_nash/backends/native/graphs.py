"""The decoder's step as a CUDA graph, which a GPU replays in one launch."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from pytest_nash.backends.native.decoder import Capacity, Decoder
from pytest_nash.backends.native.weights import Fused
from pytest_nash.hardware.arithmetic import deterministic
from pytest_nash.models.view import Stack

LEAST_PADDED = 32


def padded_length(length: int) -> int:
    """Inputs of about one length share a graph. Beyond 128 tokens, that adds at most a quarter."""
    unit = max(LEAST_PADDED, (1 << (length - 1).bit_length()) // 8)
    return -(-length // unit) * unit


class GraphedDecoder(Decoder):
    """It serves one batch after another from the same addresses, with a graph for each padded input length.

    It attends over the whole cache, with the future masked, and finished rows stay in the batch.
    """

    steps_per_read = 6

    def __init__(
        self, stack: Stack, sublayers: Sequence[Fused], logits: Callable[[Tensor], Tensor], capacity: Capacity
    ) -> None:
        super().__init__(stack, sublayers, logits, capacity)
        self._whole = {sub: cache.entries.zero_() for sub, cache in self._caches.items()}
        self._whole_padding = self._like.new_zeros(capacity.rows, 1, 1, capacity.input_length)
        self._tokens = self._like.new_zeros(capacity.rows * capacity.beams, dtype=torch.long)
        self._position = self._tokens.new_zeros(1)
        self._replays: dict[int, Callable[[], Tensor]] = {}  # by input length
        self._length = 0

    def serves(self, wanted: Capacity) -> bool:
        return wanted[:-1] == self.capacity[:-1] and wanted.input_length <= self.capacity.input_length

    def capture_all(self) -> None:
        for length in set(map(padded_length, range(1, 1 + self.capacity.input_length, LEAST_PADDED))):
            if length not in self._replays:
                self._use(length)

    def start(self, memories: Sequence[Tensor]) -> None:
        self._use(length := padded_length(max(map(len, memories))))
        self._whole_padding[..., :length] = self._padding_bias(memories, length)
        for sub, entries in self._whole.items():
            if sub.kind == "causal":
                entries.zero_()  # a masked NaN would still spread
        self._read(memories, length)

    def step(self, tokens: Tensor) -> Tensor:
        """The next step overwrites the logits."""
        self._tokens.copy_(tokens)
        self._position.fill_(self._done)
        self._done += 1
        return self._replays[self._length]()

    def drop(self, finished: Sequence[bool]) -> Tensor | slice:
        return slice(None)

    def _use(self, length: int) -> None:
        self._length, self._padding = length, self._whole_padding[..., :length]
        for sub, cache in self._caches.items():
            if sub.kind == "cross":
                cache.entries = self._whole[sub][..., :length, :]
        if length not in self._replays:
            self._replays[length] = captured(
                lambda: self._forward(self._tokens, self._position, self.steps), self.device
            )

    def _write(self, entries: Tensor, position: Tensor, new: Tensor) -> None:
        entries.index_copy_(3, position, new)


def captured(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """A function that does the work again, on what its tensors hold by then."""
    if device.type != "cuda":
        return work
    graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device), torch.cuda.Stream(device)
    side.wait_stream(main)
    try:
        # The deterministic `index_copy_` may wait for the host, which a capture forbids. With one index, both agree.
        with torch.cuda.stream(side), deterministic(False):
            work()  # libraries set themselves up on first use, which cannot be captured
            graph.capture_begin()
            try:
                result = work()
            except BaseException:
                with suppress(RuntimeError):  # the first error is the cause
                    graph.capture_end()
                raise
            graph.capture_end()
    finally:
        main.wait_stream(side)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
