"""Drawing the rows to train, tune or choose a model on. Only those drawn are held in memory."""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.model import Input, TextOrClip
from pytest_nash.suite import asking, cells, preprocess, slices
from pytest_nash.suite.examples import ExampleSet, find_preambles, make_example, with_length
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source

T = TypeVar("T", TextOrClip, tuple[str, str], tuple[str, str, str], Example)
ROWS_PER_HELD_OUT = 3  # at most one in this many training rows is held out
TUNING_POOL_FACTOR = 10  # a tuning sample is drawn evenly from this many times its size


@dataclass(frozen=True)
class TrainingRows(Generic[T]):
    """Training rows, in a seeded order."""

    rows: list[T]
    notices: list[str]


def training_inputs(suite: Suite, source: Source, family: str, limit: int) -> TrainingRows[TextOrClip]:
    """Draw up to `limit` distinct training inputs, as texts or as clips."""

    def keyed_input(entry: preprocess.Entry, prompt: str) -> tuple[str, TextOrClip]:
        return entry.key, cells.clip(suite, entry.row) or prompt

    return _draw(suite, source, family, limit, keyed_input, condition="")


def training_references(suite: Suite, source: Source, family: str, inputs: Collection[TextOrClip]) -> dict[str, str]:
    """Return the first target of each of these training inputs that has one, if the targets are text to imitate.

    Pruning needs no references, so a row whose reference cannot be read is left out, and is no error.
    """
    if not suite.targets_are_whole_outputs:
        return {}
    wanted = set(inputs)
    references: dict[str, str] = {}
    for entry in preprocess.entries(suite, source, "train"):
        prompt = asking.model_input(suite, family, entry.row, entry.place).text
        if prompt not in wanted:
            continue
        try:
            targets = cells.targets(suite, family, entry.row, entry.place)
        except NashError:
            continue
        if targets:
            # Among rows with the same input, the choice must not depend on their order in the file.
            references[prompt] = min(targets[0], references.get(prompt, targets[0]))
    return references


def training_pairs(suite: Suite, source: Source, family: str, limit: int | None) -> TrainingRows[tuple[str, str]]:
    """Draw training inputs, each with its first target. With no limit, take them all."""
    if not suite.spec.reference:
        raise NashError(f"{suite.path} has no `reference`, and this training learns from references. Add it.")
    if suite.has_assertions:
        raise NashError(f"{suite.path} has assertions, and this training learns from right outputs. Use another suite.")

    def keyed_pair(entry: preprocess.Entry, prompt: str) -> tuple[str, tuple[str, str, str]] | None:
        targets = cells.targets(suite, family, entry.row, entry.place)
        if not targets:
            return None
        key = entry.key
        # The value holds the key too, so that different rows with the same prompt and target are all kept.
        return key, (key, prompt, targets[0])

    drawn = _draw(suite, source, family, limit, keyed_pair, condition="have a reference and ")
    pairs = [(prompt, target) for _, prompt, target in drawn.rows]
    return TrainingRows(pairs, drawn.notices)


def held_out_sample(suite: Suite, source: Source, family: str, limit: int) -> ExampleSet:
    """Draw training rows to choose a model on. The caller must then leave their inputs out of pruning."""
    drawn = _training_examples(suite, source, family, ROWS_PER_HELD_OUT * limit)
    count = max(1, len(drawn.rows) // ROWS_PER_HELD_OUT)
    return _as_example_set(suite, source, family, drawn.rows[:count], drawn.notices)


def rows_beside_held_out(suite: Suite, source: Source, family: str, limit: int) -> list[Example]:
    """Draw training rows that `held_out_sample` leaves, under the same limit."""
    rows = _training_examples(suite, source, family, ROWS_PER_HELD_OUT * limit).rows
    count = max(1, len(rows) // ROWS_PER_HELD_OUT)
    held_out = {example.asked for example in rows[:count]}
    return [example for example in rows[count:] if example.asked not in held_out]


def tuning_sample(suite: Suite, source: Source, family: str, limit: int) -> ExampleSet:
    """Draw training rows to tune a strategy on, evenly from the slices."""
    drawn = _training_examples(suite, source, family, TUNING_POOL_FACTOR * limit)
    examples = slices.evenly(drawn.rows, limit, lambda example: (example.key, example.slice))
    return _as_example_set(suite, source, family, examples, drawn.notices)


def _training_examples(suite: Suite, source: Source, family: str, limit: int) -> TrainingRows[Example]:
    """Draw training rows that can be scored. They are shuffled differently from the rows to train on."""

    def keyed_example(entry: preprocess.Entry, prompt: str) -> tuple[str, Example] | None:
        example = make_example(suite, family, entry)
        if example is None:
            return None
        key = digest(["held out", cells.key(entry.record)]) + entry.suffix
        return key, example

    return _draw(suite, source, family, limit, keyed_example, condition="can be scored and ")


def _as_example_set(
    suite: Suite, source: Source, family: str, examples: list[Example], notices: list[str]
) -> ExampleSet:
    examples = [with_length(example) for example in examples]
    preambles = find_preambles(suite, source, family, examples)
    return ExampleSet(examples, notices, preambles=preambles, available=len(examples))


def _draw(
    suite: Suite,
    source: Source,
    family: str,
    limit: int | None,
    keyed: Callable[[preprocess.Entry, str], tuple[str, T] | None],
    condition: str,
) -> TrainingRows[T]:
    """Draw from the training rows whose input is not a validation input too.

    `keyed` takes such a row and its prompt. It returns a key to sort by and the value to draw, or None to skip the row.
    `condition` describes the rows that `keyed` accepts, for the error message when there are too few.
    """
    import numpy as np

    def model_input(entry: preprocess.Entry) -> Input:
        return asking.model_input(suite, family, entry.row, entry.place)

    # A sorted array of hashes takes 8 bytes a row, far less than a set.
    hashes = (hash(model_input(entry)) for entry in preprocess.entries(suite, source, "validation"))
    validation_hashes = np.sort(array("q", hashes))
    shared_count = 0

    def is_in_validation(given: Input) -> bool:
        input_hash = hash(given)
        position = validation_hashes.searchsorted(input_hash)
        return bool(position < len(validation_hashes) and validation_hashes[position] == input_hash)

    def keyed_values() -> Iterator[tuple[str, T]]:
        nonlocal shared_count
        for entry in preprocess.entries(suite, source, "train"):
            given = model_input(entry)
            if is_in_validation(given):
                shared_count += 1
                continue
            keyed_value = keyed(entry, given.text)
            if keyed_value:
                yield keyed_value

    rows = _take_lowest(keyed_values(), limit)
    if len(rows) < 2:
        raise NashError(
            f"{source.origin} has {len(rows)} training row(s) that {condition}are not also validation rows. "
            "Pruning needs at least 2, and does far better with hundreds: add more."
        )
    notices = []
    if shared_count:
        notices.append(f"left {shared_count:,} row(s) out of training, as they are in validation too")
    notices.extend(source.reading.notices)
    return TrainingRows(rows, notices)


def _take_lowest(keyed_values: Iterable[tuple[str, T]], limit: int | None) -> list[T]:
    """Return the `limit` distinct values with the lowest keys, in key order. Memory holds about twice that many."""
    lowest_keys: dict[T, str] = {}  # by value

    def lowest_values() -> list[T]:
        return sorted(lowest_keys, key=lambda value: (lowest_keys[value], value))[:limit]

    for key, value in keyed_values:
        lowest_keys[value] = min(key, lowest_keys.get(value, key))
        if limit is not None and len(lowest_keys) > 2 * limit:
            lowest_keys = {kept: lowest_keys[kept] for kept in lowest_values()}
    return lowest_values()
