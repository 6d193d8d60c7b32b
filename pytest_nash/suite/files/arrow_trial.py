"""Decoding a Parquet or Arrow file in a child process first, if one of its batches could fill the memory."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files import arrow_batches, child_process
from pytest_nash.suite.files.limits import REMEDY, Tally

MAX_TRIAL_BYTES = 10**8  # on disk. A larger file gets no trial, as its limit is more than most machines' memory
ZSTANDARD_FRAME = b"\x28\xb5\x2f\xfd"  # the bytes that start a Zstandard frame
VALUE_BYTES = 16  # allowed for each value, beside its content


def check(path: Path, is_parquet: bool) -> None:
    """Refuse a file that takes too much memory or time to decode. A file over MAX_TRIAL_BYTES is not tried.

    A file that passes is not tried again until it changes.
    """
    status = path.stat()
    if status.st_size <= MAX_TRIAL_BYTES:
        _check(path.absolute(), is_parquet, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=4096)
def _check(path: Path, is_parquet: bool, size: int, modified: int) -> None:
    """Decode the file in a child process, unless it is known to be safe. `modified` serves only as a cache key."""
    if is_parquet:  # the factor 2 is for a buffer, which doubles as it grows
        is_safe = 2 * _max_batch_bytes(path) <= child_process.max_memory(size)
    else:  # LZ4, which is Arrow's other compression, expands 255 times at most
        is_safe = ZSTANDARD_FRAME not in path.read_bytes()
    if is_safe:
        return
    tally = Tally([path])
    file_format = "parquet" if is_parquet else "arrow"
    try:
        decoded_bytes = child_process.run(arrow_batches, path, file_format, str(tally.max_bytes))
    except child_process.TooCostlyError as error:
        raise NashError(f"{path}: the file expands so far that reading it needs {error}. {REMEDY}.") from None
    except child_process.FailedError:  # reading the file will raise the same error, and explain it
        return
    tally.check_bytes(path, int(decoded_bytes))


def _max_batch_bytes(path: Path) -> int:
    """Return the most bytes that a batch could take, going by the file's footer."""
    from pyarrow.parquet import read_metadata

    footer = read_metadata(path)
    columns = [footer.schema.column(index) for index in range(footer.num_columns)]
    largest = 0
    for group_index in range(footer.num_row_groups):
        group = footer.row_group(group_index)
        size = sum(_max_column_bytes(column, group.column(index)) for index, column in enumerate(columns))
        largest = max(largest, size)
    return largest


def _max_column_bytes(column: Any, chunk: Any) -> int:
    """Return the most bytes that one column could take in a batch. At worst, each text is as long as the chunk."""
    values: int = chunk.num_values
    if not column.max_repetition_level:  # the column holds no lists, so it has one value a row
        values = min(values, arrow_batches.BATCH_ROWS)
    stored_bytes: int = chunk.total_uncompressed_size
    longest_value: int = stored_bytes if column.physical_type == "BYTE_ARRAY" else column.length
    return stored_bytes + values * (longest_value + VALUE_BYTES)
