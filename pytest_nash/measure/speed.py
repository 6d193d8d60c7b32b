"""Measuring speed: the models in turn, on one batch. It reads no baseline."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter
from statistics import fmean

import torch

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.model import Model, Workload
from pytest_nash.core.progress import say, track
from pytest_nash.core.results import Estimate, Round
from pytest_nash.gate import intervals
from pytest_nash.hardware import latency, memory
from pytest_nash.hardware.arithmetic import as_deployed
from pytest_nash.hardware.device import whole_machine
from pytest_nash.hardware.latency import Driver
from pytest_nash.inference.generate import Prediction
from pytest_nash.inference.steps import Answer
from pytest_nash.measure import placement
from pytest_nash.suite.schema.suite import Suite

GAIN_ROUNDS = 10
MAX_WAIT_S = 30.0  # for a busy machine, at each attempt
ELSEWHERE = "other use of the machine was not checked, as a model's work is not seen in any process here"
FREE_LENGTH = "a model cannot decode a fixed number of tokens, so shorter outputs make it look faster"


def timed_examples(examples: Sequence[Example], count: int) -> list[Example]:
    """One batch, around the median length. No prompt or model changes the choice."""
    by_size = sorted(examples, key=lambda example: example.size)
    start = max(0, (len(examples) - count) // 2)
    return [by_size[(start + row) % len(examples)] for row in range(count)]


def output_lengths(dense: Model, candidate: Model, predictions: Sequence[Prediction]) -> dict[str, list[int]]:
    """The length of each of the dense model's texts, in each model's tokens. Of a strategy's calls, the mean."""

    def mean(length: Callable[[Prediction], int], row: Prediction) -> int:
        if not isinstance(row.output, Answer) or not row.output.exchanges:
            return length(row)
        return math.ceil(fmean(length(Prediction(each.output)) for each in row.output.exchanges))

    def for_candidate(prediction: Prediction) -> int:
        theirs, ours = (model.count_tokens(prediction.output.text) for model in (dense, candidate))
        if theirs is None or ours is None:
            return ours or prediction.length
        return max(1, prediction.length + ours - theirs)

    lengths: dict[str, Callable[[Prediction], int]] = {"dense": attrgetter("length"), "pruned": for_candidate}
    return {role: [mean(length, row) for row in predictions] for role, length in lengths.items()}


class SpeedMeter:
    """Times rounds as they are asked for. Making one warms the models up, so do that in `timing_alone`."""

    def __init__(
        self,
        models: Sequence[Model],
        batches: Sequence[Sequence[Example]],
        steps: Sequence[int],
        decoding: Decoding,
        device: str,
        driver: Driver,
    ) -> None:
        """Each sequence has the dense model's entry, and then the candidate's, if there is one."""
        self._device = torch.device(device)
        self.notices: list[str] = []
        workloads = list(map(partial(self._workload, decoding), models, batches, steps))
        self.dense, self.pruned = workloads[0], workloads[-1]
        for workload in workloads:
            latency.warm_up(workload.run, self._device)
        self.places = [placement.find(model, work.run) for model, work in zip(models, workloads, strict=True)]
        if len(models) == 1:
            self._rounds = latency.single_rounds(self.pruned.run, self._device, driver)
        else:
            self._rounds = latency.paired_rounds(self.dense.run, self.pruned.run, self._device, driver)

    def more(self, count: int) -> list[Round]:
        with placement.as_ours(self.places):
            timed = (next(self._rounds) for _ in track(range(count), "timing"))
            rounds = latency.with_gpu_load(timed, self._device)
        if all(place.seen for place in self.places):
            return rounds
        return [replace(each, disturbance=None, not_checked=ELSEWHERE) for each in rounds]

    def wait(self, most_seconds: float) -> bool:
        """Whether a busy machine calmed down."""
        seconds = min(MAX_WAIT_S, most_seconds)
        say(f"  the machine is busy; waiting up to {seconds:g} s to time again")
        return latency.wait_until_quiet(self._device, seconds)

    def projection_gain(self) -> Estimate | None:
        """A shortlist's part of the speedup. It is timed apart, as published speedups have no cheaper projection."""
        if self.pruned.with_full_projection is None:
            return None
        full, seconds = self.pruned.with_full_projection(), partial(latency.seconds, device=self._device)
        ratios = [seconds(full.run) / seconds(self.pruned.run) for _ in range(GAIN_ROUNDS)]
        return intervals.median(ratios, intervals.LEVEL)

    def _workload(self, decoding: Decoding, model: Model, examples: Sequence[Example], steps: int) -> Workload:
        inputs = [example.asked for example in examples]
        if workload := model.workload(inputs, decoding, steps):
            return workload
        self.notices.append(FREE_LENGTH)
        (run := partial(model.deployed(decoding), inputs))()
        return Workload(run)


@contextmanager
def timing_alone(suite: Suite, batch_size: int, tf32: bool) -> Iterator[None]:
    try:
        with whole_machine(), as_deployed(tf32):
            yield
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
        raise NashError(
            f"out of memory while timing a batch of {batch_size}. The batch is part of the signature, so it is not "
            f"halved: set a smaller timing.batch_size in {suite.path}, or free the device."
        ) from None
