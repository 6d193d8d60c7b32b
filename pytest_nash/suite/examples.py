"""Drawing the rows to score and to train on. Only those drawn are held in memory."""

import heapq
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from pytest_nash.core.errors import NashError
from pytest_nash.suite import cells, splitting
from pytest_nash.suite.readers import encoding_notice
from pytest_nash.suite.rows import Row
from pytest_nash.suite.schema import Suite
from pytest_nash.suite.sources import Source

T = TypeVar("T", str, tuple[str, str], tuple[str, str, str])
ID_COLUMNS = ("id", "idx", "qid", "question_id")
NAMED_ROWS = 3
WRITTEN_LIST = re.compile(r"""\[["'].*["']\]""", re.DOTALL)


@dataclass(frozen=True)
class Example:
    key: str  # a hash of the row, so that it outlasts a change of prompt or of row order
    name: str
    input: str
    references: tuple[str, ...]
    size: int  # the row's length, whatever the prompt


@dataclass(frozen=True)
class Sample:
    examples: list[Example]
    notices: list[str]


@dataclass(frozen=True)
class Drawn(Generic[T]):
    """Training rows, in a seeded order."""

    rows: list[T]
    notices: list[str]


def validation_sample(suite: Suite, source: Source, family: str, limit: int) -> Sample:
    """The rows with the lowest hashes: a sample that no process, file order or larger limit reshuffles."""
    unusable, places = 0, []

    def usable() -> Iterator[Example]:
        nonlocal unusable
        for place, row in splitting.rows(suite, source, "validation"):
            if references := cells.references(suite, family, row, place):
                key = cells.key(row)
                name = next(filter(None, (cells.text(row.get(column)) for column in ID_COLUMNS)), key)
                size = sum(len(cells.text(value)) for value in row.values())
                yield Example(key, name, cells.prompt(suite, family, row, place), references, size)
            elif (unusable := unusable + 1) <= NAMED_ROWS:
                places.append(place)

    examples, seen = [], Counter[str]()
    for example in heapq.nsmallest(limit, usable(), key=lambda example: example.key):
        seen[example.key] += 1
        examples.append(
            replace(example, key=f"{example.key}-{seen[example.key]}") if seen[example.key] > 1 else example
        )
    if not examples:
        raise NashError(f"{source.origin} has no validation row with a reference in {suite.spec.reference}. Add some.")
    notices = [
        splitting.notice(suite, source),
        encoding_notice(source.files.get("validation") or source.files["train"]),
    ]
    if unusable:
        named = "; ".join(places) + ("; ..." if unusable > NAMED_ROWS else "")
        notices.append(f"left out {unusable} row(s) with no reference: {named}")
    if all(WRITTEN_LIST.fullmatch(example.references[0]) for example in examples):
        notices.append("the references look like lists, but are scored as text; JSON Lines or Parquet keeps a list")
    return Sample(examples, list(filter(None, notices)))


def training_inputs(suite: Suite, source: Source, family: str, limit: int) -> Drawn[str]:
    """Distinct inputs."""
    return _draw(suite, source, family, limit, lambda key, text, place, row: text, "")


def training_pairs(suite: Suite, source: Source, family: str, limit: int | None) -> Drawn[tuple[str, str]]:
    """Inputs with their first references."""

    def entry(key: str, text: str, place: str, row: Row) -> tuple[str, str, str] | None:
        references = cells.references(suite, family, row, place)
        return (key, text, references[0]) if references else None

    drawn = _draw(suite, source, family, limit, entry, "have a reference and ")
    return Drawn([entry[1:] for entry in drawn.rows], drawn.notices)


def _draw(
    suite: Suite,
    source: Source,
    family: str,
    limit: int | None,
    entry: Callable[[str, str, str, Row], T | None],
    condition: str,
) -> Drawn[T]:
    """The `entry` of each training row whose input is not a validation input too."""
    import numpy as np

    inputs = (cells.prompt(suite, family, row, place) for place, row in splitting.rows(suite, source, "validation"))
    scored, shared = np.sort(array("q", map(hash, inputs))), 0  # 8 bytes a row

    def entries() -> Iterator[tuple[str, T]]:
        nonlocal shared
        for place, row in splitting.rows(suite, source, "train"):
            text = cells.prompt(suite, family, row, place)
            if (at := scored.searchsorted(hash(text))) < len(scored) and scored[at] == hash(text):
                shared += 1
            elif (own := entry(key := cells.key(row), text, place, row)) is not None:
                yield key, own

    if len(rows := _lowest(entries(), limit)) < 2:
        raise NashError(
            f"{source.origin} has {len(rows)} training row(s) that {condition}are not also validation rows. "
            "Pruning needs at least 2, and does far better with hundreds: add more."
        )
    left_out = f"left {shared:,} row(s) out of training, as they are in validation too" if shared else None
    return Drawn(rows, list(filter(None, [left_out, encoding_notice(source.files["train"])])))


def _lowest(entries: Iterable[tuple[str, T]], limit: int | None) -> list[T]:
    """The distinct entries with the lowest keys."""
    kept: dict[T, str] = {}

    def best() -> list[T]:
        return sorted(kept, key=lambda own: (kept[own], own))[:limit]

    for key, own in entries:
        kept[own] = min(key, kept.get(own, key))
        if limit is not None and len(kept) > 2 * limit:
            kept = {own: kept[own] for own in best()}
    return best()
