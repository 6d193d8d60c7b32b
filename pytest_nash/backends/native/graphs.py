"""The decoder's step as a CUDA graph, which a GPU replays in one launch."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from pytest_nash.backends.native.decoder import Capacity, Decoder
from pytest_nash.backends.native.weights import FusedSublayer
from pytest_nash.hardware.arithmetic import deterministic
from pytest_nash.models.view import Stack

MIN_PADDING_UNIT = 32  # a padded input length is a multiple of this many tokens


def padded_length(length: int) -> int:
    """Round an input's length up, so that inputs of about one length share a graph.

    Beyond 128 tokens, the rounding adds at most a quarter.
    """
    next_power_of_two = 1 << (length - 1).bit_length()
    unit = max(MIN_PADDING_UNIT, next_power_of_two // 8)
    return math.ceil(length / unit) * unit


class GraphedDecoder(Decoder):
    """A decoder that replays its step from a CUDA graph, with a graph for each padded input length.

    A graph fixes its tensors' addresses and shapes. So one batch after another uses the same tensors, self-attention
    reads the whole cache with the future masked, and finished rows stay in the batch.
    """

    steps_per_download = 6

    def __init__(
        self, stack: Stack, sublayers: Sequence[FusedSublayer], logits: Callable[[Tensor], Tensor], capacity: Capacity
    ) -> None:
        super().__init__(stack, sublayers, logits, capacity)
        # The caches and the padding bias at full capacity. A batch of shorter inputs uses a view of their start.
        self._full_entries = {fused: cache.entries.zero_() for fused, cache in self._caches.items()}
        self._full_padding = self._like.new_zeros(capacity.rows, 1, 1, capacity.input_length)
        # The graphs read each step's tokens and position from these fixed addresses.
        self._tokens = self._like.new_zeros(capacity.rows * capacity.beams, dtype=torch.long)
        self._position = self._tokens.new_zeros(1)
        self._replays: dict[int, Callable[[], Tensor]] = {}  # by input length
        self._length = 0  # the present batch's padded input length

    def can_run(self, wanted: Capacity) -> bool:
        """Return whether this decoder can run a batch. Its inputs may be shorter, but its other sizes must match."""
        return (
            wanted.rows == self.capacity.rows
            and wanted.beams == self.capacity.beams
            and wanted.steps == self.capacity.steps
            and wanted.input_length <= self.capacity.input_length
        )

    def capture_all(self) -> None:
        """Capture a graph for every padded input length within the capacity."""
        lengths = {padded_length(length) for length in range(1, self.capacity.input_length + 1, MIN_PADDING_UNIT)}
        for length in lengths:
            if length not in self._replays:
                self._switch_to_length(length)

    def start(self, memories: Sequence[Tensor]) -> None:
        longest = max(len(memory) for memory in memories)
        length = padded_length(longest)
        self._switch_to_length(length)
        self._full_padding[..., :length] = self._padding_bias(memories, length)
        for fused, entries in self._full_entries.items():
            if fused.kind == "causal":
                entries.zero_()  # a NaN from an earlier batch would spread, even where it is masked
        self._begin_batch(memories, length)

    def step(self, tokens: Tensor) -> Tensor:
        """Return the next token's logits, in a tensor that the next step overwrites."""
        self._tokens.copy_(tokens)
        self._position.fill_(self._steps_done)
        self._steps_done += 1
        return self._replays[self._length]()

    def drop(self, finished: Sequence[bool]) -> Tensor | slice:
        """Drop nothing, as a graph's shapes are fixed. Return an index that selects every row."""
        return slice(None)  # the same as `[:]`

    def _switch_to_length(self, length: int) -> None:
        """Switch to a padded input length, and capture its graph if there is none yet."""
        self._length = length
        self._padding = self._full_padding[..., :length]
        for fused, cache in self._caches.items():
            if fused.kind == "cross":
                cache.entries = self._full_entries[fused][..., :length, :]
        if length not in self._replays:
            self._replays[length] = capture_graph(self._forward_from_inputs, self.device)

    def _forward_from_inputs(self) -> Tensor:
        """Run the step that a graph captures, on the tokens and position that `step` has stored."""
        return self._forward(self._tokens, self._position, self.steps)

    def _write(self, entries: Tensor, position: Tensor, new: Tensor) -> None:
        """Store this step's keys and values at `position`, which is a tensor so that it can differ between replays."""
        entries.index_copy_(3, position, new)


def capture_graph(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Capture `work` in a CUDA graph, and return a function that replays the graph.

    A replay reads the current values of the tensors that `work` used. If the device is not a GPU, return `work` itself.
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
            result = _record(graph, work)
    finally:
        main_stream.wait_stream(side_stream)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _record(graph: torch.cuda.CUDAGraph, work: Callable[[], Tensor]) -> Tensor:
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
