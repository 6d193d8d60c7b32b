"""What a data file is read as, and how large it may be."""

from collections.abc import Iterator
from typing import Any

from pytest_nash.core.errors import NashError

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # each with its place, for messages
MAX_ROW = 16_000_000  # characters
MAX_DEPTH = 100  # of lists and objects in a row
MAX_FILE = 50 * 10**9  # bytes


def too_long(place: str, remedy: str = "Shorten it") -> NashError:
    return NashError(f"{place}: a row is longer than the limit of {MAX_ROW:,} characters. {remedy}.")


def too_deep(row: Row) -> bool:
    level: list[Any] = [row]
    for _ in range(MAX_DEPTH):
        inner = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [value for value in inner if isinstance(value, dict | list)]):
            return False
    return True


def blank(value: Any) -> bool:
    """NaN is how pandas writes a missing value."""
    return not value.strip() if isinstance(value, str) else value is None or value != value
