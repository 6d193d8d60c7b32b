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
AT_ONCE = Size(values=10**6, bytes=MAX_ROW)  # the limit on several rows that are turned into Python values together
MAX_ROW_VALUES = MAX_ROW // 3  # as text, an entry of a list takes three characters or more


def is_saved_split(path: Path) -> bool:
    """Return whether the path is a folder in which `datasets` saved a split."""
    return (path / STATE).is_file()


def files(path: Path) -> list[Path]:
    """Return the files that hold the rows: those of a saved split, or else the one given."""
    if not path.is_dir():
        return [path]
    refuse_pointer(path / STATE)
    with _explain_errors(path):
        try:
            entries = json.loads((path / STATE).read_bytes())["_data_files"]
            listed = [path / Path(entry["filename"]).name for entry in entries]
        except (LookupError, TypeError):
            raise ValueError(f"its {STATE} lists no files") from None
    unique = list(dict.fromkeys(listed))
    for file in unique:
        refuse_pointer(file)
    return unique


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    """Yield the rows of a Parquet file, an Arrow file or a saved split, each with its place."""
    path = part.path
    tally = Tally(files(path))
    row_limit = Size(MAX_ROW_VALUES, tally.max_bytes)
    number = 0
    decoded_bytes = 0
    with _explain_errors(path):
        for batch, size in _small_batches(path, row_limit):
            first_place = f"{path}, row {number + 1}"
            if size.values > MAX_ROW_VALUES:
                raise too_long(first_place)
            decoded_bytes += size.bytes
            tally.check_bytes(path, decoded_bytes)
            tally.add_values(first_place, size.values)
            for row in _widen_floats(batch, wanted).to_pylist():
                number += 1
                place = f"{path}, row {number}"
                may_be_too_long = size.bytes > MAX_ROW  # only then is the row worth measuring as text
                if may_be_too_long and sum(_text_length(value) for value in row.values()) > MAX_ROW:
                    raise too_long(place)
                yield place, row


def _small_batches(path: Path, row_limit: Size) -> Iterator[tuple[Any, Size]]:
    """Yield the data in batches that are small or are one row, each with its size as Python values."""
    for batch in _batches(path):
        for start in range(0, len(batch), BATCH_ROWS):
            yield from _halve_until_small(batch.slice(start, BATCH_ROWS), row_limit)


def _halve_until_small(batch: Any, row_limit: Size) -> Iterator[tuple[Any, Size]]:
    """Halve a batch until each part is within AT_ONCE or is one row. Yield each part with its size.

    A lone row's size is counted only until it passes `row_limit`.
    """
    is_one_row = len(batch) == 1
    size = expanded(batch, row_limit if is_one_row else AT_ONCE)
    if is_one_row or not size.exceeds(AT_ONCE):
        yield batch, size
        return
    middle = len(batch) // 2
    yield from _halve_until_small(batch.slice(0, middle), row_limit)
    yield from _halve_until_small(batch.slice(middle), row_limit)


def _text_length(value: Any) -> int:
    """Return the length of a cell as text. An audio clip is no text, and counts as 0."""
    is_clip = isinstance(value, dict) and isinstance(value.get("bytes"), bytes)
    return 0 if is_clip else len(str(value))


def _widen_floats(batch: Any, wanted: Collection[str]) -> Any:
    """Convert the wanted float32 columns to float64 by way of text, so that 3.8 does not become 3.799999952316284."""
    import pyarrow

    for index, field in enumerate(batch.schema):
        is_list = pyarrow.types.is_list(field.type)
        value_type = field.type.value_type if is_list else field.type
        if value_type != pyarrow.float32() or not matches([field.name], wanted):
            continue
        text_type = pyarrow.string()
        double_type = pyarrow.float64()
        if is_list:
            text_type = pyarrow.list_(text_type)
            double_type = pyarrow.list_(double_type)
        columns = list(batch.columns)
        columns[index] = batch[index].cast(text_type).cast(double_type)
        batch = pyarrow.RecordBatch.from_arrays(columns, batch.schema.names)
    return batch


def class_names(path: Path, column: str) -> list[str]:
    """Return the names that `datasets` stored for a column of class numbers, or an empty list if there are none."""
    with _explain_errors(path), suppress(StopIteration, LookupError, TypeError):
        first_batch = next(_batches(path))
        metadata = json.loads(first_batch.schema.metadata[b"huggingface"])
        names = metadata["info"]["features"][column]["names"]
        return [str(name) for name in names]
    return []


def _batches(path: Path) -> Iterator[Any]:
    """Yield the batches of each file, after checking that decoding the file cannot fill the memory."""
    is_parquet = not path.is_dir() and path.suffix.lower() not in (".arrow", ".feather")
    for file in files(path):
        arrow_trial.check(file, is_parquet)
        yield from batches(file, is_parquet)


@contextmanager
def _explain_errors(path: Path) -> Iterator[None]:
    """Turn an error from decoding into a NashError that names the file. The system's own errors pass unchanged."""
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
