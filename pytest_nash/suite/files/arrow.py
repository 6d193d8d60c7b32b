"""Parquet, Arrow, and a split that `datasets` saved as a folder."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.store.pointers import refuse_pointer
from pytest_nash.suite.columns import matches
from pytest_nash.suite.files import arrow_trial, child_process
from pytest_nash.suite.files.arrow_batches import BATCH_ROWS, batches
from pytest_nash.suite.files.arrow_sizes import Size, expanded
from pytest_nash.suite.files.limits import Tally, out_of_memory
from pytest_nash.suite.files.rows import MAX_ROW, Part, Reading, Rows, too_long

STATE = "state.json"
AT_ONCE = Size(values=10**6, bytes=MAX_ROW)  # of several rows that are turned into Python values together
MAX_ROW_VALUES = MAX_ROW // 3  # as text, an entry of a list takes three characters or more


def is_saved_split(path: Path) -> bool:
    return (path / STATE).is_file()


def files(path: Path) -> list[Path]:
    """Return the files that hold the rows: those of a saved split, or else the one given."""
    if not path.is_dir():
        return [path]
    refuse_pointer(path / STATE)
    with _explained(path):
        try:
            entries = json.loads((path / STATE).read_bytes())["_data_files"]
            found = list(dict.fromkeys(path / Path(entry["filename"]).name for entry in entries))
        except (LookupError, TypeError):
            raise ValueError(f"its {STATE} lists no files") from None
    for file in found:
        refuse_pointer(file)
    return found


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    path = part.path
    tally = Tally(files(path))
    number = 0
    decoded = 0
    with _explained(path):
        for batch, size in _slices(path, Size(MAX_ROW_VALUES, tally.max_bytes)):
            if size.values > MAX_ROW_VALUES:
                raise too_long(f"{path}, row {number + 1}")
            decoded += size.bytes
            tally.check_bytes(path, decoded)
            tally.add_values(f"{path}, row {number + 1}", size.values)
            for row in _as_written(batch, wanted).to_pylist():
                number += 1
                if size.bytes > MAX_ROW and sum(map(_length, row.values())) > MAX_ROW:
                    raise too_long(f"{path}, row {number}")
                yield f"{path}, row {number}", row


def _slices(path: Path, row_limit: Size) -> Iterator[tuple[Any, Size]]:
    for batch in _batches(path):
        for start in range(0, len(batch), BATCH_ROWS):
            yield from _halved(batch.slice(start, BATCH_ROWS), row_limit)


def _halved(batch: Any, row_limit: Size) -> Iterator[tuple[Any, Size]]:
    """Yield the batch in parts that are small or are one row, each with its size."""
    size = expanded(batch, row_limit if len(batch) == 1 else AT_ONCE)
    if len(batch) == 1 or not size.exceeds(AT_ONCE):
        yield batch, size
        return
    middle = len(batch) // 2
    yield from _halved(batch.slice(0, middle), row_limit)
    yield from _halved(batch.slice(middle), row_limit)


def _length(value: Any) -> int:
    """A clip is no text, and does not count."""
    return 0 if isinstance(value, dict) and isinstance(value.get("bytes"), bytes) else len(str(value))


def _as_written(batch: Any, wanted: Collection[str]) -> Any:
    """A float32's 3.8 would become 3.799999952316284."""
    import pyarrow

    for place, field in enumerate(batch.schema):
        nested = pyarrow.types.is_list(field.type)
        if (field.type.value_type if nested else field.type) == pyarrow.float32() and matches([field.name], wanted):
            text, double = (pyarrow.list_(kind) if nested else kind for kind in (pyarrow.string(), pyarrow.float64()))
            columns = [*batch.columns[:place], batch[place].cast(text).cast(double), *batch.columns[place + 1 :]]
            batch = pyarrow.RecordBatch.from_arrays(columns, batch.schema.names)
    return batch


def class_names(path: Path, column: str) -> list[str]:
    """The words of a column of class numbers, if `datasets` stored them."""
    with _explained(path), suppress(StopIteration, LookupError, TypeError):
        features = json.loads(next(_batches(path)).schema.metadata[b"huggingface"])["info"]["features"]
        return list(map(str, features[column]["names"]))
    return []


def _batches(path: Path) -> Iterator[Any]:
    is_parquet = not path.is_dir() and path.suffix.lower() not in (".arrow", ".feather")
    for file in files(path):
        arrow_trial.check(file, is_parquet)
        yield from batches(file, is_parquet)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except MemoryError:
        raise out_of_memory(path) from None
    except (pyarrow.ArrowException, ValueError, OSError) as error:
        if any(sign in str(error) for sign in child_process.OUT_OF_MEMORY):
            raise out_of_memory(path) from None
        if isinstance(error, OSError) and error.errno:
            raise
        kind = "a valid saved data set" if path.is_dir() else "valid Parquet or Arrow"
        raise NashError(f"{path} is not {kind} ({first_line(error)}). Write or fetch it again.") from None
