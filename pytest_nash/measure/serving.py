"""Measuring one model as it would serve: on real inputs of every length, decoded freely. It reads no baseline."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from statistics import median

import torch

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Model
from pytest_nash.core.progress import track
from pytest_nash.core.results import Estimate
from pytest_nash.gate.absolute import TimedCall
from pytest_nash.hardware import contention, gpu_load, latency, processes
from pytest_nash.hardware.contention import Load
from pytest_nash.measure import placement
from pytest_nash.measure.placement import Place

CHECK_S = 0.25  # the least time between two looks for other work on the machine, as CPU time comes in ticks
MEMORY_RUNS = 3


class ServingMeter:
    """Use it in `timing_alone`."""

    def __init__(self, model: Model, inputs: Sequence[Input], decoding: Decoding, device: str, place: Place) -> None:
        """The inputs are in an order that has nothing to do with their lengths."""
        self._model, self._decoding, self._device, self._place = model, decoding, torch.device(device), place
        self._inputs, self._calls = list(inputs), dict[int, list[TimedCall]]()
        self.not_checked: str | None = None  # why other use of the device could not be seen

    @cached_property
    def _answer(self) -> Callable[[Sequence[Input]], object]:
        return self._model.deployed(self._decoding)

    def calls(self, size: int, count: int) -> list[TimedCall]:
        """So many in all, of `size` inputs each."""
        if size not in self._calls:
            (first := partial(self._answer, self._batch(-1, size)))()
            latency.warm_up(first, self._device)
        done = self._calls.setdefault(size, [])
        with placement.as_ours([self._place]):
            timed = self._timed(size, range(len(done), count))
            for (seconds, on_cpu), on_gpu in gpu_load.watched(timed, self._device):
                load = on_cpu | on_gpu if self._place.seen else Load()
                self.not_checked = self.not_checked or load.not_checked
                done.append(TimedCall(seconds, load.disturbance))
        return done[:count]

    def _timed(self, size: int, numbers: range) -> Iterator[tuple[float, Load]]:
        """Yield each call's seconds, with the load on the CPU around it."""
        since = contention.read()
        unchecked = []
        for number in track(numbers, "timing real inputs"):
            unchecked.append(latency.seconds(partial(self._answer, self._batch(number, size)), self._device))
            if time.monotonic() - since.wall >= CHECK_S or number == numbers[-1]:
                load = latency.cpu_load(since, self._device)
                yield from ((seconds, load) for seconds in unchecked)
                since = contention.read()
                unchecked = []

    def memory(self, size: int) -> tuple[Estimate | None, int]:
        """The peak in bytes on a batch of the longest inputs, if it can be seen, and the runs that measured it."""
        longest = sorted(
            self._inputs * size,
            key=lambda entry: (entry.audio.seconds if entry.audio else 0, len(entry.text)),
            reverse=True,
        )[:size]
        if not self._model.info.in_process:
            if not self._place.seen or self._device.type != "cpu":
                return None, 0
            self._answer(longest)
            now, peak = processes.resident(processes.with_children(self._place.pids))
            return Estimate(peak or now, now, peak or math.inf), 1
        peaks: list[int] = []
        while len(peaks) < MEMORY_RUNS and not (len(peaks) > 1 and len(set(peaks)) == 1):
            workload = self._model.workload(longest, self._decoding, self._decoding.max_new_tokens)
            if workload is None or not workload.peak_memory:
                return None, 0
            peaks.append(workload.peak_memory)
        return Estimate(median(peaks), min(peaks), max(peaks)), len(peaks)

    def _batch(self, number: int, size: int) -> list[Input]:
        return [self._inputs[row % len(self._inputs)] for row in range(number * size, (number + 1) * size)]
