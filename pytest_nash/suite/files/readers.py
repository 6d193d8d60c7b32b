"""Rows from a data file of any kind."""

from collections.abc import Callable, Collection
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.store.pointers import refuse_pointer
from pytest_nash.suite.columns import respell_columns
from pytest_nash.suite.files import arrow, column_types, compression, delimited, json_rows, parallel, rows, workbooks
from pytest_nash.suite.files.limits import Tally, out_of_memory
from pytest_nash.suite.files.rows import Part, Reading, Rows, blank, count_values

Reader = Callable[[Part, Collection[str], Reading], Rows]
READERS: dict[str, Reader] = {
    **dict.fromkeys((".jsonl", ".json", ".ndjson"), json_rows.read),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), delimited.read),
    **dict.fromkeys((".parquet", ".arrow", ".feather"), arrow.read),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbooks.read),
}
# The types that a reader's format can only write as text.
AS_TEXT: dict[Reader, tuple[type, ...]] = {delimited.read: (list, float), workbooks.read: (list,)}


def reader(path: Path) -> Reader | None:
    """Return the reader for a file or a saved split, or None if its kind is unknown."""
    if arrow.is_saved_split(path):
        return arrow.read
    suffix = compression.suffix(path)
    if suffix in READERS:
        return READERS[suffix]
    if parallel.files(path):
        return parallel.read
    return None


def read_rows(part: Part | Path, wanted: tuple[str, ...] = (), reading: Reading | None = None) -> Rows:
    """Yield the rows of a data file that are not empty, each with its place.

    The `wanted` columns are matched in any spelling. They also help to find a header that has a title above it.
    """
    if isinstance(part, Path):
        part = Part(part)
    reading = reading or Reading()
    try:
        refuse_pointer(part.path)
        if part.path.stat().st_size > rows.MAX_FILE:
            raise rows.too_large(part.path, rows.MAX_FILE)
        read = reader(part.path)
        if read is None:
            raise NashError(
                f"{part.path}: unknown kind of file. Use one of {', '.join(READERS)}, parallel text such as "
                "val.source and val.target, or a folder. Unpack a tar archive first."
            )
        tally = Tally(_files(part.path, read))
        found = read(part, wanted, reading)
        checked = _check_rows(found, wanted, dict(part.added), tally)
        yield from column_types.parse_columns(checked, wanted, reading, part.path, AS_TEXT.get(read, ()), tally)
    except MemoryError:
        raise out_of_memory(part.path) from None
    except OSError as error:
        file = error.filename or part.path
        raise NashError(f"Cannot read {file}: {error.strerror or error}. Check the path.") from None


def _files(path: Path, read: Reader) -> list[Path]:
    """Return the files that a reader will read for the path. Refuse any that is only a pointer to its content."""
    if read is arrow.read:
        return arrow.files(path)
    files = parallel.files(path) if read is parallel.read else [path]
    for file in files:
        refuse_pointer(file)
    return files


def _check_rows(found: Rows, wanted: tuple[str, ...], added: dict[str, str], tally: Tally) -> Rows:
    """Count the rows against the limits. Yield the filled ones, with the `added` columns and the wanted spelling."""
    for place, row in found:
        if row is not None and not isinstance(row, dict):
            raise NashError(f"{place}: a row must be an object with a key per column, not {type(row).__name__}.")
        if not row or all(map(blank, row.values())):
            tally.add_empty_row(place)
            continue
        tally.add_row(place)
        tally.add_values(place, count_values(row, place))
        if added:
            row = added | row
        yield place, respell_columns(row, wanted, place)
