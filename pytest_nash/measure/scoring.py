"""Scoring a model's outputs, and putting two models' scores into one `Measurement`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_nash.core import tool_calls
from pytest_nash.core.example import SILENCE, Example
from pytest_nash.core.metric import Metric, RowScore
from pytest_nash.core.model import Output
from pytest_nash.core.roles import Mode
from pytest_nash.core.secrets import masked_json
from pytest_nash.gate.measurement import DIGITS, Losses, Measurement, MetricRows, Scores, call_hash, output_hash
from pytest_nash.inference.generate import Prediction
from pytest_nash.metrics.defects import defects
from pytest_nash.suite.schema.suite import Suite

LOSS_DIGITS = 4


@dataclass(frozen=True)
class Scored:
    """One model's predictions on some examples, with each metric's score for them."""

    examples: list[Example]
    predictions: list[Prediction]
    rows: dict[str, list[RowScore]]  # by metric
    has_targets: bool = True  # False if a model's outputs stand in for the targets

    @property
    def outputs(self) -> list[Output]:
        return [prediction.output for prediction in self.predictions]

    @property
    def texts(self) -> list[str]:
        """Each output as one text, with its tool calls."""
        return [output.written for output in self.outputs]

    @property
    def silent(self) -> list[bool]:
        """Whether each row's right output is empty, as a transcript of silence is."""
        return [self.has_targets and example.targets == SILENCE for example in self.examples]

    def on(self, metric: Metric) -> MetricRows:
        """Return the rows' statistics for one metric."""
        rows = self.rows[metric.name]
        faults = [sorted(set(masked_json(row.faults))) if row.faults else [] for row in rows]
        return MetricRows.of(metric, [row.stats for row in rows], faults if any(faults) else None)

    def __add__(self, more: "Scored") -> "Scored":
        rows = {name: self.rows.get(name, []) + added for name, added in more.rows.items()}
        return Scored(self.examples + more.examples, self.predictions + more.predictions, rows, more.has_targets)


def score(
    suite: Suite, examples: Sequence[Example], predictions: Sequence[Prediction], metrics: Sequence[Metric]
) -> Scored:
    """Score the predictions on every metric. The suite's `answer` is first extracted from each output and target."""
    with_answers = [replace(example, targets=suite.answers(example.targets)) for example in examples]
    pairs = zip(examples, predictions, strict=True)
    answers = [replace(each.output, text=scored_text(suite, example, each.output)) for example, each in pairs]
    rows = {metric.name: [_rounded(row) for row in metric.score(with_answers, answers)] for metric in metrics}
    return Scored(list(examples), list(predictions), rows, has_targets=bool(suite.spec.reference))


def scored_text(suite: Suite, example: Example, output: Output) -> str:
    """Return the text that metrics see: the output's answer or, where a target has tool calls, all that it wrote."""
    if any(tool_calls.are_in(target) for target in example.targets):
        return output.written
    return suite.answer(output.text)


def _rounded(row: RowScore) -> RowScore:
    return replace(row, stats=[round(value, DIGITS) for value in row.stats])


def with_targets(examples: Sequence[Example], texts: Sequence[str]) -> list[Example]:
    """Return the examples with one of these texts as the target of each."""
    return [replace(example, targets=(text,)) for example, text in zip(examples, texts, strict=True)]


def measurement(metrics: Sequence[Metric], candidate: Scored, reference: Scored | None, mode: Mode) -> Measurement:
    """Return the `Measurement` that is gated and stored. Lengths are in words, unless every model counts tokens."""
    outputs = candidate.outputs + (reference.outputs if reference else [])
    counts_tokens = all(output.tokens for output in outputs)

    def scores(scored: Scored) -> Scores:
        texts = masked_json(scored.texts)
        calls = [sorted(map(call_hash, output.tool_calls)) for output in scored.outputs]
        return Scores(
            metrics={metric.name: scored.on(metric) for metric in metrics},
            tokens=[each.length if counts_tokens else each.words for each in scored.predictions],
            defects=defects(scored.outputs, scored.silent),
            outputs=[output_hash(text) for text in texts],
            texts=texts,
            calls=calls if any(calls) else None,
        )

    target_losses = [prediction.target_loss for prediction in candidate.predictions]
    divergence = _rounded_if_complete(_divergence(candidate, reference)) if reference else None
    return Measurement(
        metrics=tuple(metrics),
        keys=[example.key for example in candidate.examples],
        candidate=scores(candidate),
        reference=scores(reference) if reference else None,
        losses=Losses(_rounded_if_complete(target_losses), divergence),
        mode=mode,
    )


def _divergence(candidate: Scored, reference: Scored) -> list[float | None]:
    """Return for each row the candidate's loss minus the reference's, both on the reference's output."""
    divergence: list[float | None] = []
    for of_candidate, of_reference in zip(candidate.predictions, reference.predictions, strict=True):
        if of_candidate.reference_text_loss is None or of_reference.reference_text_loss is None:
            divergence.append(None)
        else:
            divergence.append(of_candidate.reference_text_loss - of_reference.reference_text_loss)
    return divergence


def _rounded_if_complete(losses: Sequence[float | None]) -> list[float] | None:
    """Return the losses rounded, or None if a row lacks one."""
    known = [round(loss, LOSS_DIGITS) for loss in losses if loss is not None]
    return known if len(known) == len(losses) else None
