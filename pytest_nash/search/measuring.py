"""Measure a model's retention and speedup against the dense model, in the same way as a gate."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

from pytest_nash.backends.llama_cpp.model import GgufModel
from pytest_nash.core import gates
from pytest_nash.core.check import Check
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.example import Example
from pytest_nash.core.model import Input, Likelihood, Model, Output
from pytest_nash.core.results import ExampleJson
from pytest_nash.gate import intervals, must_pass, timed_limits
from pytest_nash.gate.absolute import Limit
from pytest_nash.gate.looks import Look
from pytest_nash.gate.rounds import time_until_quiet
from pytest_nash.gate.speed import MIN_ROUNDS
from pytest_nash.hardware import latency
from pytest_nash.inference.generate import Task
from pytest_nash.measure import placement
from pytest_nash.measure.data import RunData
from pytest_nash.measure.must_pass import score as score_marked_rows
from pytest_nash.measure.quality import NOTHING_SCORED, QualityMeter
from pytest_nash.measure.serving import ServingMeter
from pytest_nash.measure.speed import SpeedMeter, TimedModel, timed_examples, timing_alone
from pytest_nash.runner.session import Session
from pytest_nash.search import score_limits
from pytest_nash.suite.schema.limits import Limits
from pytest_nash.suite.schema.suite import Suite

GGUF_ROWS_AT_ONCE = 8
GGUF_CHARACTERS_AT_ONCE = 64_000  # as each slot needs the context of the longest row


def rows_at_once(inputs: Sequence[Input]) -> int:
    """Return how many rows a GGUF file is sent at once, where its text need not be that of one row alone."""
    longest = max(len(asked.text) for asked in inputs)
    return max(1, min(GGUF_ROWS_AT_ONCE, GGUF_CHARACTERS_AT_ONCE // max(1, longest)))


class _TextOnly(Model):
    """A wrapper that skips a model's losses, which a search does not use. Likelihoods of labels are still computed.

    With `by_row` it generates one row at a time, as the code in the model card does. Without it, a GGUF file gets
    several rows at once.
    """

    def __init__(self, model: Model, suite: Suite, by_row: bool = False) -> None:
        self._model = model
        self._by_row = by_row
        self._has_labels = bool(suite.choices(model.info.family))
        self._written: dict[tuple[Input, Decoding], Output | str] = {}  # by a model whose outputs are not cached
        variation = {**model.info.variation, "text": "by row" if by_row else "only"}
        self.info = replace(model.info, variation=variation)

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> Sequence[Output | str]:
        model = self._model
        if isinstance(model, GgufModel):
            return model.generate(inputs, decoding, 1 if self._by_row else rows_at_once(inputs))
        if model.info.fingerprint is None:
            new = [asked for asked in inputs if (asked, decoding) not in self._written]
            for asked, output in zip(new, model.generate(new, decoding) if new else (), strict=True):
                self._written[asked, decoding] = output
            return [self._written[asked, decoding] for asked in inputs]
        if not self._by_row:
            return model.generate(inputs, decoding)
        outputs: Any = model.deployed(decoding)(inputs)
        return list(outputs)

    def loglikelihood(
        self, inputs: Sequence[Input], texts: Sequence[Sequence[str]], decoding: Decoding
    ) -> Sequence[Sequence[Likelihood]] | None:
        return self._model.loglikelihood(inputs, texts, decoding) if self._has_labels else None

    def count_tokens(self, text: str) -> int | None:
        return self._model.count_tokens(text)

    def batches(self, inputs: Sequence[Input], decoding: Decoding) -> list[list[int]]:
        batches = self._model.batches(inputs, decoding)
        if not self._by_row or not self._model.info.in_process:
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
    _references: dict[Suite, Model] = field(default_factory=dict)

    def limits(self, suite: Suite) -> Limits:
        """Return the suite's own limits, for this effort and this data."""
        return suite.spec.gates.at(self.session.environment.effort_name, self.data.is_bundled_sample(suite))

    def score_limits(self, suite: Suite, look: Look) -> list[Limit]:
        """Return the suite's absolute limits on scores and tokens, each with its verdict on these rows."""
        effort = self.session.environment.effort_name
        return list(score_limits.measured(suite, look, effort, self.data.is_bundled_sample(suite)))

    def rows(self, suite: Suite) -> int:
        """Return the number of rows that the suite is scored on."""
        return self.data.looks(suite, self.session.models.first)[-1]

    def quality(self, suite: Suite, model: Model, by_row: bool = False) -> tuple[Look, list[ExampleJson]]:
        """Score a model on all the rows, and return the scores and a list of examples.

        With `by_row` the model runs one row at a time, as deployed. Without it, the list of examples is empty.
        """
        candidate = _TextOnly(model, suite, by_row)
        reference = self._references.setdefault(suite, _TextOnly(self.session.models.first, suite))
        if by_row and isinstance(self.session.models.first, GgufModel):  # as its gate will run it
            reference = _TextOnly(self.session.models.first, suite, by_row)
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

        Both timed models decode as many tokens as the dense model would. Rounds past the first few are timed only
        within the suite's `timing.max_seconds`.
        """
        dense = self.session.models.first
        batch = timed_examples(self.data.sample(suite, dense).examples, size)
        reference = self._references.setdefault(suite, _TextOnly(dense, suite))
        predictions = self.session.predictor().predict(reference, Task.of(dense, suite, batch))
        steps = max(prediction.length for prediction in predictions)
        timed = [TimedModel(each, self._same_rows(suite, each, batch), steps) for each in (model, over or dense)]
        with timing_alone(suite, size, self.session.settings.tf32):
            meter = SpeedMeter(timed[0], timed[1], suite.decoding, self.session.environment.device, latency.undriven)
            timed_rounds = time_until_quiet(meter.more, MIN_ROUNDS)
            affordable = suite.spec.timing.max_seconds / fmean(each.cost for each in timed_rounds)
            more = int(min(rounds, affordable)) - len(timed_rounds)
            if more > 0:
                timed_rounds += [each for each in meter.more(more) if not each.disturbance]
        self.notices.extend(meter.notices)
        if any(each.disturbance for each in timed_rounds):
            self.notices.append("other work disturbed the timing, so speedups are rough: search on an idle machine")
        self.notices.extend(each.not_checked for each in timed_rounds if each.not_checked)
        speedups = [each.reference / each.candidate for each in timed_rounds if each.reference]
        return intervals.median(speedups, intervals.LEVEL)

    def serving_limits(self, suite: Suite, model: Model) -> list[Limit]:
        """Check the suite's limits on latency, throughput and memory, as its speed test would."""
        limits = self.limits(suite)
        if not any(getattr(limits, key) for key in gates.keys("speed", "absolute")):
            return []
        environment = self.session.environment
        examples = sorted(self.data.sample(suite, model, look=-1).examples, key=lambda example: digest(example.key))
        inputs = [example.asked for example in examples]
        size = suite.timed_batch(environment.effort)
        timing = suite.spec.timing
        with timing_alone(suite, size, self.session.settings.tf32):
            work = partial(model.deployed(suite.decoding), inputs[:1])
            work()
            place = placement.find(model, work)
            streams = limits.max_p95_first_token is not None
            meter = ServingMeter(model, inputs, suite.decoding, environment.device, place, timing.concurrency, streams)
            return timed_limits.serving(meter, limits, size, strict=False, max_seconds=timing.max_seconds)

    def _same_rows(self, suite: Suite, model: Model, batch: Sequence[Example]) -> list[Example]:
        """Return the batch with this model's prompt."""
        by_key = {example.key: example for example in self.data.sample(suite, model).examples}
        return [by_key[example.key] for example in batch]
