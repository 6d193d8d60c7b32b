"""From rows to examples: splitting, sampling, prompts and references."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.suite import prompts
from pytest_nash.suite.readers import Row
from pytest_nash.suite.schema import Suite
from pytest_nash.suite.sources import Source

T = TypeVar("T")
KEY_LENGTH = 12
ID_COLUMNS = ("id", "idx", "qid", "question_id")
NAMED_ROWS = 3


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


def validation_sample(suite: Suite, source: Source, family: str, limit: int) -> Sample:
    """The rows with the lowest hashes: a sample that no process, file order or larger limit reshuffles."""
    template = suite.template(family)
    unusable: list[str] = []

    def usable() -> Iterator[Example]:
        for key, place, row in _rows(suite, source, "validation"):
            if references := _references(suite, family, row, place):
                name = next((_text(row[column]) for column in ID_COLUMNS if _text(row.get(column))), key)
                size = sum(len(_text(value)) for value in row.values())
                yield Example(key, name, _input(template, row, place), references, size)
            else:
                unusable.append(place)

    examples, seen = [], Counter[str]()
    for example in heapq.nsmallest(limit, usable(), key=lambda example: example.key):
        seen[example.key] += 1
        examples.append(
            replace(example, key=f"{example.key}-{seen[example.key]}") if seen[example.key] > 1 else example
        )
    if not examples:
        raise NashError(f"{source.origin} has no validation row with a reference in {suite.spec.reference}. Add some.")
    named = "; ".join(unusable[:NAMED_ROWS]) + ("; ..." if len(unusable) > NAMED_ROWS else "")
    return Sample(examples, [f"left out {len(unusable)} row(s) with no reference: {named}"] if unusable else [])


def training_inputs(suite: Suite, source: Source, family: str, limit: int) -> list[str]:
    """Distinct training inputs in a seeded order, none of which is also a validation input."""
    seen: set[str] = set()

    def distinct() -> Iterator[tuple[str, str]]:
        for key, text, _, _ in _training_rows(suite, source, family):
            if (content := digest(text)) not in seen:
                seen.add(content)
                yield key, text

    return _enough([text for _, text in heapq.nsmallest(limit, distinct())], source, "")


def training_pairs(suite: Suite, source: Source, family: str, limit: int | None) -> list[tuple[str, str]]:
    """Training inputs with their first references, in a seeded order."""
    pairs = {
        (key, text, references[0])
        for key, text, place, row in _training_rows(suite, source, family)
        if (references := _references(suite, family, row, place))
    }
    return _enough([pair[1:] for pair in sorted(pairs)[:limit]], source, "have a reference and ")


def _training_rows(suite: Suite, source: Source, family: str) -> Iterator[tuple[str, str, str, Row]]:
    template = suite.template(family)
    scored = {digest(_input(template, row, place)) for _, place, row in _rows(suite, source, "validation")}
    for key, place, row in _rows(suite, source, "train"):
        if digest(text := _input(template, row, place)) not in scored:
            yield key, text, place, row


def _enough(rows: list[T], source: Source, condition: str) -> list[T]:
    if len(rows) < 2:
        raise NashError(
            f"{source.origin} has {len(rows)} training row(s) that {condition}are not also validation rows. "
            "Pruning needs at least 2, and does far better with hundreds: add more."
        )
    return rows


def _rows(suite: Suite, source: Source, split: str) -> Iterator[tuple[str, str, Row]]:
    """A split's rows, each with its key and place. A folder that has its own validation file keeps it."""
    plan = suite.spec.data.split
    if plan is None or (source.kind in ("dir", "sample") and "validation" in source.files):
        yield from ((_key(row), place, row) for place, row in source.rows(split))
        return
    keys = [_key(row) for _, row in source.rows("train")]
    if len(keys) <= plan.validation:
        raise NashError(f"{source.origin} has only {len(keys)} rows. Lower `data.split.validation` in {suite.path}.")
    order = sorted(range(len(keys)), key=lambda i: digest([plan.seed, keys[i]]))
    chosen = set(order[: plan.validation] if split == "validation" else order[plan.validation :][: plan.train])
    yield from ((keys[i], place, row) for i, (place, row) in enumerate(source.rows("train")) if i in chosen)


def _key(row: Row) -> str:
    return digest({column: text for column, value in row.items() if (text := _text(value))}, KEY_LENGTH)


def _text(value: Any) -> str:
    """A cell as text, the same from any file format."""
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).replace("\r\n", "\n")


def _cell(row: Row, place: str, column: str) -> Any:
    if column not in row:
        raise NashError(f"{place}: no column '{column}', which the suite names. {suggest(column, row)}")
    value = row[column]
    if any(isinstance(part, dict) for part in (value if isinstance(value, list) else [value])):
        raise NashError(f"{place}: column '{column}' is nested. Name the text inside it under `data.columns`.")
    return value


def _input(template: str, row: Row, place: str) -> str:
    return prompts.render(template, lambda column: _text(_cell(row, place, column)))


def _references(suite: Suite, family: str, row: Row, place: str) -> tuple[str, ...]:
    cells = map(partial(_cell, row, place), suite.spec.reference)
    texts = [_text(value).strip() for cell in cells for value in (cell if isinstance(cell, list) else [cell])]
    return tuple(_label(suite, family, text, place) for text in texts if text)


def _label(suite: Suite, family: str, text: str, place: str) -> str:
    labels = suite.spec.labels.of(family)
    if not labels:
        return text
    words = {word.casefold(): word for word in labels.values()}
    if (word := labels.get(text, words.get(text.casefold()))) is None:
        raise NashError(f"{place}: the label '{text}' is not among {labels}. Add it to `labels` in {suite.path}.")
    return word
