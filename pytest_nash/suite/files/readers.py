"""Rows from a data file of any kind."""

from collections.abc import Callable, Collection
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import respelled
from pytest_nash.suite.files import arrow, delimited, encodings, json_rows
from pytest_nash.suite.files.rows import MAX_DEPTH, MAX_FILE, Rows, blank, too_deep

Reader = Callable[[Path, Collection[str]], Rows]
READERS: dict[str, Reader] = {
    ".jsonl": json_rows.read,
    ".json": json_rows.read,
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".parquet": arrow.read,
}


def is_saved_split(path: Path) -> bool:
    return (path / arrow.STATE).is_file()


def reader(path: Path) -> Reader:
    if (found := arrow.read if is_saved_split(path) else READERS.get(path.suffix.lower())) is None:
        raise NashError(f"{path}: unknown kind of file. Use one of {', '.join(READERS)}, or a saved `datasets` folder.")
    return found


def read_rows(path: Path, wanted: tuple[str, ...] = ()) -> Rows:
    """Those that are not empty. The `wanted` columns tell the header from a title, and are found in any spelling."""
    try:
        if (size := path.stat().st_size) > MAX_FILE:
            raise NashError(f"{path} has {size / 1e9:.0f} GB; the limit is {MAX_FILE / 1e9:.0f}. Give a part of it.")
        for place, row in reader(path)(path, wanted):
            if row is not None and not isinstance(row, dict):
                raise NashError(f"{place}: a row must be an object with a key per column, not {type(row).__name__}.")
            if row and too_deep(row):
                raise NashError(f"{place}: a value is nested deeper than the limit of {MAX_DEPTH}. Flatten that row.")
            if row and not all(map(blank, row.values())):
                yield place, respelled(row, wanted, place)
    except OSError as error:
        raise NashError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None


def encoding_notice(path: Path) -> str | None:
    """No file says that it is in Windows-1252, so that is a guess."""
    if reader(path) is not arrow.read and encodings.encoding(path) == encodings.WINDOWS:
        return f"{path.name} is not UTF-8, and was read as Windows-1252"
    return None
