"""A data file's first rows, and the texts in each of their columns."""

import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import fmean
from typing import Any

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.suite import cells, clips, headerless
from pytest_nash.suite.columns import dig
from pytest_nash.suite.files import delimited, literals
from pytest_nash.suite.files.readers import read_rows, reader
from pytest_nash.suite.files.rows import Part, Reading, Row, Rows

ROWS = 2000  # how many rows a table's head has at most
MIN_CHOICES = 2
MAX_CHOICES = 10
TOKENS_PER_WORD = 1.6
TOKENS_PER_BYTE = 0.5  # outside ASCII, where tokenizers know fewer words and a script may have no spaces


@dataclass(frozen=True)
class Table:
    """A data set as the guesses see it: its files, its first rows, and the texts in those rows."""

    parts: Sequence[Part]  # the files of every split
    named: tuple[str, ...]  # the columns that the user gave
    reading: Reading
    header: list[str]  # names for the columns if the files have no header, and otherwise empty
    head: list[Row]  # the first rows of the first file
    texts: dict[str, list[str]]  # the head's non-empty texts, by the name that a suite would give their column

    def __str__(self) -> str:
        return str(self.parts[0])

    def rows(self) -> Rows:
        """Yield every row of every file as `(place, row)`, with a place such as "train.csv:12"."""
        for part in self.parts:
            yield from _rows(part, self.header, self.named, self.reading)

    def first_rows(self) -> Rows:
        """Yield as many rows as the head has, each with its place."""
        yield from islice(self.rows(), len(self.head))

    def cell(self, row: Row, path: str) -> list[str]:
        """Return the texts at a path in a row, such as `messages.1.content`."""
        return [text for _, text in _leaves(value_at(row, path))]

    def column(self, path: str) -> list[str]:
        """Return the texts at a path in all of the first rows."""
        return [text for row in self.head for text in self.cell(row, path)]

    def mean_tokens(self, column: str) -> float:
        """Return the mean length of the column's texts, in estimated tokens."""
        return fmean(likely_tokens(text) for text in self.texts[column])

    def is_numeric(self, column: str) -> bool:
        try:
            for text in self.texts[column]:
                float(text)
        except ValueError:
            return False
        return True

    def holds_clips(self, column: str) -> bool:
        """Return whether every text in the column names an audio file."""
        if column not in self.texts:
            return False
        return all(text.lower().endswith(clips.SUFFIXES) for text in self.texts[column])

    def columns_to_parse(self, column: str) -> list[str]:
        """Return `[root]` if the path's root column holds lists as text, which a suite must parse, or else `[]`."""
        root = column.partition(".")[0]
        return [root] if any(isinstance(row.get(root), str) for row in self.head) else []


def read(parts: Sequence[Part], named: tuple[str, ...], reading: Reading) -> Table:
    """Read the head of the first file. A column that the user named must have something in it."""
    header = _header_for_mmlu(parts[0], reading)
    head = [row for _, row in islice(_rows(parts[0], header, named, reading), ROWS)]
    texts: dict[str, list[str]] = {}
    for row in head:
        for name, text in _leaves(row):
            texts.setdefault(name, []).append(text)
    table = Table(parts, named, reading, header, head, texts)
    for name in named:
        if name not in texts and not table.column(name):  # which finds a path, and a column of objects
            raise NashError(f"{table} has no column '{name}' with anything in it. {suggest(name, texts)}")
    return table


def value_at(row: Row, path: str) -> Any:
    """Return the value at a path, which may lead into a list that is held as text. Return None if there is none."""
    root = path.partition(".")[0]
    if path not in row and isinstance(row.get(root), str):
        row = row | {root: as_list(row[root])}
    try:
        return dig(row, path, "")
    except NashError:
        return None


def as_list(cell: Any) -> list[Any]:
    """Return the list that a cell holds, as a value or as text. Any other cell gives an empty list."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError):
            cell = literals.parse(cell)
    return cell if isinstance(cell, list) else []


def _rows(part: Part, header: list[str], named: tuple[str, ...], reading: Reading) -> Rows:
    """Return the rows of a file, under the names in `header` if the file has no header of its own."""
    if header:
        return headerless.read(part, header, reading)
    return read_rows(part, named, reading)


def _header_for_mmlu(part: Part, reading: Reading) -> list[str]:
    """Return names for the columns of a file in MMLU's first form, or an empty list for any other file.

    That form has no header. Each line is a question, its choices and the right letter.
    """
    if reader(part.path) is not delimited.read:
        return []
    try:
        records = [record for _, record in islice(headerless.records(part, reading), ROWS)]
    except NashError:  # the usual reader may manage, and otherwise says why not
        return []
    if not records:
        return []
    width = len(records[0])
    choice_count = width - 2  # without the question and the answer
    if not MIN_CHOICES <= choice_count <= MAX_CHOICES:
        return []
    letters = list(string.ascii_uppercase[:choice_count])
    if all(len(record) == width and record[-1].strip() in letters for record in records):
        return ["question", *letters, "answer"]
    return []


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield `(path, text)` for each non-empty text nested in a value. The entries of a list share its path."""
    if isinstance(value, dict) and set(value) == {"bytes", "path"}:  # the Hub's form of a file
        yield path, value["path"] or clips.SUFFIXES[0]  # a file with no name is taken for a clip
    elif isinstance(value, dict):
        for key, entry in value.items():
            inner_path = f"{path}.{key}" if path else key
            yield from _leaves(entry, inner_path)
    elif isinstance(value, list):
        for entry in value:
            yield from _leaves(entry, path)
    else:
        text = cells.text(value).strip()
        if text:
            yield path, text


def likely_tokens(text: str) -> float:
    """Return a generous estimate of a text's length in tokens, for any tokenizer and script."""
    all_bytes = len(text.encode(errors="replace"))
    ascii_bytes = len(text.encode("ascii", errors="ignore"))
    other_bytes = all_bytes - ascii_bytes
    return TOKENS_PER_WORD * len(text.split()) + TOKENS_PER_BYTE * other_bytes
