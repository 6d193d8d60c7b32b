"""The workers of one machine taking turns at timing. The system frees a killed worker's locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from pytest_nash.core.workers import MachineShare


class TimingLock(MachineShare):
    """A worker holds its seat while it works, and needs the door to sit down.

    So one that keeps the door has the machine to itself once it has seen every seat empty.
    """

    def __init__(self, folder: Path, worker: str, workers: int, gpu_users: int = 1) -> None:
        super().__init__(worker, workers, gpu_users)
        self._folder = folder
        self._door, self._seat = FileLock(folder / "door"), FileLock(folder / f"{worker}.seat")

    @contextmanager
    def working(self) -> Iterator[None]:
        self._sit()
        try:
            yield
        finally:
            self._seat.release()

    def give_way(self) -> None:
        if self._seat.is_locked:
            self._seat.release()
            self._sit()

    @contextmanager
    def alone(self) -> Iterator[None]:
        seated = self._seat.is_locked
        self._seat.release()
        with self._door:
            for seat in self._folder.glob("*.seat"):
                with FileLock(seat):
                    pass
            try:
                yield
            finally:
                if seated:
                    self._seat.acquire()

    def _sit(self) -> None:
        with self._door:
            self._seat.acquire()
