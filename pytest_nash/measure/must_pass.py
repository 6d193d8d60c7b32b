"""Scoring the rows that must pass. Those that no look covers are scored only here, and enter no statistic."""

from collections.abc import Sequence

from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric, RowScore
from pytest_nash.core.model import Model
from pytest_nash.core.results import FailedRow, MustPassJson
from pytest_nash.core.text import clipped
from pytest_nash.gate.must_pass import SHOWN_LENGTH
from pytest_nash.inference.generate import Prediction, Predictor, Task
from pytest_nash.measure import scoring
from pytest_nash.measure.scoring import Scored
from pytest_nash.suite.marked_rows import MarkedRows
from pytest_nash.suite.schema.suite import Suite


def score(
    model: Model, suite: Suite, metric: Metric, marked: MarkedRows, predictor: Predictor, done: Scored
) -> MustPassJson:
    """Return how many rows must pass, and those that fail. The model is not asked again for the rows in `done`."""
    examples = marked.sample.examples
    predictions = _predictions(model, suite, examples, predictor, done)
    # The examples are as the data has them, so a model's own outputs never stand in for their targets.
    scores = scoring.score(suite, examples, predictions, [metric]).rows[metric.name]
    failed: list[FailedRow] = []
    for name, example, prediction, row in zip(marked.names, examples, predictions, scores, strict=True):
        if not metric.is_right(row) and not _is_a_target(suite, example, prediction):
            reason = _reason(metric, example, row)
            failed.append({"row": name, "input": example.input, "output": prediction.output.written, "reason": reason})
    return {"rows": len(examples), "failed": failed}


def _is_a_target(suite: Suite, example: Example, prediction: Prediction) -> bool:
    """Tell whether the output equals a target word for word. METEOR and BLEU may score even that under 1."""
    of_texts = suite.built_in_metrics - {"tool_calls", "json_schema"}
    compares_with_targets = suite.has_right_outputs and suite.spec.metric_names[0] in of_texts
    text = scoring.scored_text(suite, example, prediction.output)
    return compares_with_targets and text in suite.answers(example.targets)


def _predictions(
    model: Model, suite: Suite, examples: Sequence[Example], predictor: Predictor, done: Scored
) -> list[Prediction]:
    """Return the model's prediction for each example, and run it on those that `done` lacks."""
    by_key = {example.key: prediction for example, prediction in zip(done.examples, done.predictions, strict=True)}
    missing = [example for example in examples if example.key not in by_key]
    if missing:
        task = Task.of(model, suite, missing).without_losses()
        predictions = predictor.predict(model, task, "must_pass")
        by_key |= {example.key: prediction for example, prediction in zip(missing, predictions, strict=True)}
    return [by_key[example.key] for example in examples]


def _reason(metric: Metric, example: Example, row: RowScore) -> str:
    """Say why a row failed: in the metric's own words, or else by its score and its first target."""
    if row.explanation:
        return row.explanation
    gated_score = metric.flipped(metric.row_score(row.stats))
    reason = f"{metric.label} is {metric.shown(gated_score)}"
    if example.targets:
        reason += f" against {clipped(example.targets[0], SHOWN_LENGTH)!r}"
    return reason
