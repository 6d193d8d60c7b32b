"""A readers-writer lock between the workers of one machine, so that one can time a model while the others wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from pytest_nash.core.workers import MachineShare


class TimingLock(MachineShare):
    """A readers-writer lock made of file locks, which the system frees when a worker is killed.

    A worker holds its read lock while it works, and can take it only while nobody holds the write lock. So the holder
    of the write lock has the machine to itself once it has found each read lock free.
    """

    def __init__(self, folder: Path, worker: str, workers: int) -> None:
        super().__init__(worker, workers)
        self._folder = folder
        self._write_lock = FileLock(folder / "write")
        self._read_lock = FileLock(folder / f"{worker}.read")

    @contextmanager
    def working(self) -> Iterator[None]:
        """Hold this worker's read lock, so that no other worker starts timing meanwhile."""
        self._acquire_read()
        try:
            yield
        finally:
            self._read_lock.release()

    def give_way(self) -> None:
        """Let a waiting worker do its timing, and return when it has finished."""
        if self._read_lock.is_locked:
            self._read_lock.release()
            self._acquire_read()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait until no other worker is working, and hold the others back until the block ends."""
        was_working = self._read_lock.is_locked
        self._read_lock.release()
        with self._write_lock:
            for other in self._folder.glob("*.read"):
                with FileLock(other):  # waits until that worker gives way
                    pass
            try:
                yield
            finally:
                if was_working:
                    self._read_lock.acquire()

    def _acquire_read(self) -> None:
        """Take this worker's read lock, as soon as nobody holds the write lock."""
        with self._write_lock:
            self._read_lock.acquire()
