"""The decoder's step as a CUDA graph, which a GPU replays in one launch."""

import math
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
    """Round an input's length up, so that inputs of about one length share a graph.

    Beyond 128 tokens, the rounding adds at most a quarter.
    """
    next_power_of_two = 1 << (length - 1).bit_length()
    unit = max(LEAST_PADDED, next_power_of_two // 8)
    return math.ceil(length / unit) * unit


class GraphedDecoder(Decoder):
    """A decoder that replays its step from a CUDA graph, with a graph for each padded input length.

    A graph fixes its tensors' addresses and shapes. So one batch after another uses the same tensors, self-attention
    reads the whole cache with the future masked, and finished rows stay in the batch.
    """

    steps_per_read = 6

    def __init__(
        self, stack: Stack, sublayers: Sequence[Fused], logits: Callable[[Tensor], Tensor], capacity: Capacity
    ) -> None:
        super().__init__(stack, sublayers, logits, capacity)
        # A batch of shorter inputs uses a view of the start of these two.
        self._whole_entries = {fused: cache.entries.zero_() for fused, cache in self._caches.items()}
        self._whole_padding = self._like.new_zeros(capacity.rows, 1, 1, capacity.input_length)
        # The graphs read their inputs from these two.
        self._tokens = self._like.new_zeros(capacity.rows * capacity.beams, dtype=torch.long)
        self._position = self._tokens.new_zeros(1)
        self._replays: dict[int, Callable[[], Tensor]] = {}  # by input length
        self._length = 0  # the present batch's padded input length

    def serves(self, wanted: Capacity) -> bool:
        """Return whether this decoder can run a batch. Its inputs may be shorter, but its other sizes must match."""
        return (
            wanted.rows == self.capacity.rows
            and wanted.beams == self.capacity.beams
            and wanted.steps == self.capacity.steps
            and wanted.input_length <= self.capacity.input_length
        )

    def capture_all(self) -> None:
        """Capture a graph for every padded input length within the capacity."""
        lengths = {padded_length(length) for length in range(1, self.capacity.input_length + 1, LEAST_PADDED)}
        for length in lengths:
            if length not in self._replays:
                self._use(length)

    def start(self, memories: Sequence[Tensor]) -> None:
        longest = max(len(memory) for memory in memories)
        length = padded_length(longest)
        self._use(length)
        self._whole_padding[..., :length] = self._padding_bias(memories, length)
        for fused, entries in self._whole_entries.items():
            if fused.kind == "causal":
                entries.zero_()  # a NaN from an earlier batch would spread, even where it is masked
        self._read(memories, length)

    def step(self, tokens: Tensor) -> Tensor:
        """Return the next token's logits, in a tensor that the next step overwrites."""
        self._tokens.copy_(tokens)
        self._position.fill_(self._steps_done)
        self._steps_done += 1
        return self._replays[self._length]()

    def drop(self, finished: Sequence[bool]) -> Tensor | slice:
        """Keep every row in its place, as a graph's shapes are fixed."""
        return slice(None)

    def _use(self, length: int) -> None:
        """Switch to a padded input length, and capture its graph if there is none yet."""
        self._length = length
        self._padding = self._whole_padding[..., :length]
        for fused, cache in self._caches.items():
            if fused.kind == "cross":
                cache.entries = self._whole_entries[fused][..., :length, :]
        if length not in self._replays:
            self._replays[length] = captured(self._forward_from_inputs, self.device)

    def _forward_from_inputs(self) -> Tensor:
        """Run the step that a graph captures, on the tokens and position that `step` has stored."""
        return self._forward(self._tokens, self._position, self.steps)

    def _write(self, entries: Tensor, position: Tensor, new: Tensor) -> None:
        """Store this step's keys and values at a position that is read on the device, so that a replay can vary it."""
        entries.index_copy_(3, position, new)


def captured(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Capture `work` in a CUDA graph, and return a function that replays it on what its tensors hold by then.

    On any other device, return `work` itself.
    """
    if device.type != "cuda":
        return work
    graph = torch.cuda.CUDAGraph()
    main_stream = torch.cuda.current_stream(device)
    side_stream = torch.cuda.Stream(device)
    side_stream.wait_stream(main_stream)
    try:
        # The deterministic `index_copy_` may wait for the host, which a capture forbids.
        # With a single index, the other implementation gives the same result.
        with torch.cuda.stream(side_stream), deterministic(False):
            work()  # libraries set themselves up on first use, which cannot be captured
            result = _capture(graph, work)
    finally:
        main_stream.wait_stream(side_stream)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _capture(graph: torch.cuda.CUDAGraph, work: Callable[[], Tensor]) -> Tensor:
    """Record `work` in the graph, and return the tensor to which each replay writes its result."""
    graph.capture_begin()
    try:
        result = work()
    except BaseException:
        with suppress(RuntimeError):  # the first error is the cause, so a second must not hide it
            graph.capture_end()
        raise
    graph.capture_end()
    return result
