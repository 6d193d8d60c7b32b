"""Measuring speed: both models in turn, on one batch. It reads no baseline."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Input, Model, Workload
from pytest_nash.core.progress import say, track
from pytest_nash.core.results import Estimate, Round
from pytest_nash.gate import intervals
from pytest_nash.hardware import latency, memory
from pytest_nash.hardware.device import whole_machine
from pytest_nash.hardware.latency import Driver
from pytest_nash.runner.generate import Prediction
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema.suite import Suite

GAIN_ROUNDS = 10
MAX_WAIT_S = 30.0  # for a busy machine, at each attempt
ELSEWHERE = "other use of the machine was not checked, as a model runs in another process"
FREE_LENGTH = "a model cannot decode a fixed number of tokens, so shorter outputs make it look faster"


def timed_examples(examples: Sequence[Example], count: int) -> list[Example]:
    """One batch, around the median length. No prompt or model changes the choice."""
    by_size = sorted(examples, key=lambda example: example.size)
    start = max(0, (len(examples) - count) // 2)
    return [by_size[(start + row) % len(examples)] for row in range(count)]


def output_lengths(dense: Model, candidate: Model, predictions: Sequence[Prediction]) -> dict[str, list[int]]:
    """The length of each of the dense model's texts, in each model's tokens."""

    def for_candidate(prediction: Prediction) -> int:
        theirs, ours = (model.count_tokens(prediction.output.text) for model in (dense, candidate))
        if theirs is None or ours is None:
            return ours or prediction.length
        return max(1, prediction.length + ours - theirs)

    return {"dense": [row.length for row in predictions], "pruned": list(map(for_candidate, predictions))}


class SpeedMeter:
    """Times rounds as they are asked for. Making one warms both models up, so do that in `timing_alone`."""

    def __init__(
        self,
        models: Sequence[Model],
        batches: Sequence[Sequence[Example]],
        steps: Sequence[int],
        decoding: Decoding,
        device: str,
        driver: Driver,
    ) -> None:
        """Each sequence has the dense model's entry, and then the candidate's."""
        self._device, self._in_process = torch.device(device), all(model.info.in_process for model in models)
        self.notices: list[str] = []
        self.dense, self.pruned = map(partial(self._workload, decoding), models, batches, steps)
        self._rounds = latency.paired_rounds(self.dense.run, self.pruned.run, self._device, driver)

    def more(self, count: int) -> list[Round]:
        rounds = [next(self._rounds) for _ in track(range(count), "timing")]
        return (
            rounds if self._in_process else [replace(each, disturbance=None, not_checked=ELSEWHERE) for each in rounds]
        )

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
        inputs = [Input(example.input) for example in examples]
        if workload := model.workload(inputs, decoding, steps):
            return workload
        self.notices.append(FREE_LENGTH)
        model.generate(inputs, decoding)
        return Workload(partial(model.generate, inputs, decoding))


@contextmanager
def timing_alone(suite: Suite, batch_size: int) -> Iterator[None]:
    try:
        with whole_machine():
            yield
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
        raise NashError(
            f"out of memory while timing a batch of {batch_size}. The batch is part of the signature, so it is not "
            f"halved: set a smaller timing.batch_size in {suite.path}, or free the device."
        ) from None
