"""Limits on how far a data file may expand, so that a small file cannot take long to read or fill the memory."""

from collections.abc import Iterable
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.core.text import shown_size
from pytest_nash.suite.files import rows

# Each limit is the larger of two figures: a fixed one, and one for each byte of the file.
BYTES = 250 * 10**6
BYTES_PER_BYTE = 200
ROWS = 100_000
ROWS_PER_BYTE = 1
VALUES = 5_000_000
VALUES_PER_BYTE = 50

EMPTY_ROWS = 1_100_000  # a spreadsheet may export all of its 1,048,576 rows
EMPTY_ROWS_PER_ROW = 10  # each filled row allows this many more
REMEDY = "Remove what is empty or repeated in it, or save it as JSON Lines without compression"


class Tally:
    """Counts the rows and values that are read from a file, and raises an error where they pass a limit."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.size = sum(file.stat().st_size for file in files)
        self.max_bytes = min(rows.MAX_FILE, max(BYTES, BYTES_PER_BYTE * self.size))
        self._max_rows = max(ROWS, ROWS_PER_BYTE * self.size)
        self._max_values = max(VALUES, VALUES_PER_BYTE * self.size)
        self._rows = 0
        self._empty_rows = 0
        self._values = 0

    def check_bytes(self, path: Path, count: int) -> None:
        """Refuse a file that has expanded to `count` bytes, if that is too many."""
        if count > rows.MAX_FILE:
            raise rows.too_large(path, rows.MAX_FILE)
        if count > self.max_bytes:
            raise self._too_much(str(path), shown_size(self.max_bytes))

    def add_row(self, place: str) -> None:
        self._rows += 1
        if self._rows > self._max_rows:
            raise self._too_much(place, f"{self._max_rows:,} rows")

    def add_empty_row(self, place: str) -> None:
        self._empty_rows += 1
        if self._empty_rows > EMPTY_ROWS + EMPTY_ROWS_PER_ROW * self._rows:
            raise NashError(f"{place}: the file has more than {EMPTY_ROWS:,} empty rows up to here. Remove them.")

    def add_values(self, place: str, count: int) -> None:
        self._values += count
        if self._values > self._max_values:
            raise self._too_much(place, f"{self._max_values:,} values")

    def _too_much(self, place: str, limit: str) -> NashError:
        """Return the error for a file that has passed a limit."""
        return NashError(
            f"{place}: the file expands to more than {limit}, the limit for one of {shown_size(self.size)}. {REMEDY}."
        )


def out_of_memory(path: Path) -> NashError:
    """Return the error for a file whose reading used up the memory."""
    return NashError(f"{path}: the memory ran out while reading it. Give a part of it, or free some memory.")
