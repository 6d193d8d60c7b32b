"""Parquet, and a split that `datasets` saved as a folder."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.suite.files.rows import MAX_ROW, Rows, too_long

STATE = "state.json"
BATCH_ROWS = 256
BUFFER = 2**20  # without one, a whole row group is read at once


def read(path: Path, wanted: Collection[str]) -> Rows:
    number = 0
    with _explained(path):
        for batch in _batches(path):
            for start in range(0, len(batch), BATCH_ROWS):
                some = batch.slice(start, BATCH_ROWS)
                large = some.nbytes > MAX_ROW
                for row in some.to_pylist():
                    number += 1
                    if large and sum(len(str(value)) for value in row.values()) > MAX_ROW:
                        raise too_long(f"{path}, row {number}")
                    yield f"{path}, row {number}", row


def class_names(path: Path, column: str) -> list[str]:
    """The words of a column of class numbers, if `datasets` stored them."""
    with _explained(path), suppress(StopIteration, LookupError, TypeError):
        features = json.loads(next(_batches(path)).schema.metadata[b"huggingface"])["info"]["features"]
        return list(map(str, features[column]["names"]))
    return []


def _batches(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    if not path.is_dir():
        with ParquetFile(path, buffer_size=BUFFER, pre_buffer=False) as file:
            yield from file.iter_batches(BATCH_ROWS, use_threads=False)
        return
    try:
        names = [Path(entry["filename"]).name for entry in json.loads((path / STATE).read_bytes())["_data_files"]]
    except (LookupError, TypeError):
        raise ValueError(f"its {STATE} lists no files") from None
    for name in names:
        with pyarrow.OSFile(str(path / name)) as file:
            yield from pyarrow.ipc.open_stream(file)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, ValueError) as error:
        kind = "a valid saved data set" if path.is_dir() else "valid Parquet"
        raise NashError(f"{path} is not {kind} ({first_line(error)}). Write or fetch it again.") from None
