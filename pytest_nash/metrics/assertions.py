"""The share of outputs that meet all of their rows' assertions, which are in the `reference` columns."""

from collections.abc import Sequence

from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric, MetricSettings, RowScore
from pytest_nash.core.model import Output
from pytest_nash.suite import assertions


def make(name: str, settings: MetricSettings) -> Metric:
    return Metric(name, batch_scores=_scores)


def _scores(examples: Sequence[Example], outputs: Sequence[Output]) -> list[RowScore]:
    return [_score(example, output.text) for example, output in zip(examples, outputs, strict=True)]


def _score(example: Example, output: str) -> RowScore:
    """Score 1 if the output meets every assertion of its row. Otherwise score 0, and list the failed assertions."""
    if not example.targets:
        return RowScore([0.0], "the row has no assertion")
    try:
        parsed = [assertions.parse(cell, example.row) for cell in example.targets]
        failed = [str(assertion) for assertion in parsed if not assertion.holds(output)]
    except NashError as error:
        raise NashError(f"row {example.id}: {error}") from None
    if failed:
        return RowScore([0.0], f"fails {' and '.join(failed)}")
    return RowScore([1.0])
