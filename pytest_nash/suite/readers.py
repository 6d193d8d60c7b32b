"""Rows from a data file."""

import csv
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, first_line

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # each with its place, for messages
MAX_CELL = 2**27


def read_rows(path: Path) -> Rows:
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise NashError(f"{path}: unknown kind of file. Use one of {', '.join(READERS)}.")
    try:
        for place, row in reader(path):
            if not isinstance(row, dict):
                raise NashError(f"{place}: a row must be an object with a key per column, not {type(row).__name__}.")
            yield place, row
    except UnicodeDecodeError:
        raise NashError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise NashError(f"Cannot read {path}: {error.strerror or error}. Check the suite's `data`.") from None


def _decode(text: str, path: Path, first: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first + error.lineno - 1
        raise NashError(f"{path}:{line}: not valid JSON ({error.msg}, column {error.colno}). Mend that line.") from None


def _json_lines(path: Path) -> Rows:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield f"{path}:{number}", _decode(line.rstrip(), path, number)


def _json(path: Path) -> Rows:
    text = path.read_text(encoding="utf-8-sig")
    if text.lstrip().startswith("["):
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(_decode(text, path, 1), 1))
    else:  # `datasets` writes JSON Lines under this suffix
        yield from _json_lines(path)


def _delimited(path: Path, delimiter: str) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, strict=True, skipinitialspace=True)
        records = (cells for cells in reader if any(cell.strip() for cell in cells))
        try:
            header = [name.strip() for name in next(records, [])]
            if repeated := [name for name in header if name and header.count(name) > 1]:
                raise NashError(f"{path}:{reader.line_num}: two columns are named '{repeated[0]}'. Rename one.")
            for cells in records:
                if len(cells) != len(header):
                    raise NashError(
                        f"{path}:{reader.line_num}: {len(cells)} cells under a header of {len(header)}. The first line "
                        f"must name the columns, separated by {delimiter!r}, and a cell that holds one must be quoted."
                    )
                yield (
                    f"{path}:{reader.line_num}",
                    {name: cell for name, cell in zip(header, cells, strict=True) if name},
                )
        except csv.Error as error:
            raise NashError(
                f"{path}:{reader.line_num}: {error}. Separate cells by {delimiter!r}, and double a quote inside quotes."
            ) from None


def _parquet(path: Path) -> Rows:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except pyarrow.ArrowInvalid as error:
        raise NashError(f"{path} is not valid Parquet ({first_line(error)}). Write or fetch it again.") from None


READERS: dict[str, Callable[[Path], Rows]] = {
    ".jsonl": _json_lines,
    ".json": _json,
    ".csv": partial(_delimited, delimiter=","),
    ".tsv": partial(_delimited, delimiter="\t"),
    ".parquet": _parquet,
}
