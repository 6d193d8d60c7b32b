"""A model's retention and speedup beside the dense one, as a gate measures them, on one set of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Likelihood, Model, Output
from pytest_nash.core.results import Estimate, ExampleJson
from pytest_nash.gate import intervals
from pytest_nash.gate.looks import Measured
from pytest_nash.gate.rounds import time_until_quiet
from pytest_nash.hardware import latency
from pytest_nash.inference.generate import Task
from pytest_nash.measure.data import RunData
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.measure.speed import SpeedMeter, timed_examples, timing_alone
from pytest_nash.runner.session import Session
from pytest_nash.suite.schema.suite import Suite


class _TextOnly(Model):
    """Without the losses, which a search does not use. `by_row` writes a row at a time, as a card's code does."""

    def __init__(self, model: Model, suite: Suite, by_row: bool = False) -> None:
        self._model, self._by_row, self._has_labels = model, by_row, bool(suite.choices(model.info.family))
        self.info = replace(model.info, variation={**model.info.variation, "text": "by row" if by_row else "only"})

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> Sequence[Output | str]:
        outputs: Any = (
            self._model.deployed(decoding)(inputs) if self._by_row else self._model.generate(inputs, decoding)
        )
        return list(outputs)

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> Sequence[Sequence[Likelihood]] | None:
        return self._model.loglikelihood(inputs, texts, decoding) if self._has_labels else None

    def count_tokens(self, text: str) -> int | None:
        return self._model.count_tokens(text)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        batches = self._model.batches(inputs, decoding)
        return [[row] for row in chain(*batches)] if self._by_row else batches

    def release(self) -> None:
        self._model.release()


@dataclass(frozen=True)
class Meter:
    session: Session
    data: RunData  # whose rows are the held-out ones, or the validation ones
    notices: list[str]  # that it adds to

    def rows(self, suite: Suite) -> int:
        return self.data.looks(suite, self.session.models.first)[-1]

    def quality(self, suite: Suite, model: Model, by_row: bool = False) -> tuple[Measured, list[ExampleJson]]:
        models, predictor = (
            [_TextOnly(self.session.models.first, suite), _TextOnly(model, suite, by_row)],
            self.session.predictor(),
        )
        meter = QualityMeter(models, "candidate", suite, self.data, predictor)
        measured = meter.measure(self.rows(suite))
        self.notices.extend([*meter.sample.notices, *predictor.notices])
        return measured, meter.report()[1] if by_row else []

    def speedup(self, suite: Suite, model: Model, rounds: int, size: int, over: Model | None = None) -> Estimate:
        """Over the dense model, unless another is given. All decode as many tokens as the dense one would."""
        dense, settings = self.session.models.first, self.session.settings
        batch = timed_examples(self.data.sample(suite, dense).examples, size)
        steps = max(row.length for row in self.session.predictor().predict(dense, Task.of(dense, suite, batch)))
        with timing_alone(suite, size, settings.tf32):
            device = self.session.environment.device
            meter = SpeedMeter(
                [over or dense, model], [batch] * 2, [steps] * 2, suite.decoding, device, latency.undriven
            )
            counted = time_until_quiet(meter.more, rounds)
        if any(each.disturbance for each in counted):
            self.notices.append("other work disturbed the timing, so speedups are rough: search on an idle machine")
        self.notices.extend(filter(None, (each.not_checked for each in counted)))
        return intervals.median([each.dense / each.pruned for each in counted], intervals.LEVEL)
