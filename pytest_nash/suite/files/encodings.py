"""Opening a text file in the encoding that it was saved in."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TextIO

import chardet

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files.compression import open_bytes
from pytest_nash.suite.files.rows import Reading

BLOCK = 2**16
KEY = "`data.encoding`"
UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
WINDOWS, OTHER_CODE_PAGES = "cp1252", ("mac-roman", "cp1251", "cp932", "gb18030", "cp949", "big5")
NOT_WESTERN = re.compile(rb"[\x80-\xff]{3,}|[\xc2\xc3][\x80-\xbf]")  # a word in another script, or a letter in UTF-8


def _detected(path: Path, reading: Reading) -> str:
    """From where the file first leaves ASCII. Code pages look alike, so only the commonest is taken unasked."""
    with open_bytes(path) as file:
        blocks = iter(lambda: file.read(BLOCK) + file.readline(BLOCK), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    sample = sample[:24] if b"\0" in sample[:2] else sample  # UTF-16 with no mark shows best in a header's ASCII
    guess = chardet.detect(sample, include_encodings=(*UNICODE, WINDOWS, *OTHER_CODE_PAGES))["encoding"]
    if (name := guess and codecs.lookup(guess).name) in UNICODE:
        return str(name)
    if name == WINDOWS and 2 * len(b"".join(NOT_WESTERN.findall(sample))) <= sum(byte > 127 for byte in sample):
        reading.notices[f"{path.name} is not UTF-8, and was read as Windows-1252; if that is wrong, set {KEY}"] = None
        return WINDOWS
    likely = f"which may be {name}" if name in OTHER_CODE_PAGES else "such as shift_jis"
    raise NashError(
        f"{path}:{_first_bad_line(path, 'utf-8')}: this line is not UTF-8. Mend it, or set {KEY} (for `nash init`, "
        f"--encoding) to the file's encoding, {likely}."
    )


@contextmanager
def open_text(path: Path, reading: Reading | None = None, newline: str = "") -> Iterator[TextIO]:
    """With its line ends as they are."""
    reading = reading or Reading()
    name = codecs.lookup(reading.encoding or _detected(path, reading)).name.replace("utf-8-sig", "utf-8")
    try:
        with io.TextIOWrapper(open_bytes(path), "utf-8-sig" if name == "utf-8" else name, newline=newline) as file:
            yield file
    except UnicodeError:
        raise NashError(
            f"{path}:{_first_bad_line(path, name)}: this line is not in the encoding of the rest ({name}). "
            f"Mend it and save the file as UTF-8, or name its encoding under {KEY}."
        ) from None


def _first_bad_line(path: Path, name: str) -> int:
    line, mark = 1, "\udc00"
    codecs.register_error("nash-mark", lambda error: (mark, error.end))
    with io.TextIOWrapper(open_bytes(path), name, errors="nash-mark") as file, suppress(UnicodeError):
        for block in iter(partial(file.read, BLOCK), ""):
            before, found, _ = block.partition(mark)
            line += before.count("\n")
            if found:
                break
    return line
