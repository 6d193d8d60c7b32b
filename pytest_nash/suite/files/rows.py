"""The types that all readers share, and the limits on the size of a row and of a file."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.core.text import shown_size

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # each row with its place, such as "train.csv:12", for messages
MAX_ROW = 16_000_000  # characters
MAX_DEPTH = 100  # of lists and objects in a row
NESTED = (dict, list)
NESTED_VALUES = 10  # a list or an object costs as much time and memory as this many plain values
MAX_FILE = 50 * 10**9  # bytes, once decompressed


@dataclass(frozen=True)
class Part:
    """A file, a saved data set, or one sheet of a workbook. A split may have several."""

    path: Path
    sheet: str | None = None
    added: tuple[tuple[str, str], ...] = ()  # columns that its folders' names give, as in lang=en/

    def __str__(self) -> str:
        return f"{self.path}#{self.sheet}" if self.sheet else str(self.path)


@dataclass(frozen=True, eq=False)
class Reading:
    """A suite's settings for reading its files, and the notices that reading them gives."""

    encoding: str | None = None
    literals: Mapping[str, bool] = field(default_factory=dict)  # by column: whether its cells are parsed
    labelled: Collection[str] = ()  # columns with `labels`, which need no parsing to match 1.0 with 1
    audio: str | None = None  # the column of clips
    notices: dict[str, None] = field(default_factory=dict)  # used as an ordered set


def too_large(path: Path, limit: int) -> NashError:
    """Return the error for a file that has more than `limit` bytes once it is decompressed."""
    return NashError(f"{path} is too large: the limit is {shown_size(limit)}, once decompressed. Give a part of it.")


def too_long(place: str, remedy: str = "Shorten it") -> NashError:
    """Return the error for a row that is longer than the limit."""
    return NashError(f"{place}: a row is longer than the limit of {MAX_ROW:,} characters. {remedy}.")


def count_values(value: Any, place: str) -> int:
    """Count the values inside a row or a cell, at every depth. Nesting past the limit is an error.

    Each list or object adds NESTED_VALUES to the count. A cell that is neither counts as 0.
    """
    count = 0
    level = [value] if isinstance(value, NESTED) else []  # the lists and objects at one depth
    for _ in range(MAX_DEPTH):
        next_level = []
        for container in level:
            count += NESTED_VALUES + len(container)
            entries = container.values() if isinstance(container, dict) else container
            for entry in entries:
                if isinstance(entry, NESTED):
                    next_level.append(entry)
        if not next_level:
            return count
        level = next_level
    raise NashError(f"{place}: a value is nested deeper than the limit of {MAX_DEPTH}. Flatten that row.")


def blank(value: Any) -> bool:
    """Return whether a cell is empty: only white space, None, or NaN, which pandas writes for a missing value."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value  # only NaN differs from itself
