"""Measure a model's retention and speedup against the dense model, in the same way as a gate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input, Likelihood, Model, Output
from pytest_nash.core.results import Check, Estimate, ExampleJson
from pytest_nash.gate import intervals, must_pass
from pytest_nash.gate.looks import Look
from pytest_nash.gate.rounds import time_until_quiet
from pytest_nash.hardware import latency
from pytest_nash.inference.generate import Task
from pytest_nash.measure.data import RunData
from pytest_nash.measure.must_pass import score as score_marked_rows
from pytest_nash.measure.quality import NOTHING_SCORED, QualityMeter
from pytest_nash.measure.speed import SpeedMeter, TimedModel, timed_examples, timing_alone
from pytest_nash.runner.session import Session
from pytest_nash.suite.schema.suite import Suite


class _TextOnly(Model):
    """A wrapper that skips a model's losses, which a search does not use. Likelihoods of labels are still computed.

    With `by_row` it generates one row at a time, as the code in the model card does.
    """

    def __init__(self, model: Model, suite: Suite, by_row: bool = False) -> None:
        self._model = model
        self._by_row = by_row
        self._has_labels = bool(suite.choices(model.info.family))
        variation = {**model.info.variation, "text": "by row" if by_row else "only"}
        self.info = replace(model.info, variation=variation)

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
        if not self._by_row:
            return batches
        return [[row] for batch in batches for row in batch]

    def release(self) -> None:
        self._model.release()


@dataclass(frozen=True)
class Meter:
    """Measures the forms that a search tries against the model that it started from."""

    session: Session
    data: RunData  # held-out training rows for a trial, or validation rows for the confirmation
    notices: list[str]  # notices for the user are appended to this list

    def rows(self, suite: Suite) -> int:
        """Return the number of rows that the suite is scored on."""
        return self.data.looks(suite, self.session.models.first)[-1]

    def quality(self, suite: Suite, model: Model, by_row: bool = False) -> tuple[Look, list[ExampleJson]]:
        """Score a model on all the rows, and return the scores and a list of examples.

        With `by_row` the model runs one row at a time, as deployed. Without it, the list of examples is empty.
        """
        candidate = _TextOnly(model, suite, by_row)
        reference = _TextOnly(self.session.models.first, suite)
        predictor = self.session.predictor()
        meter = QualityMeter(candidate, reference, "candidate", suite, self.data, predictor)
        look = meter.measure(self.rows(suite))
        self.notices.extend([*meter.sample.notices, *meter.notices, *predictor.notices])
        if not by_row:
            return look, []
        _, examples = meter.report(look)
        return look, examples

    def must_pass(self, suite: Suite, model: Model) -> Check | None:
        """Check the rows that must pass, one at a time as deployed. Return None if the suite marks none."""
        candidate = _TextOnly(model, suite, by_row=True)
        marked = self.data.marked(suite, candidate)
        if marked is None:
            return None
        examples = self.data.sample(suite, candidate).examples
        first_metric = self.data.metrics(suite, examples)[0]
        scored = score_marked_rows(candidate, suite, first_metric, marked, self.session.predictor(), NOTHING_SCORED)
        return must_pass.check(scored)

    def speedup(self, suite: Suite, model: Model, rounds: int, size: int, over: Model | None = None) -> Estimate:
        """Return a model's speedup over the dense model, or over the model `over`, on a batch of `size` rows.

        Both timed models decode as many tokens as the dense model would.
        """
        dense = self.session.models.first
        batch = timed_examples(self.data.sample(suite, dense).examples, size)
        predictions = self.session.predictor().predict(dense, Task.of(dense, suite, batch))
        steps = max(prediction.length for prediction in predictions)
        candidate = TimedModel(model, batch, steps)
        reference = TimedModel(over or dense, batch, steps)
        with timing_alone(suite, size, self.session.settings.tf32):
            meter = SpeedMeter(candidate, reference, suite.decoding, self.session.environment.device, latency.undriven)
            timed_rounds = time_until_quiet(meter.more, rounds)
        if any(each.disturbance for each in timed_rounds):
            self.notices.append("other work disturbed the timing, so speedups are rough: search on an idle machine")
        self.notices.extend(each.not_checked for each in timed_rounds if each.not_checked)
        speedups = [each.reference / each.candidate for each in timed_rounds if each.reference]
        return intervals.median(speedups, intervals.LEVEL)
