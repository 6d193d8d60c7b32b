"""The cache's own records of each entry: who is working on it, and what was written."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pytest_nash.core import workers
from pytest_nash.core.progress import say
from pytest_nash.store.atomic import write_text

FOLDER = "ledger"
BLOCK = 2**20
LOOK_S = 0.25
QUIET_LOOKS = 40


def files(entry: Path) -> list[Path]:
    return sorted(file for file in entry.rglob("*") if file.is_file()) if entry.is_dir() else [entry]


@contextmanager
def claimed(entry: Path, wait: bool = True) -> Iterator[bool]:
    """Keep other processes off an entry. Yields False if one has it, and there is no waiting.

    Where no lock can be made, as in a read-only cache, the worst is that work is done twice.
    """
    lock, free, looks = None, True, 0
    with suppress(OSError, NotImplementedError):
        lock = FileLock(_record(entry, "lock"))
        while not (free := _acquired(lock, LOOK_S if wait else 0)) and wait:
            workers.current().give_way()  # the holder may itself be waiting for a worker that times
            if (looks := looks + 1) == QUIET_LOOKS:
                say(f"  waiting for another process, which is making {entry}")
    try:
        yield free
    finally:
        if lock:
            lock.release()


def record(entry: Path) -> None:
    with suppress(OSError):
        write_text(_record(entry, "crc"), _checksum(entry))


def forget(entry: Path) -> None:
    with suppress(OSError):
        _record(entry, "crc").unlink()


def is_altered(entry: Path) -> bool:
    """An entry with no record, such as one copied from another machine, is taken as it is."""
    try:
        recorded = _record(entry, "crc").read_bytes()
    except OSError:
        return False
    try:
        return recorded != _checksum(entry).encode()
    except OSError:
        return True


def _acquired(lock: FileLock, seconds: float) -> bool:
    with suppress(Timeout):
        lock.acquire(timeout=seconds)
    return lock.is_locked


def _record(entry: Path, suffix: str) -> Path:
    return entry.parents[1] / FOLDER / f"{entry.parent.name}-{entry.name}.{suffix}"


def _checksum(entry: Path) -> str:
    checksum = 0
    for path in files(entry):
        with path.open("rb") as file:
            while block := file.read(BLOCK):
                checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"
