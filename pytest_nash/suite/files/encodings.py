"""Opening a text file: as Unicode, or in the encoding that the suite names.

A code page is never guessed. Detectors take Polish or Greek among English rows for Windows-1252, which decodes to
wrong text without an error.
"""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files.compression import open_bytes
from pytest_nash.suite.files.rows import Reading

BLOCK = 2**16
REMEDY = "Save the file as UTF-8, or set `data.encoding` (for `nash init`, --encoding) to the encoding that it is in"


@contextmanager
def open_text(path: Path, reading: Reading | None = None, newline: str = "") -> Iterator[TextIO]:
    """Open a file as text, keeping its line ends. Without a `reading`, as for a suite file, it must be Unicode."""
    with open_bytes(path) as content:
        name = reading.encoding if reading else None
        if not name:
            # This tells UTF-8, UTF-16 and UTF-32 apart by the first four bytes, whatever the text.
            name = json.detect_encoding(content.read(4))
        encoding = codecs.lookup(name).name.removesuffix("-sig")
        codec = "utf-8-sig" if encoding == "utf-8" else encoding  # skips a byte order mark, if there is one
        content.seek(0)
        try:
            with io.TextIOWrapper(content, codec, newline=newline) as file:
                yield file
        except UnicodeError:
            line = _first_bad_line(path, encoding)
            remedy = REMEDY if reading else "Save the file as UTF-8"
            raise NashError(f"{path}:{line}: this line is not {encoding.upper()}. {remedy}.") from None


def _first_bad_line(path: Path, encoding: str) -> int:
    """Return the number of the first line that cannot be decoded."""
    line = 1
    mark = "\udc00"  # stands in for bad bytes; valid text holds no lone surrogate
    codecs.register_error("nash-mark", lambda error: (mark, error.end))
    with io.TextIOWrapper(open_bytes(path), encoding, errors="nash-mark") as file, suppress(UnicodeError):
        while block := file.read(BLOCK):
            before, found, _ = block.partition(mark)
            line += before.count("\n")
            if found:
                break
    return line
