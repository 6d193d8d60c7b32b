"""This process's share of its machine: all of it, unless it is one of a parallel run's workers."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class MachineShare:
    """A process's share of its machine. The defaults describe a process that has all of it."""

    worker: str | None = None  # this worker's name
    workers: int = 1  # the number of workers on this machine
    threads: int | None = None  # the whole machine's, once this process has taken a share of them

    def give_way(self) -> None:
        """Wait here while another worker is timing a model."""

    def alone(self) -> AbstractContextManager[None]:
        """Return a context in which the other workers are held back."""
        return nullcontext()


CURRENT = ContextVar[MachineShare]("machine")


def current() -> MachineShare:
    """Return this process's share, which is the whole machine outside a parallel run."""
    return CURRENT.get(MachineShare())
