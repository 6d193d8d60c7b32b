"""The lock and the checksum of each cache entry."""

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
ATTEMPT_S = 0.25  # how long one attempt to take a lock waits
QUIET_ATTEMPTS = 40  # after this many, the user is told of the wait


def files(entry: Path) -> list[Path]:
    """List the files of an entry, which is a folder or a single file."""
    if not entry.is_dir():
        return [entry]
    return sorted(file for file in entry.rglob("*") if file.is_file())


@contextmanager
def claimed(entry: Path, wait: bool = True) -> Iterator[bool]:
    """Lock an entry against other processes, and yield True. Without `wait`, yield False if another has the lock.

    Where no lock can be made, as in a read-only cache, the block runs without one. At worst, work is done twice.
    """
    lock = None
    is_free = True
    with suppress(OSError, NotImplementedError):
        lock = FileLock(_record_path(entry, "lock"))
        is_free = _try_acquire(lock, ATTEMPT_S if wait else 0)
        failed_attempts = 0
        while wait and not is_free:
            workers.current().give_way()  # the lock's holder may itself be waiting for a worker that is timing
            failed_attempts += 1
            if failed_attempts == QUIET_ATTEMPTS:
                say(f"  waiting for another process, which is making {entry}")
            is_free = _try_acquire(lock, ATTEMPT_S)
    try:
        yield is_free
    finally:
        if lock:
            lock.release()


def record(entry: Path) -> None:
    """Store the checksum of an entry, if the cache can be written."""
    with suppress(OSError):
        write_text(_record_path(entry, "crc"), _checksum(entry))


def forget(entry: Path) -> None:
    """Delete the stored checksum of an entry, if there is one."""
    with suppress(OSError):
        _record_path(entry, "crc").unlink()


def is_altered(entry: Path) -> bool:
    """Return whether an entry differs from its stored checksum.

    An entry with no checksum, such as one copied from another machine, counts as unaltered.
    """
    try:
        recorded = _record_path(entry, "crc").read_bytes()
    except OSError:
        return False
    try:
        return recorded != _checksum(entry).encode()
    except OSError:
        return True


def _try_acquire(lock: FileLock, seconds: float) -> bool:
    with suppress(Timeout):
        lock.acquire(timeout=seconds)
    return lock.is_locked


def _record_path(entry: Path, suffix: str) -> Path:
    """Return the path of an entry's lock or checksum, such as CACHE/ledger/models-NAME.crc."""
    return entry.parents[1] / FOLDER / f"{entry.parent.name}-{entry.name}.{suffix}"


def _checksum(entry: Path) -> str:
    checksum = 0
    for path in files(entry):
        with path.open("rb") as file:
            while block := file.read(BLOCK):
                checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"
