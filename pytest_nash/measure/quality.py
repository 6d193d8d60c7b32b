"""Measuring quality: both models' outputs on a suite, and their scores. It reads no baseline."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from pytest_nash.core.digest import digest
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Correction, Metric, Stats
from pytest_nash.core.model import Model, Output
from pytest_nash.core.progress import say
from pytest_nash.core.results import ROLES, ExampleJson, MetricSummary, Role
from pytest_nash.core.roles import NAMES, Mode
from pytest_nash.core.secrets import masked_json
from pytest_nash.gate import summaries
from pytest_nash.gate.looks import Measured
from pytest_nash.gate.quality_record import DIGITS, Losses, Quality, Scores
from pytest_nash.inference.generate import Prediction, Predictor, Task
from pytest_nash.inference.steps import Answer
from pytest_nash.inference.strategy_model import StrategyModel
from pytest_nash.measure.data import RunData
from pytest_nash.measure.usage import Usage, steps
from pytest_nash.metrics.defects import defects
from pytest_nash.suite.schema.suite import Suite

LOSS_DIGITS = 4
NAMED_TEXTS = 5


@dataclass(frozen=True)
class Scored:
    """One model's work on some examples."""

    examples: list[Example]
    predictions: list[Prediction]
    stats: dict[str, list[Stats]]  # by metric
    has_references: bool = True  # of the suite's own

    @property
    def outputs(self) -> list[Output]:
        return [prediction.output for prediction in self.predictions]

    @property
    def answers(self) -> list[Answer]:
        """Its outputs, if they are a strategy's."""
        return [output for output in self.outputs if isinstance(output, Answer)]

    @property
    def silent(self) -> list[bool]:
        """Whether each row's right output is empty, as a transcript of silence is."""
        return [self.has_references and example.targets == ("",) for example in self.examples]

    def gated_scores(self, metric: Metric) -> list[float]:
        return metric.gated_scores(self.stats[metric.name])

    def __add__(self, more: "Scored") -> "Scored":
        stats = {name: self.stats.get(name, []) + rows for name, rows in more.stats.items()}
        return Scored(self.examples + more.examples, self.predictions + more.predictions, stats, more.has_references)


def score(
    model: Model,
    suite: Suite,
    examples: Sequence[Example],
    metrics: Sequence[Metric],
    predictor: Predictor,
    dense: Scored | None = None,
    mode: Mode = "pruned",
) -> Scored:
    """Without `dense`, this is the dense model. If the suite has no references, that one's outputs serve."""
    dense_texts, names = [output.text for output in dense.outputs] if dense else None, NAMES[mode]
    name = "" if mode == "alone" else names.pruned if dense else names.dense
    predictions = predictor.predict(model, Task.of(model, suite, examples, dense_texts, mode == "alone"), name)
    if not suite.spec.reference:
        examples = _referring_to(dense_texts or [prediction.output.text for prediction in predictions], examples)
    return _scored(suite, examples, predictions, metrics)


def _referring_to(texts: Sequence[str], examples: Sequence[Example]) -> list[Example]:
    return [replace(example, targets=(text,)) for example, text in zip(examples, texts, strict=True)]


def _scored(
    suite: Suite, examples: Sequence[Example], predictions: list[Prediction], metrics: Sequence[Metric]
) -> Scored:
    answers = [suite.answer(prediction.output.text) for prediction in predictions]
    references = [suite.answers(example.targets) for example in examples]
    stats = {
        metric.name: [_row_stats(metric, *pair) for pair in zip(answers, references, strict=True)] for metric in metrics
    }
    return Scored(list(examples), predictions, stats, bool(suite.spec.reference))


def _row_stats(metric: Metric, answer: str, references: Sequence[str]) -> Stats:
    """A row whose references were all narrowed to nothing gets the worst score."""
    if not references and metric.aggregate is None:
        return [metric.flipped(0.0)]
    return [round(value, DIGITS) for value in metric.row_stats(answer, references or [""])]


def record(
    metric: Metric, dense: Scored, pruned: Scored, first_look: int | None = None, mode: Mode = "pruned"
) -> Quality:
    """What is gated and stored. Lengths are in words, unless both models count tokens."""
    counted = all(output.tokens for output in (*dense.outputs, *pruned.outputs))

    def scores(scored: Scored) -> Scores:
        return Scores(
            scored.gated_scores(metric),
            [prediction.length if counted else prediction.words for prediction in scored.predictions],
            defects(scored.outputs, scored.silent),
            digest(masked_json([output.text for output in scored.outputs[:first_look]])),
            scored.stats[metric.name] if metric.aggregate else None,
        )

    def whole(losses: list[float]) -> list[float] | None:
        return [round(loss, LOSS_DIGITS) for loss in losses] if len(losses) == len(dense.examples) else None

    reference = [row.reference_loss for row in pruned.predictions if row.reference_loss is not None]
    divergence = [
        ours.dense_text_loss - theirs.dense_text_loss
        for ours, theirs in zip(pruned.predictions, dense.predictions, strict=True)
        if ours.dense_text_loss is not None and theirs.dense_text_loss is not None
    ]
    keys = [example.key for example in dense.examples]
    return Quality(
        metric,
        keys,
        scores(dense),
        scores(pruned),
        Losses(whole(reference), whole(divergence)),
        mode,
    )


class QualityMeter:
    """The models' scores on one suite, which grow look by look. One model alone is both dense and pruned."""

    def __init__(
        self,
        models: Sequence[Model],
        mode: Mode,
        suite: Suite,
        data: RunData,
        predictor: Predictor,
        references: Mapping[str, str] | None = None,
    ) -> None:
        """`references`, by key, are for one model alone on a suite that has none."""
        self._models, self._suite, self._data, self._predictor = models, suite, data, predictor
        self._mode, self._references = mode, references
        self._looks, self._done = data.looks(suite, models[0]), 0
        self.sample = data.sample(suite, models[0])
        self.metrics = data.metrics(suite, self.sample.examples)
        self.dense = self.pruned = Scored([], [], {})

    def measure(self, rows: int) -> Measured:
        """Score that many rows in all."""
        while len(self.dense.examples) < rows:
            self._score_next_look()
        run = record(self.metrics[0], self.dense, self.pruned, self._looks[0], self._mode)
        slice_names = {example.key: example.slice for example in self.dense.examples}
        if not run.metric.exact_match:
            return Measured(run, slice_names)
        # A slice's few rows would overstate its commonest answer, so there a guess is the measure.
        return Measured(run, slice_names, self._majority, self.chance if any(slice_names.values()) else None)

    def scored_otherwise_before(self, correction: Correction) -> bool:
        """Whether the gated metric gave any of these outputs another score before that correction."""
        metric = self.metrics[0]
        earlier = [replace(metric, row_stats=correction.earlier)]
        return any(
            _scored(self._suite, now.examples, now.predictions, earlier).stats[metric.name] != now.stats[metric.name]
            for now in (self.dense, self.pruned)
        )

    def as_references(self) -> Quality:
        """A lone model's outputs with their texts, scored against themselves, as the next run is to be."""
        texts = {row.key: output.text for row, output in zip(self.dense.examples, self.dense.outputs, strict=True)}
        examples = _referring_to(list(texts.values()), self.dense.examples)
        scored = _scored(self._suite, examples, self.dense.predictions, self.metrics[:1])
        return replace(record(self.metrics[0], scored, scored, mode=self._mode), texts=texts)

    @property
    def chance(self) -> float | None:
        """The accuracy of guessing."""
        chances = self.sample.chances
        return fmean(chances[example.slice] for example in self.dense.examples) if chances else None

    def usage(self) -> dict[Role, Usage]:
        """One model alone is under both keys."""
        sides = zip(self._models, (self.dense, self.pruned), strict=False)
        found = [Usage(model, scored.examples, scored.outputs, self._suite.decoding) for model, scored in sides]
        return {"dense": found[0], "pruned": found[-1]}

    def report(self) -> tuple[dict[str, MetricSummary], list[ExampleJson]]:
        """Each metric's summary and each example's line. The suite's follow-up question is asked now."""
        totals, lines = _report(self._suite, self.metrics, self.dense, self.pruned)
        places = [place for place, example in enumerate(self.dense.examples) if example.follow_up]
        if self._suite.follow_up is None or not places:
            return totals, lines
        follow_up = self._suite.follow_up
        first_look = [self._data.sample(self._suite, model).examples for model in self._models]
        asked = [[example.follow_up for example in examples if example.follow_up] for examples in first_look]
        if not asked[0]:
            return totals, lines
        metrics = self._data.metrics(follow_up, asked[0])
        plain = [model.plain if isinstance(model, StrategyModel) else model for model in self._models]
        more_totals, more_lines = _report(follow_up, metrics, *self._score_both(plain, follow_up, metrics, asked))
        for place, line in zip(places, more_lines, strict=False):
            lines[place]["follow_up"] = line
        for summary in more_totals.values():
            summary["examples"] = len(more_lines)
        return totals | more_totals, lines

    @property
    def _majority(self) -> float:
        counts = Counter(reference for example in self.dense.examples for reference in set(example.targets))
        return max(counts.values()) / len(self.dense.examples)

    def _score_next_look(self) -> None:
        suite, done = self._suite, {example.key for example in self.dense.examples}
        if done:
            say(f"  {suite.name}: going on from {len(done):,} to {self._looks[self._done]:,} rows")
        samples = [self._data.sample(suite, model, self._done) for model in self._models]
        new = [[example for example in sample.examples if example.key not in done] for sample in samples]
        dense, pruned = self._score_both(self._models, suite, self.metrics, new)
        self.sample, self.dense, self.pruned = samples[0], self.dense + dense, self.pruned + pruned
        self.pruned = self.dense if self._mode == "alone" else self.pruned
        self._done += 1

    def _score_both(
        self, models: Sequence[Model], suite: Suite, metrics: Sequence[Metric], examples: Sequence[Sequence[Example]]
    ) -> tuple[Scored, Scored]:
        """`examples` are each model's."""
        dense = score(models[0], suite, examples[0], metrics, self._predictor, mode=self._mode)
        if self._mode != "alone":
            return dense, score(models[1], suite, examples[1], metrics, self._predictor, dense, self._mode)
        if self._references:
            texts = [self._references[example.key] for example in dense.examples]
            # A baseline holds its texts masked. One that is otherwise the same is no change.
            outputs = [output.text for output in dense.outputs]
            rows = zip(texts, outputs, masked_json(outputs), strict=True)
            texts = [output if text == masked else text for text, output, masked in rows]
            dense = _scored(suite, _referring_to(texts, dense.examples), dense.predictions, metrics)
        return dense, dense


def _report(
    suite: Suite, metrics: Sequence[Metric], dense: Scored, pruned: Scored
) -> tuple[dict[str, MetricSummary], list[ExampleJson]]:
    corpus = [metric.name for metric in metrics if metric.aggregate]

    def line(row: int, example: Example) -> ExampleJson:
        texts = dense.predictions[row].output.text, pruned.predictions[row].output.text
        found: ExampleJson = {
            "id": example.id,
            "key": example.key,
            "input": example.input,
            "references": list(example.targets),
            "dense": texts[0],
            "pruned": texts[1],
            "scores": {
                metric.name: {
                    "dense": metric.row_score(dense.stats[metric.name][row]),
                    "pruned": metric.row_score(pruned.stats[metric.name][row]),
                }
                for metric in metrics
            },
        }
        if corpus:
            found["stats"] = {name: list(pruned.stats[name][row]) for name in corpus}
        if example.audio:
            found["input"] = " ".join(filter(None, [f"[{example.audio.name}]", example.input]))
        if example.slice:
            found["slice"] = example.slice
        if suite.spec.answer:
            found["answers"] = {"dense": suite.answer(texts[0]), "pruned": suite.answer(texts[1])}
        if answers:
            found["steps"] = {role: steps(rows[row]) for role, rows in answers.items()}
            found["notes"] = {role: list(rows[row].notes) for role, rows in answers.items()}
        return found

    alone = dense is pruned
    ran = list(zip(ROLES, (dense, pruned), strict=True))[alone:]
    answers = {role: scored.answers for role, scored in ran if scored.answers}
    totals = {
        metric.name: summaries.of_metric(metric, dense.gated_scores(metric), pruned.gated_scores(metric), alone)
        for metric in metrics
    }
    counts = {len(example.targets) for example in dense.examples}
    for metric in metrics:
        if signature := metric.cite(min(counts) if len(counts) == 1 else None) if metric.cite else metric.signature:
            totals[metric.name]["signature"] = signature
    return totals, [line(row, example) for row, example in enumerate(dense.examples)]


def unknown_tokens(model: Model, examples: Sequence[Example]) -> tuple[dict[str, int] | None, str | None]:
    """How many there are in the inputs and in the references, and a warning if there are any."""
    if model.unknown_tokens(examples[0].input) is None:
        return None, None
    lost = Counter[str]()

    def count(text: str) -> int:
        lost.update(unknown := [part.strip()[:20] for part in model.unknown_tokens(text) or ()])
        return len(unknown)

    inputs = [count(example.input) for example in examples]
    references = [sum(map(count, example.targets)) for example in examples]
    commonest = " ".join(text for text, _ in lost.most_common(NAMED_TEXTS))
    warning = (
        f"the model cannot read or write {lost.total():,} unknown token(s), in {sum(map(bool, inputs))} input(s) "
        f"and the references of {sum(map(bool, references))}, such as: {commonest}"
    )
    return {"inputs": sum(inputs), "references": sum(references)}, warning if lost else None
