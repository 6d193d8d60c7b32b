"""A model's retention and speedup beside the dense one, as a gate measures them, on one set of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Likelihood, Model, Output
from pytest_nash.core.results import Estimate, ExampleJson
from pytest_nash.gate import intervals
from pytest_nash.gate.looks import Look
from pytest_nash.gate.rounds import time_until_quiet
from pytest_nash.hardware import latency
from pytest_nash.inference.generate import Task
from pytest_nash.measure.data import RunData
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.measure.speed import SpeedMeter, TimedModel, timed_examples, timing_alone
from pytest_nash.runner.session import Session
from pytest_nash.suite.schema.suite import Suite


class _TextOnly(Model):
    """A model without its losses, which a search does not use.

    With `by_row` it writes a row at a time, as a card's code does.
    """

    def __init__(self, model: Model, suite: Suite, by_row: bool = False) -> None:
        self._model = model
        self._by_row = by_row
        self._has_labels = bool(suite.choices(model.info.family))
        self.info = replace(model.info, variation={**model.info.variation, "text": "by row" if by_row else "only"})

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> Sequence[Output | str]:
        if not self._by_row:
            return self._model.generate(inputs, decoding)
        outputs: Any = self._model.deployed(decoding)(inputs)
        return list(outputs)

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> Sequence[Sequence[Likelihood]] | None:
        return self._model.loglikelihood(inputs, texts, decoding) if self._has_labels else None

    def count_tokens(self, text: str) -> int | None:
        return self._model.count_tokens(text)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        batches = self._model.batches(inputs, decoding)
        return [[row] for batch in batches for row in batch] if self._by_row else batches

    def release(self) -> None:
        self._model.release()


@dataclass(frozen=True)
class Meter:
    """Measures the forms that a search tries against the model that it started from."""

    session: Session
    data: RunData  # whose rows are the held-out ones, or the validation ones
    notices: list[str]  # that it adds to

    def rows(self, suite: Suite) -> int:
        return self.data.looks(suite, self.session.models.first)[-1]

    def quality(self, suite: Suite, model: Model, by_row: bool = False) -> tuple[Look, list[ExampleJson]]:
        """Score a model on all the rows. With `by_row` it runs as deployed, and each example's line is returned."""
        candidate = _TextOnly(model, suite, by_row)
        reference = _TextOnly(self.session.models.first, suite)
        predictor = self.session.predictor()
        meter = QualityMeter(candidate, reference, "candidate", suite, self.data, predictor)
        look = meter.measure(self.rows(suite))
        self.notices.extend([*meter.sample.notices, *predictor.notices])
        if not by_row:
            return look, []
        _, lines = meter.report(look)
        return look, lines

    def speedup(self, suite: Suite, model: Model, rounds: int, size: int, over: Model | None = None) -> Estimate:
        """Time a model against the dense one, or against `over`. Both decode as many tokens as the dense one would."""
        dense = self.session.models.first
        batch = timed_examples(self.data.sample(suite, dense).examples, size)
        predictions = self.session.predictor().predict(dense, Task.of(dense, suite, batch))
        steps = max(prediction.length for prediction in predictions)
        candidate = TimedModel(model, batch, steps)
        reference = TimedModel(over or dense, batch, steps)
        with timing_alone(suite, size, self.session.settings.tf32):
            meter = SpeedMeter(candidate, reference, suite.decoding, self.session.environment.device, latency.undriven)
            counted = time_until_quiet(meter.more, rounds)
        if any(each.disturbance for each in counted):
            self.notices.append("other work disturbed the timing, so speedups are rough: search on an idle machine")
        self.notices.extend(each.not_checked for each in counted if each.not_checked)
        speedups = [each.reference / each.candidate for each in counted if each.reference]
        return intervals.median(speedups, intervals.LEVEL)
