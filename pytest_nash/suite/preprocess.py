"""Turning a file's records into the rows that prompts see, by applying the suite's `examples` and `clean`."""

from collections.abc import Iterator
from string import ascii_uppercase
from typing import NamedTuple

from pytest_nash.core.errors import NashError
from pytest_nash.suite import cells, html_tables, patterns, splitting
from pytest_nash.suite.files.rows import Row, Rows
from pytest_nash.suite.schema.data import Cleaning
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source


class Entry(NamedTuple):
    """A row as prompts see it, with the file's record that it was made from."""

    place: str
    row: Row
    record: Row
    suffix: str = ""  # which of the record's examples this is, as in ".2"

    @property
    def key(self) -> str:
        """The record's key and the suffix. A record's examples sort together, so a sample takes them together."""
        return cells.key(self.record) + self.suffix


def entries(suite: Suite, source: Source, split: str) -> Iterator[Entry]:
    """Yield a split's cleaned rows: one for each record, or one for each of the suite's `examples` in each record.

    The records are divided into splits first, so that a record's examples stay in one split.
    """
    yield from entries_of(suite, splitting.rows(suite, source, split))


def entries_of(suite: Suite, records: Rows) -> Iterator[Entry]:
    """Yield the cleaned rows that these records give."""
    examples = suite.spec.examples
    empty_cells = {column: "" for example in examples for column in example}
    for place, record in records:
        if not examples:
            yield Entry(place, _clean_row(suite, record, place), record)
        for number, example in enumerate(examples, 1):
            made_cells = {column: cells.fill_template(template, record, place) for column, template in example.items()}
            row = empty_cells | record | made_cells
            yield Entry(place, _clean_row(suite, row, place), record, f".{number}")


def _clean_row(suite: Suite, row: Row, place: str) -> Row:
    """Return the row with each column that `clean` names replaced by a list of its cleaned texts."""
    for column, cleaning in suite.spec.clean.items():
        texts = [_clean_text(text, cleaning, f"{suite.path}: clean") for text in cells.texts(row, column, place)]
        if cleaning.lettered:
            texts = _add_letters(texts, column, place)
        row = row | {column: texts}
    return row


def _add_letters(texts: list[str], column: str, place: str) -> list[str]:
    """Put "A. ", "B. " and so on before the texts."""
    if len(texts) > len(ascii_uppercase):
        raise NashError(f"{place}: '{column}' has {len(texts)} entries, and there are 26 letters. Remove some.")
    return [f"{letter}. {text}" for letter, text in zip(ascii_uppercase, texts, strict=False)]


def _clean_text(text: str, cleaning: Cleaning, place: str) -> str:
    if cleaning.html:
        text = html_tables.readable(text)
    for pattern in cleaning.remove:
        text = patterns.remove_matches(pattern, text, place)
    if cleaning.one_line:
        return " ".join(text.split())
    return text.strip()
