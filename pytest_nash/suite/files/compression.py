"""Opening a file that may be compressed, as a stream that stops at the limit on size."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.store.pointers import refuse_pointer
from pytest_nash.suite.files.limits import Tally

BLOCK = 2**16
MAX_PRECHECKED_BYTES = 10**7  # on disk. A file up to this size has its expansion checked before it is parsed


def _open_zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


def _open_zip(path: Path) -> Any:
    """Open the one file in a zip archive, unless its declared size passes the limit."""
    with zipfile.ZipFile(path) as archive:
        member = archive.getinfo(_member_name(archive, path))
        Tally([path]).check_bytes(path, member.file_size)
        return archive.open(member)


def _member_name(archive: zipfile.ZipFile, path: Path) -> str:
    """Return the name of the one file in a zip archive. Folders and the metadata of macOS do not count."""
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise NashError(f"{path} holds {len(names)} files, not one. Unpack it, and name the folder.")
    return names[0]


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
    ".zip": _open_zip,
}
# What the openers raise for a damaged file.
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)


def bare(path: PurePath) -> PurePath:
    """Return the path without the suffix of its compression, such as a.csv for a.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in OPENERS else path


def suffix(path: Path) -> str:
    """Return the lower-case suffix of a file's content, such as .csv for a.csv.gz or for a zip archive of a.csv."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return PurePath(_member_name(archive, path)).suffix.lower()
    return bare(path).suffix.lower()


def open_bytes(path: Path) -> BinaryIO:
    """Open a file to read its bytes, which are decompressed if its suffix names a compression."""
    refuse_pointer(path)
    if path.suffix.lower() not in OPENERS or not path.stat().st_size:
        return path.open("rb")
    if path.stat().st_size <= MAX_PRECHECKED_BYTES:
        _check_expansion(path)
    return io.BufferedReader(_Decompressed(path), BLOCK)


def _check_expansion(path: Path) -> None:
    """Decompress a file once, to refuse one that expands too far without waiting for the slower parsing."""
    with _Decompressed(path) as content:
        while content.read(BLOCK):  # raises at the limit
            pass


class _Decompressed(io.RawIOBase):
    """The decompressed content of a file, as a stream that can seek to its start and nowhere else."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0
        self._file: Any = None
        self._tally = Tally([path])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_SET and offset == 0:
            self._rewind()
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            if self._file is None:
                opener = OPENERS[self._path.suffix.lower()]
                self._file = opener(self._path)
            content = self._file.read(len(buffer))
        except DAMAGE as error:
            raise NashError(f"{self._path} cannot be decompressed ({first_line(error)}). Fetch it again.") from None
        self._position += len(content)
        self._tally.check_bytes(self._path, self._position)
        buffer[: len(content)] = content
        return len(content)

    def close(self) -> None:
        self._rewind()
        super().close()

    def _rewind(self) -> None:
        """Close the file, so that the next read opens it again at its start."""
        if self._file is not None:
            self._file.close()
        self._file = None
        self._position = 0
