"""Measuring quality: running the models on a suite's rows, look by look. It reads no baseline."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from pytest_nash.core.example import Example
from pytest_nash.core.metric import Correction, Metric
from pytest_nash.core.model import Model
from pytest_nash.core.progress import say
from pytest_nash.core.results import ExampleJson, MetricSummary
from pytest_nash.core.roles import NAMES, Mode, Role, by_role
from pytest_nash.core.secrets import masked_json
from pytest_nash.gate.looks import Look
from pytest_nash.gate.measurement import Measurement
from pytest_nash.inference.generate import Predictor, Task
from pytest_nash.inference.strategy_model import StrategyModel
from pytest_nash.measure import lines, scoring
from pytest_nash.measure.data import RunData
from pytest_nash.measure.scoring import Scored
from pytest_nash.measure.usage import Usage
from pytest_nash.suite.schema.suite import Suite

NOTHING_SCORED = Scored([], [], {})


class QualityMeter:
    """Scores a candidate, and any reference model, on one suite. Each look adds rows to those already scored.

    `stored_targets` are a baseline's outputs, by row key. They stand in for targets when one model runs alone
    on a suite that has none.
    """

    def __init__(
        self,
        candidate: Model,
        reference: Model | None,
        mode: Mode,
        suite: Suite,
        data: RunData,
        predictor: Predictor,
        stored_targets: Mapping[str, str] | None = None,
        metrics: Sequence[Metric] | None = None,
    ) -> None:
        self._candidate = candidate
        self._reference = reference
        self._mode = mode
        self._suite = suite
        self._data = data
        self._predictor = predictor
        self._stored_targets = stored_targets
        self._first_model = reference or candidate
        self._looks = data.looks(suite, self._first_model)
        self._looks_done = 0
        self.sample = data.sample(suite, self._first_model)
        self.metrics = metrics or data.metrics(suite, self.sample.examples)
        self.notices: list[str] = []  # from the metrics, about the rows scored so far
        self.candidate = NOTHING_SCORED
        self.reference = NOTHING_SCORED if reference else None

    @property
    def examples(self) -> list[Example]:
        """The examples scored so far, with the prompts that the run's first model got."""
        return (self.reference or self.candidate).examples

    @property
    def chance(self) -> float | None:
        """The accuracy of guessing on the examples scored so far, or None if it is unknown."""
        chances = self.sample.chances
        return fmean(chances[example.slice] for example in self.examples) if chances else None

    def measure(self, rows: int) -> Look:
        """Score further looks until at least `rows` rows are scored, and return the scores of them all."""
        while len(self.examples) < rows:
            self._score_next_look()
            self.notices = self._check_rows()
        run = scoring.measurement(self.metrics, self.candidate, self.reference, self._mode)
        slice_names = {example.key: example.slice for example in self.examples}
        counts = [output.tokens for output in self.candidate.outputs if output.tokens]
        look = Look(run, slice_names, output_tokens=counts if len(counts) == len(run.keys) else None)
        if not run.metric.exact_match:
            return look
        # Slices are compared with guessing, as a slice's few rows would overstate its commonest answer's share.
        chance = self.chance if any(slice_names.values()) else None
        return replace(look, majority=self._majority_share(), chance=chance)

    def scored_otherwise_before(self, correction: Correction) -> bool:
        """Return whether the first metric would have scored any of these outputs differently before the correction."""
        metric = self.metrics[0]
        uncorrected = replace(metric, row_stats=correction.earlier, batch_scores=None)
        for scored in by_role(self.reference, self.candidate).values():
            rescored = scoring.score(self._suite, scored.examples, scored.predictions, [uncorrected])
            earlier_stats = [row.stats for row in rescored.rows[metric.name]]
            current_stats = [row.stats for row in scored.rows[metric.name]]
            if earlier_stats != current_stats:
                return True
        return False

    def against_own_outputs(self) -> Measurement:
        """Score a lone model's outputs against themselves, for a baseline whose texts are the next run's targets."""
        texts = self.candidate.texts
        examples = scoring.with_targets(self.examples, texts)
        scored = scoring.score(self._suite, examples, self.candidate.predictions, self.metrics)
        run = scoring.measurement(self.metrics, scored, None, self._mode)
        return replace(run, texts_are_targets=True)

    def again(self) -> "QualityMeter":
        """Return a new meter for the same rows. For a lone model without targets, this run's texts serve as targets."""
        targets = None
        if self._reference is None and not self._suite.spec.reference:
            keys = [example.key for example in self.examples]
            targets = dict(zip(keys, masked_json(self.candidate.texts), strict=True))
        return QualityMeter(
            self._candidate,
            self._reference,
            self._mode,
            self._suite,
            self._data,
            self._predictor,
            targets,
            self.metrics,
        )

    def usage(self) -> dict[Role, Usage]:
        """Return how each model that ran was called."""
        models = by_role(self._reference, self._candidate)
        return {
            role: Usage(models[role], scored.examples, scored.outputs, self._suite.decoding)
            for role, scored in by_role(self.reference, self.candidate).items()
        }

    def report(self, look: Look) -> tuple[dict[str, MetricSummary], list[ExampleJson]]:
        """Return each metric's summary and each example's line, at the latest look. Any follow-up is asked now."""
        totals = lines.metric_summaries(self.metrics, look.measurement, self.candidate)
        example_lines = lines.example_lines(self._suite, self.metrics, self.candidate, self.reference)
        if self._suite.follow_up is None or not self._follow_ups(self._first_model):
            return totals, example_lines
        follow_up_totals, follow_up_lines = self._ask_follow_ups(self._suite.follow_up)
        parent_lines = [line for line, example in zip(example_lines, self.examples, strict=True) if example.follow_up]
        for line, follow_up in zip(parent_lines, follow_up_lines, strict=False):
            line["follow_up"] = follow_up
        return totals | follow_up_totals, example_lines

    def _check_rows(self) -> list[str]:
        """Have each metric check each model's rows so far, and return their notices."""
        notices = []
        for role, scored in by_role(self.reference, self.candidate).items():
            whose = f" on the {NAMES[self._mode].of(role)} model" if self.reference else ""
            notices += [metric.check_rows(scored.rows[metric.name], whose) for metric in self.metrics]
        return [notice for notice in notices if notice]

    def _follow_ups(self, model: Model) -> list[Example]:
        """Return the second questions of the first look's rows."""
        examples = self._data.sample(self._suite, model).examples
        return [example.follow_up for example in examples if example.follow_up]

    def _ask_follow_ups(self, suite: Suite) -> tuple[dict[str, MetricSummary], list[ExampleJson]]:
        """Run and score the follow-ups, and return their summaries and their lines."""
        metrics = self._data.metrics(suite, self._follow_ups(self._first_model))
        candidate, reference = self._score_both(suite, metrics, self._follow_ups)
        run = scoring.measurement(metrics, candidate, reference, self._mode)
        totals = lines.metric_summaries(metrics, run, candidate)
        for summary in totals.values():
            summary["examples"] = len(run.keys)
        return totals, lines.example_lines(suite, metrics, candidate, reference)

    def _majority_share(self) -> float:
        """Return the share of the rows that have the commonest target."""
        counts = Counter(target for example in self.examples for target in set(example.targets))
        return max(counts.values()) / len(self.examples)

    def _score_next_look(self) -> None:
        suite = self._suite
        look = self._looks_done
        done = {example.key for example in self.examples}
        if done:
            say(f"  {suite.name}: going on from {len(done):,} to {self._looks[look]:,} rows")

        def new_examples(model: Model) -> list[Example]:
            return [example for example in self._data.sample(suite, model, look).examples if example.key not in done]

        self.sample = self._data.sample(suite, self._first_model, look)
        candidate, reference = self._score_both(suite, self.metrics, new_examples)
        self.candidate += candidate
        if self.reference and reference:
            self.reference += reference
        self._looks_done += 1

    def _score_both(
        self, suite: Suite, metrics: Sequence[Metric], examples_for: Callable[[Model], list[Example]]
    ) -> tuple[Scored, Scored | None]:
        """Run and score the candidate and any reference model, and return their scores in that order.

        The reference runs first, as scoring the candidate needs the reference's outputs.
        """
        examples = examples_for(self._candidate)
        if self._reference is None:
            return self._score(self._candidate, "", suite, metrics, examples), None
        names = NAMES[self._mode]
        reference = self._score(self._reference, names.reference, suite, metrics, examples_for(self._reference))
        candidate = self._score(self._candidate, names.candidate, suite, metrics, examples, reference.texts)
        return candidate, reference

    def _score(
        self,
        model: Model,
        name: str,
        suite: Suite,
        metrics: Sequence[Metric],
        examples: list[Example],
        reference_texts: list[str] | None = None,
    ) -> Scored:
        """Run and score one model. If the suite has no targets, the reference's or baseline's outputs stand in."""
        is_follow_up = suite is not self._suite
        if is_follow_up and isinstance(model, StrategyModel):
            model = model.plain  # a follow-up is one call
        task = Task.of(model, suite, examples, reference_texts, alone=self._reference is None)
        predictions = self._predictor.predict(model, task, name)
        if suite.borrows_targets:
            texts = [prediction.output.written for prediction in predictions]
            targets = reference_texts or self._stand_in_targets(examples, texts)
            examples = scoring.with_targets(examples, targets)
        return scoring.score(suite, examples, predictions, metrics)

    def _stand_in_targets(self, examples: Sequence[Example], outputs: list[str]) -> list[str]:
        """Return the baseline's outputs for these examples or, if there are none, the model's own."""
        if not self._stored_targets:
            return outputs
        targets = []
        for example, output, masked in zip(examples, outputs, masked_json(outputs), strict=True):
            stored = self._stored_targets.get(example.key, masked)  # a new row has none
            # A baseline's texts have their secrets masked. An output that differs only in that has not changed.
            targets.append(output if stored == masked else stored)
        return targets
