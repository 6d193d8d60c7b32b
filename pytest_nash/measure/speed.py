"""Measuring speed: the models in turn, on one batch. It reads no baseline."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.example import Example
from pytest_nash.core.model import Model, Workload
from pytest_nash.core.progress import say, track
from pytest_nash.core.round import Round
from pytest_nash.core.service import RETRIED
from pytest_nash.gate import intervals
from pytest_nash.gate.speed import Lengths
from pytest_nash.hardware import latency, memory
from pytest_nash.hardware.device import whole_machine
from pytest_nash.hardware.latency import Driver
from pytest_nash.hardware.modes import as_deployed
from pytest_nash.inference.generate import Prediction
from pytest_nash.measure import placement
from pytest_nash.suite.schema.suite import Suite

GAIN_ROUNDS = 10  # for `projection_gain`
MAX_WAIT_S = 30.0  # for a busy machine, at each attempt
NOT_CHECKED_REASON = "other use of the machine was not checked, as a model's work is not seen in any process here"
FREE_LENGTH_NOTICE = "a server or program chooses how much it writes, so shorter outputs make it look faster"


@dataclass(frozen=True)
class TimedModel:
    """A model with the batch that it is timed on."""

    model: Model
    examples: Sequence[Example]
    steps: int  # the tokens that it decodes


def timed_examples(examples: Sequence[Example], count: int) -> list[Example]:
    """Return `count` examples of about the median length. The choice depends on neither prompt nor model."""
    by_size = sorted(examples, key=lambda example: example.size)
    start = max(0, (len(examples) - count) // 2)
    return [by_size[(start + row) % len(examples)] for row in range(count)]


def output_lengths(first: Model, candidate: Model, predictions: Sequence[Prediction]) -> Lengths:
    """Return the length of each of the first model's outputs, in that model's tokens and in the candidate's."""

    def length_for_candidate(prediction: Prediction) -> int:
        first_tokens = first.count_tokens(prediction.output.text)
        candidate_tokens = candidate.count_tokens(prediction.output.text)
        if first_tokens is None or candidate_tokens is None:
            return candidate_tokens or prediction.length
        return max(1, prediction.length + candidate_tokens - first_tokens)

    return {
        "dense": [_mean_length(row, lambda prediction: prediction.length) for row in predictions],
        "pruned": [_mean_length(row, length_for_candidate) for row in predictions],
    }


def _mean_length(row: Prediction, length: Callable[[Prediction], int]) -> int:
    """Return the length of a row's output or, under a strategy, the mean length of its calls' outputs."""
    trace = row.output.trace
    if trace is None or not trace.exchanges:
        return length(row)
    return math.ceil(fmean(length(Prediction(call.output)) for call in trace.exchanges))


class SpeedMeter:
    """Times rounds on request. Create it inside `timing_alone`, as that is when it warms the models up."""

    def __init__(
        self, candidate: TimedModel, reference: TimedModel | None, decoding: Decoding, device: str, driver: Driver
    ) -> None:
        self._device = device
        self.decodes_freely = False  # whether a model cannot be held to a number of tokens
        self.reference = self._workload(reference, decoding) if reference else None
        self.candidate = self._workload(candidate, decoding)
        workloads = [(candidate.model, self.candidate)]
        if reference and self.reference:
            workloads.insert(0, (reference.model, self.reference))
        for _, workload in workloads:
            latency.warm_up(workload.run, device)
        self._places = [placement.find(model, workload.run) for model, workload in workloads]
        self._services = [model.service() for model, _ in workloads]
        self.candidate_place = self._places[-1]
        if self.reference:
            self._rounds = latency.paired_rounds(self.reference.run, self.candidate.run, device, driver)
        else:
            self._rounds = latency.single_rounds(self.candidate.run, device, driver)

    @property
    def notices(self) -> list[str]:
        return [FREE_LENGTH_NOTICE] if self.decodes_freely else []

    def more(self, count: int) -> list[Round]:
        """Time `count` more rounds, and return them."""
        with placement.as_ours(self._places):
            timed = (self._next_round() for _ in track(range(count), "timing"))
            rounds = latency.with_gpu_load(timed, self._device)
        if all(place.seen for place in self._places):
            return rounds
        return [
            each if each.disturbance == RETRIED else replace(each, disturbance=None, not_checked=NOT_CHECKED_REASON)
            for each in rounds
        ]

    def _next_round(self) -> Round:
        """Time one round. It counts as disturbed if a server's call in it was retried."""
        retried_before = self._retried_calls()
        timed = next(self._rounds)
        return timed if self._retried_calls() == retried_before else replace(timed, disturbance=RETRIED)

    def _retried_calls(self) -> int:
        return sum(service.retried_calls for service in self._services if service)

    def wait(self, max_seconds: float) -> bool:
        """Wait for a busy machine to calm down, and return whether it did."""
        seconds = min(MAX_WAIT_S, max_seconds)
        say(f"  the machine is busy; waiting up to {seconds:g} s to time again")
        return latency.wait_until_quiet(self._device, seconds)

    def projection_gain(self) -> Estimate | None:
        """Return the speedup that the candidate's vocabulary shortlist gives by itself, or None if it has none.

        It is timed apart because published speedups use the full output projection.
        """
        if self.candidate.with_full_projection is None:
            return None
        full = self.candidate.with_full_projection()
        ratios = []
        for _ in range(GAIN_ROUNDS):
            without_shortlist = latency.seconds(full.run, self._device)
            with_shortlist = latency.seconds(self.candidate.run, self._device)
            ratios.append(without_shortlist / with_shortlist)
        return intervals.median(ratios, intervals.LEVEL)

    def _workload(self, timed: TimedModel, decoding: Decoding) -> Workload:
        """Return a workload that decodes a fixed number of tokens or, if the model cannot, one that decodes freely."""
        inputs = [example.asked for example in timed.examples]
        workload = timed.model.workload(inputs, decoding, timed.steps)
        if workload:
            return workload
        self.decodes_freely = True
        run = partial(timed.model.deployed(decoding), inputs)
        run()
        return Workload(run)


@contextmanager
def timing_alone(suite: Suite, batch_size: int, tf32: bool) -> Iterator[None]:
    """Run the block with the whole machine and the default kernels. Raise `NashError` if memory runs out."""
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
