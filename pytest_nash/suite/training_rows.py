"""Drawing the rows to train, tune or choose a model on. Only those drawn are held in memory."""

from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.model import Input, TextOrClip
from pytest_nash.suite import cells, preprocess, slices
from pytest_nash.suite.examples import ExampleSet, find_preambles, make_example, with_length
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source

T = TypeVar("T", TextOrClip, tuple[str, str], tuple[str, str, str], Example)
HELD_OUT_SHARE = 3  # at most one training row in so many
EVENED_FROM = 10  # times as many rows as are wanted


@dataclass(frozen=True)
class TrainingRows(Generic[T]):
    """Training rows, in a seeded order."""

    rows: list[T]
    notices: list[str]


def training_inputs(suite: Suite, source: Source, family: str, limit: int) -> TrainingRows[TextOrClip]:
    """Distinct inputs."""

    def entry(found: preprocess.Entry, text: str) -> tuple[str, TextOrClip]:
        return found.key, cells.clip(suite, found.row) or text

    return _draw(suite, source, family, limit, entry, "")


def training_pairs(suite: Suite, source: Source, family: str, limit: int | None) -> TrainingRows[tuple[str, str]]:
    """Inputs with their first references."""
    if not suite.spec.reference:
        raise NashError(f"{suite.path} has no `reference`, and this training learns from references. Add it.")

    def entry(found: preprocess.Entry, text: str) -> tuple[str, tuple[str, str, str]] | None:
        references = cells.references(suite, family, found.row, found.place)
        return (key := found.key, (key, text, references[0])) if references else None

    drawn = _draw(suite, source, family, limit, entry, "have a reference and ")
    return TrainingRows([entry[1:] for entry in drawn.rows], drawn.notices)


def held_out_sample(suite: Suite, source: Source, family: str, limit: int) -> ExampleSet:
    """Training rows to choose a model on. Whoever prunes must then leave their inputs out."""
    drawn = _training_examples(suite, source, family, HELD_OUT_SHARE * limit)
    return _as_sample(suite, source, family, drawn.rows[: max(1, len(drawn.rows) // HELD_OUT_SHARE)], drawn.notices)


def tuning_sample(suite: Suite, source: Source, family: str, limit: int) -> ExampleSet:
    """Training rows to tune a strategy on, evenly from the slices."""
    drawn = _training_examples(suite, source, family, EVENED_FROM * limit)
    examples = slices.evenly(drawn.rows, limit, lambda example: (example.key, example.slice))
    return _as_sample(suite, source, family, examples, drawn.notices)


def _training_examples(suite: Suite, source: Source, family: str, limit: int) -> TrainingRows[Example]:
    def entry(found: preprocess.Entry, text: str) -> tuple[str, Example] | None:
        example = make_example(suite, family, found)
        return (digest(["held out", cells.key(found.record)]) + found.suffix, example) if example else None

    return _draw(suite, source, family, limit, entry, "can be scored and ")


def _as_sample(suite: Suite, source: Source, family: str, examples: list[Example], notices: list[str]) -> ExampleSet:
    examples = list(map(with_length, examples))
    return ExampleSet(examples, notices, {}, find_preambles(suite, source, family, examples), len(examples))


def _draw(
    suite: Suite,
    source: Source,
    family: str,
    limit: int | None,
    entry: Callable[[preprocess.Entry, str], tuple[str, T] | None],
    condition: str,
) -> TrainingRows[T]:
    """Of each training row whose input is not a validation input too, `entry` gives a key to sort by and a value."""
    import numpy as np

    def asked(found: preprocess.Entry) -> Input:
        return Input(cells.prompt(suite, family, found.row, found.place), cells.clip(suite, found.row))

    inputs = map(asked, preprocess.entries(suite, source, "validation"))
    scored, shared = np.sort(array("q", map(hash, inputs))), 0  # 8 bytes a row

    def entries() -> Iterator[tuple[str, T]]:
        nonlocal shared
        for found in preprocess.entries(suite, source, "train"):
            code = hash(given := asked(found))
            if (at := scored.searchsorted(code)) < len(scored) and scored[at] == code:
                shared += 1
            elif drawn := entry(found, given.text):
                yield drawn

    if len(rows := _lowest(entries(), limit)) < 2:
        raise NashError(
            f"{source.origin} has {len(rows)} training row(s) that {condition}are not also validation rows. "
            "Pruning needs at least 2, and does far better with hundreds: add more."
        )
    left_out = f"left {shared:,} row(s) out of training, as they are in validation too" if shared else None
    return TrainingRows(rows, list(filter(None, [left_out, *source.reading.notices])))


def _lowest(entries: Iterable[tuple[str, T]], limit: int | None) -> list[T]:
    """The distinct entries with the lowest keys."""
    kept: dict[T, str] = {}

    def best() -> list[T]:
        return sorted(kept, key=lambda entry: (kept[entry], entry))[:limit]

    for key, entry in entries:
        kept[entry] = min(key, kept.get(entry, key))
        if limit is not None and len(kept) > 2 * limit:
            kept = {entry: kept[entry] for entry in best()}
    return best()
