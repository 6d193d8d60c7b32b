"""What a data file is read as, and how large it may be."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.core.text import shown_size

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # each with its place, for messages
MAX_ROW = 16_000_000  # characters
MAX_DEPTH = 100  # of lists and objects in a row
NESTED = (dict, list)
NESTED_VALUES = 10  # a list or an object costs as much time and memory as that many plain values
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
    """What a suite says about reading its files, and what reading them has had to say."""

    encoding: str | None = None
    literals: Mapping[str, bool] = field(default_factory=dict)  # by column: whether its cells are parsed
    labelled: Collection[str] = ()  # columns whose `labels` take 1.0 for 1 already
    audio: str | None = None  # the column of clips
    notices: dict[str, None] = field(default_factory=dict)


def too_large(path: Path, limit: int) -> NashError:
    return NashError(f"{path} is too large: the limit is {shown_size(limit)}, once decompressed. Give a part of it.")


def too_long(place: str, remedy: str = "Shorten it") -> NashError:
    return NashError(f"{place}: a row is longer than the limit of {MAX_ROW:,} characters. {remedy}.")


def count_values(value: Any, place: str) -> int:
    """Count the values in a row or a cell, at every depth. Nesting past the limit is an error."""
    count = 0
    level = [value] if isinstance(value, NESTED) else []
    for _ in range(MAX_DEPTH):
        count += NESTED_VALUES * len(level) + sum(map(len, level))
        inner = (entry for outer in level for entry in (outer.values() if isinstance(outer, dict) else outer))
        level = [entry for entry in inner if isinstance(entry, NESTED)]
        if not level:
            return count
    raise NashError(f"{place}: a value is nested deeper than the limit of {MAX_DEPTH}. Flatten that row.")


def blank(value: Any) -> bool:
    """NaN is how pandas writes a missing value."""
    return not value.strip() if isinstance(value, str) else value is None or value != value
