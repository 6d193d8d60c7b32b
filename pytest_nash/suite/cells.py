"""Turning a row into text: its key, its cells and its targets, which are the same from any file format."""

from collections.abc import Iterable
from typing import Any

from pytest_nash.core.audio import Audio
from pytest_nash.core.chat import transcript
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.text import without_surrogates
from pytest_nash.suite import chats, structured_targets, templates
from pytest_nash.suite.columns import dig
from pytest_nash.suite.files.rows import Row, blank
from pytest_nash.suite.schema.suite import Suite

KEY_LENGTH = 12


def key(row: Row) -> str:
    """Return the hash that identifies a row. Empty cells do not count."""
    filled_cells = {}
    for column, value in row.items():
        cell = text(value)
        if cell:
            filled_cells[column] = cell
    return digest(filled_cells, KEY_LENGTH)


def text(value: Any) -> str:
    """Return a value as text. Baselines are stored under hashes of that text, so it must never change."""
    if isinstance(value, list):
        return "\n".join(map(text, value))
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).replace("\r\n", "\n")


def texts(row: Row, column: str, place: str) -> list[str]:
    """Return a cell's text, or the text of each entry if the cell holds a list. A mapping is an error."""
    cell = dig(row, column, place)
    values = cell if isinstance(cell, list) else [cell]
    found = []
    for value in values:
        if isinstance(value, dict):
            field = next(iter(value), "text")
            raise NashError(f"{place}: column '{column}' is nested. Name the text inside it, as in {column}.{field}.")
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        is_nan = isinstance(value, float) and blank(value)
        found.append("" if is_nan else without_surrogates(text(value)))
    return found


def fill_template(template: str, row: Row, place: str) -> str:
    """Fill a template with the row's cells. Each entry of a list goes on a line of its own."""
    return templates.render(template, lambda column: "\n".join(texts(row, column, place)))


def slice_name(suite: Suite, row: Row, place: str) -> str:
    """Return the name of the row's slice, which is empty in a suite that has no slices."""
    if suite.spec.slice_by is None:
        return ""
    written = " ".join(texts(row, suite.spec.slice_by, place))
    return " ".join(written.split()) or "(none)"


def clip(suite: Suite, row: Row) -> Audio | None:
    """Return the row's audio clip, or None if the suite has no audio."""
    return row[suite.spec.audio] if suite.spec.audio else None


def targets(suite: Suite, family: str, row: Row, place: str) -> tuple[str, ...]:
    """Return the row's right outputs: its `reference` cells, or their words in `labels`. Blank ones are left out."""
    found = []
    for column in suite.spec.reference:
        structured = structured_targets.read(suite, row, column, place)
        for written in texts(row, column, place) if structured is None else structured:
            cell = written.strip()
            if cell:
                found.append(_label(suite, family, cell, place))
    structured_targets.check(suite, found, place)
    return tuple(found)


def has_written_target(suite: Suite, record: Row, place: str) -> bool:
    """Tell whether a record has a string, even an empty one, in a `reference` column of the file."""
    made_by_suite = {column for example in suite.spec.examples for column in example}
    for column in suite.spec.reference:
        if column in made_by_suite:
            continue
        cell = dig(record, column, place)
        values = cell if isinstance(cell, list) else [cell]
        if any(isinstance(value, str) for value in values):
            return True
    return False


def _label(suite: Suite, family: str, cell: str, place: str) -> str:
    """Return the word that the suite's `labels` give a cell, or the cell itself if there are no labels."""
    labels = suite.spec.labels.of(family)
    if not labels:
        return cell
    if cell in labels:
        return labels[cell]
    by_name = {_normalize_label(name): word for name, word in labels.items()}
    by_word = {_normalize_label(word): word for word in labels.values()}
    word = (by_name | by_word).get(_normalize_label(cell))
    if word is None:
        raise NashError(f"{place}: the label '{cell}' is not among {labels}. Add it to `labels` in {suite.path}.")
    return word


def _normalize_label(label: str) -> str:
    """Return a label in a standard spelling, as a spreadsheet writes true as TRUE, and pandas 1 as 1.0."""
    try:
        return str(float(label))
    except ValueError:
        return label.casefold()


def source(example: Example) -> str:
    """Return the text of the cells that an example's prompt names, without the prompt's own words."""
    return joined(example, example.columns)


def joined(example: Example, columns: Iterable[str]) -> str:
    """Return the text of an example's cells in these columns, each on lines of its own."""
    row = dict(example.row)
    return "\n".join(text for column in columns for text in asked_texts(row, column, example.id, example.chat_column))


def asked_texts(row: Row, column: str, place: str, chat_column: str | None) -> list[str]:
    """Return the texts of a cell that a model is given. A chat is one text, without the assistant's last turn."""
    if column == chat_column:
        return [transcript(chats.read(row, column, place).sent)]
    return texts(row, column, place)
