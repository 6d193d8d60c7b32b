"""Parquet, Arrow, and a split that `datasets` saved as a folder."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.suite.columns import matches
from pytest_nash.suite.files import rows
from pytest_nash.suite.files.rows import MAX_ROW, Part, Reading, Rows, too_long

STATE = "state.json"
BATCH_ROWS = 256
BUFFER = 2**20  # without one, a whole row group is read at once


def is_saved_split(path: Path) -> bool:
    return (path / STATE).is_file()


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    path, number, size = part.path, 0, 0
    with _explained(path):
        for batch in _batches(path):
            if (size := size + batch.nbytes) > rows.MAX_FILE:
                raise rows.too_large(path, rows.MAX_FILE)
            for start in range(0, len(batch), BATCH_ROWS):
                some = _as_written(batch.slice(start, BATCH_ROWS), wanted, reading)
                large = some.nbytes > MAX_ROW
                for row in some.to_pylist():
                    number += 1
                    if large and sum(map(_length, row.values())) > MAX_ROW:
                        raise too_long(f"{path}, row {number}")
                    yield f"{path}, row {number}", row


def _length(value: Any) -> int:
    """A clip is no text, and does not count."""
    return 0 if isinstance(value, dict) and isinstance(value.get("bytes"), bytes) else len(str(value))


def _as_written(batch: Any, wanted: Collection[str], reading: Reading) -> Any:
    """A float32's 3.8 would become 3.799999952316284."""
    import pyarrow

    for place, field in enumerate(batch.schema):
        nested = pyarrow.types.is_list(field.type)
        if (field.type.value_type if nested else field.type) == pyarrow.float32() and matches([field.name], wanted):
            text, double = (pyarrow.list_(kind) if nested else kind for kind in (pyarrow.string(), pyarrow.float64()))
            columns = [*batch.columns[:place], batch[place].cast(text).cast(double), *batch.columns[place + 1 :]]
            batch = pyarrow.RecordBatch.from_arrays(columns, batch.schema.names)
            reading.corrections[f"reads the float32 column '{field.name}' with its shortest digits"] = None
    return batch


def class_names(path: Path, column: str) -> list[str]:
    """The words of a column of class numbers, if `datasets` stored them."""
    with _explained(path), suppress(StopIteration, LookupError, TypeError):
        features = json.loads(next(_batches(path)).schema.metadata[b"huggingface"])["info"]["features"]
        return list(map(str, features[column]["names"]))
    return []


def _batches(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    if path.suffix.lower() in (".arrow", ".feather"):
        with pyarrow.OSFile(str(path)) as file:
            is_stream = file.read_at(6, 0) != b"ARROW1"
            file.seek(0)
            opened = pyarrow.ipc.open_stream(file) if is_stream else pyarrow.ipc.open_file(file)
            yield from opened if is_stream else map(opened.get_batch, range(opened.num_record_batches))
        return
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
        kind = "a valid saved data set" if path.is_dir() else "valid Parquet or Arrow"
        raise NashError(f"{path} is not {kind} ({first_line(error)}). Write or fetch it again.") from None
