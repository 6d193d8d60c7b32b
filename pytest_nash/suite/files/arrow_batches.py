"""Decoding a Parquet or Arrow file into batches. It also runs as a script, so it imports nothing of this package."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BATCH_ROWS = 256
BUFFER = 2**20  # bytes. Without a buffer, a whole row group is read at once


def batches(path: Path, is_parquet: bool) -> Iterator[Any]:
    """Yield the record batches of a Parquet file, or of an Arrow file in the stream or the file format."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    if is_parquet:
        with ParquetFile(path, buffer_size=BUFFER, pre_buffer=False) as file:
            yield from file.iter_batches(BATCH_ROWS, use_threads=False)
        return
    with pyarrow.OSFile(str(path)) as file:
        is_stream = file.read_at(6, 0) != b"ARROW1"  # the six bytes that start the file format
        file.seek(0)
        if is_stream:
            yield from pyarrow.ipc.open_stream(file)
        else:
            opened = pyarrow.ipc.open_file(file)
            for index in range(opened.num_record_batches):
                yield opened.get_batch(index)


def _decoded_bytes(path: Path, is_parquet: bool, max_bytes: int) -> int:
    """Decode the file and return the bytes that its batches take. Stop once they pass `max_bytes`."""
    size = 0
    for batch in batches(path, is_parquet):
        size += batch.nbytes
        if size > max_bytes:
            break
    return size


if __name__ == "__main__":
    print(_decoded_bytes(path=Path(sys.argv[1]), is_parquet=sys.argv[2] == "parquet", max_bytes=int(sys.argv[3])))
