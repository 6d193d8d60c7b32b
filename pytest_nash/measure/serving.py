"""Measuring one model as it would serve: on real inputs of every length, decoded freely. It reads no baseline."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import median

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.model import Input, Model
from pytest_nash.core.progress import track
from pytest_nash.core.service import TimedCall
from pytest_nash.hardware import contention, gpu_load, latency, processes
from pytest_nash.hardware.contention import Load
from pytest_nash.hardware.device import is_gpu
from pytest_nash.inference.strategy_model import StrategyModel
from pytest_nash.measure import placement
from pytest_nash.measure.placement import Place

MIN_CHECK_INTERVAL_S = 0.25  # between two checks for other work on the machine, as CPU time is counted in ticks
WAVES_PER_CHECK = 50  # the same for a server, whose load is built up again after each check
MAX_MEMORY_RUNS = 3


class ServingMeter:
    """Times a model's calls and reads its memory. Use it inside `timing_alone`.

    The inputs must be in an order that has nothing to do with their lengths.
    """

    def __init__(
        self,
        model: Model,
        inputs: Sequence[Input],
        decoding: Decoding,
        device: str,
        place: Place,
        concurrency: int = 1,
        streams: bool = False,
    ) -> None:
        """`concurrency` and `streams` say how a server is called."""
        self._model = model
        self._inputs = list(inputs)
        self._decoding = decoding
        self._device = device
        self._place = place
        self._streams = streams
        self._service = model.service()
        self._calls: dict[int, list[TimedCall]] = {}  # by batch size
        self._at_once = 0  # the inputs at once that the model is ready for
        has_strategy = isinstance(model, StrategyModel)
        self.concurrency = concurrency
        self.is_server = self._service is not None and not has_strategy
        # A strategy's calls depend on the row, so rows with equal prompts still count as distinct.
        self.distinct_inputs = len(inputs) if has_strategy else len(set(inputs))
        self.not_checked: str | None = None  # why other use of the device could not be seen

    @cached_property
    def _generate(self) -> Callable[[Sequence[Input]], object]:
        return self._model.deployed(self._decoding)

    def calls(self, size: int, count: int) -> list[TimedCall]:
        """Return `count` timed calls of `size` inputs each. Calls that were timed earlier are reused."""
        if self._expect(max(size, self.concurrency)) or size not in self._calls:
            self._warm_up(size)
            self._follow()
        done = self._calls.setdefault(size, [])
        numbers = range(len(done), count)
        with placement.as_ours([self._place]):
            timed = self._time_requests(numbers) if self.is_server and size == 1 else self._time_batches(size, numbers)
            for (call, cpu_use), gpu_use in gpu_load.watched(timed, self._device):
                # If the model's processes are unknown, its own load cannot be told from other work.
                load = (cpu_use | gpu_use) if self._place.seen else Load()
                self.not_checked = self.not_checked or load.not_checked
                done.append(replace(call, disturbance=load.disturbance))
        return done[:count]

    def memory(self, size: int) -> tuple[Estimate | None, int]:
        """Return the peak bytes on a batch of the longest inputs, and the number of runs that measured it.

        Return (None, 0) if the model's memory cannot be measured.
        """
        longest = sorted(self._inputs * size, key=_length, reverse=True)[:size]
        if not self._model.info.in_process:
            return self._memory_of_processes(longest)
        peaks: list[int] = []
        for _ in range(MAX_MEMORY_RUNS):
            workload = self._model.workload(longest, self._decoding, self._decoding.max_new_tokens)
            if workload is None or not workload.peak_memory:
                return None, 0
            peaks.append(workload.peak_memory)
            if len(peaks) > 1 and len(set(peaks)) == 1:  # two equal peaks are enough
                break
        return Estimate(median(peaks), min(peaks), max(peaks)), len(peaks)

    def _memory_of_processes(self, batch: Sequence[Input]) -> tuple[Estimate | None, int]:
        """Return the same as `memory`, for a model that runs in other processes."""
        if not self._place.seen or is_gpu(self._device):
            return None, 0
        self._expect(max(len(batch), self.concurrency))
        held, peak = processes.resident_during(partial(self._generate, batch), self._place.pids)
        if self._follow():  # the batch needed a larger server, which was not watched
            held, peak = processes.resident_during(partial(self._generate, batch), self._place.pids)
        if not peak:  # the sampled memory is then only a lower bound
            return Estimate(held, held, math.inf), 1
        return Estimate(peak, held, peak), 1

    def _expect(self, at_once: int) -> bool:
        """Let the model get ready for so many inputs at once. Return whether it runs in other processes from now on."""
        if at_once != self._at_once:
            self._at_once = at_once
            self._model.expect(self._inputs, self._decoding, at_once)
        return self._follow()

    def _follow(self) -> bool:
        """Find the model's processes again, as it may have started others. Return whether it has."""
        pids = list(self._model.processes()) if self._place.pids else []
        has_moved = bool(pids) and pids != list(self._place.pids)
        if has_moved:
            self._place = replace(self._place, pids=pids)
        return has_moved

    def _warm_up(self, size: int) -> None:
        work = partial(self._generate, self._batch(-1, size))  # the last inputs, as timing starts with the first
        work()
        latency.warm_up(work, self._device)

    def _time_batches(self, size: int, numbers: range) -> Iterator[tuple[TimedCall, Load]]:
        """Yield each call, with the load on the CPU around it."""
        last_reading = contention.read()
        unchecked = []  # the calls since the load was last checked
        for number in track(numbers, "timing real inputs"):
            retried_before = self._retried_calls()
            seconds = latency.seconds(partial(self._generate, self._batch(number, size)), self._device)
            unchecked.append(TimedCall(seconds, was_retried=self._retried_calls() > retried_before))
            is_check_due = time.monotonic() - last_reading.wall >= MIN_CHECK_INTERVAL_S
            if is_check_due or number == numbers[-1]:
                load = latency.cpu_load(last_reading, self._device)
                yield from ((call, load) for call in unchecked)
                last_reading = contention.read()
                unchecked = []

    def _time_requests(self, numbers: range) -> Iterator[tuple[TimedCall, Load]]:
        """Yield each of a server's calls on one input, with the load on the CPU around it."""
        assert self._service is not None
        stretch = WAVES_PER_CHECK * self.concurrency
        for start in track(range(0, len(numbers), stretch), "timing real inputs"):
            inputs = [self._inputs[number % len(self._inputs)] for number in numbers[start : start + stretch]]
            reading = contention.read()
            calls = self._service.time_calls(inputs, self._decoding, self.concurrency, self._streams)
            load = latency.cpu_load(reading, self._device)
            yield from ((call, load) for call in calls)

    def _retried_calls(self) -> int:
        return self._service.retried_calls if self._service else 0

    def _batch(self, number: int, size: int) -> list[Input]:
        """Return the batch with this number. Past the last input, the inputs start again."""
        return [self._inputs[row % len(self._inputs)] for row in range(number * size, (number + 1) * size)]


def _length(asked: Input) -> tuple[float, int]:
    """Return a sort key for an input's length: its seconds of audio, then its characters."""
    seconds = asked.audio.seconds if asked.audio else 0
    return seconds, len(asked.text)
