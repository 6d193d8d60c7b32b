"""Opening a text file in the encoding that it was saved in."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from pytest_nash.core.errors import NashError

BLOCK = 2**16
UTF8, WINDOWS = "utf-8-sig", "cp1252"
WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def encoding(path: Path) -> str:
    """Judged where the file first leaves ASCII. Valid UTF-8 is never taken for anything else."""
    with path.open("rb") as file:
        sample = file.read(BLOCK)
        wide = b"\0" in sample[:4] or sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if not wide:
            while sample and sample.isascii():
                sample = file.read(BLOCK)
            sample += file.read(BLOCK)
            text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, final=len(sample) < BLOCK)
            bad = text.count("\ufffd") - sample.count("\ufffd".encode())
            if 2 * bad <= sum(not character.isascii() for character in text):  # a stray byte is damage
                return UTF8
    from charset_normalizer import from_bytes

    if wide:  # whatever character the block cuts in two is left out
        sample = sample[:-2] if len(sample) == BLOCK and 0xD8 <= max(sample[-2:]) <= 0xDB else sample
    if found := from_bytes(sample, cp_isolation=WIDE if wide else [WINDOWS], threshold=1 if wide else 0.5).best():
        return found.encoding
    raise NashError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """With its line ends as they are."""
    name = encoding(path)
    try:
        with path.open(encoding=name, newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise NashError(
            f"{path}:{_first_bad_line(path, name)}: this line is not in the encoding of the rest "
            f"({name.removesuffix('-sig')}). Mend it, and save the file as UTF-8."
        ) from None


def _first_bad_line(path: Path, name: str) -> int:
    line, mark = 1, "\udc00"
    codecs.register_error("nash-mark", lambda error: (mark, error.end))
    with path.open(encoding=name, errors="nash-mark") as file:
        for block in iter(partial(file.read, BLOCK), ""):
            before, found, _ = block.partition(mark)
            line += before.count("\n")
            if found:
                break
    return line
