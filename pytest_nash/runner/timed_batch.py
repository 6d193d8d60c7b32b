"""The batch that a speed item times: its baseline's rows, or rows like them, so that it survives data edits."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_nash.core.example import Example
from pytest_nash.core.model import Model
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.speed import Speed, TimedRow
from pytest_nash.measure.data import RunData
from pytest_nash.measure.speed import timed_examples
from pytest_nash.runner.item import Item
from pytest_nash.runner.stored_rows import rows_hash
from pytest_nash.suite.known_rows import KnownRows, question
from pytest_nash.suite.schema.suite import Suite

MAX_LENGTH_DIFFERENCE = 0.2  # the share by which a stand-in's input may differ in length from the removed row's


@dataclass(frozen=True)
class TimedBatch:
    suite: Suite
    data: RunData
    keys: list[str]
    matches_baseline: bool = False  # it has the baseline's rows, or rows of their lengths
    has_stand_ins: bool = False

    def examples(self, model: Model) -> list[Example]:
        """Return the batch with this model's prompt."""
        by_key = {example.key: example for example in self.data.sample(self.suite, model).examples}
        return [by_key[key] for key in self.keys]


def timed_row(example: Example) -> TimedRow:
    """Return what a baseline records of a timed row. A clip's length is in milliseconds, and a text's in characters."""
    return TimedRow(example.identity, example.size if example.audio else len(example.input))


def usual(item: Item) -> TimedBatch:
    """Return the batch of a run without a baseline: rows of the median length."""
    suite = item.job.suite
    examples = timed_examples(item.data.sample(suite, item.first).examples, suite.timed_batch(item.environment.effort))
    return TimedBatch(suite, item.data, [example.key for example in examples])


def like(item: Item, baseline: Baseline, old: Speed) -> TimedBatch:
    """Return the baseline's batch, with a stand-in of about the same length for each row that is gone.

    If a row has no stand-in, return the usual batch.
    """
    suite = item.job.suite
    data = item.data
    examples = data.sample(suite, item.first).examples
    if baseline.is_format_1:
        return _like_format_1(item, baseline, examples)
    # A row's target has no bearing on its speed, so a timed row is known by its question alone.
    wanted = dict.fromkeys(question(row.identity) for row in old.timed)
    if not wanted.keys() <= {question(example.identity) for example in examples}:
        data = data.with_first(KnownRows(list(wanted), match_by="question"))
        examples = data.sample(suite, item.first).examples
    by_question = {question(example.identity): example for example in examples}
    keys = []
    for row in old.timed:
        example = by_question.get(question(row.identity)) or _stand_in(row, examples)
        if example is None:
            return usual(item)
        keys.append(example.key)
    has_stand_ins = not wanted.keys() <= by_question.keys()
    return TimedBatch(suite, data, keys, matches_baseline=True, has_stand_ins=has_stand_ins)


def _stand_in(row: TimedRow, examples: Sequence[Example]) -> Example | None:
    """Return the example that is nearest in length to a removed row, or None if none is near enough."""

    def length_difference(example: Example) -> float:
        return abs(timed_row(example).length - row.length)

    nearest = min(examples, key=length_difference)
    return nearest if length_difference(nearest) <= MAX_LENGTH_DIFFERENCE * row.length else None


def _like_format_1(item: Item, baseline: Baseline, examples: Sequence[Example]) -> TimedBatch:
    """Find a format 1 baseline's batch from its hash, or else return the usual batch.

    That batch was consecutive rows in order of size, so each starting row is tried.
    """
    batch = usual(item)
    by_size = sorted(examples, key=lambda example: example.size)
    for start in range(len(by_size)):
        rows = [by_size[(start + row) % len(by_size)] for row in range(len(batch.keys))]
        if rows_hash(rows) == baseline.content["first_look"]["rows"]:
            return TimedBatch(batch.suite, batch.data, [example.key for example in rows], matches_baseline=True)
    return batch
