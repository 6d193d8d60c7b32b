"""Data-parallel work under `torchrun`. Without `torchrun`, there is one process and nothing is exchanged."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from typing import TypeVar

import torch
from torch import Tensor, distributed

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError

T = TypeVar("T")


def launched() -> bool:
    """Return whether `torchrun` started this process as one of several."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


def local_device(name: str) -> str:
    """Return this process's device. Under `torchrun`, each process takes the GPU of its local rank."""
    if launched() and name in ("auto", "cuda") and torch.cuda.is_available():
        return f"cuda:{os.environ['LOCAL_RANK']}"
    return name


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Join the group of processes that `torchrun` launched, if any. Only the first process shows its progress."""
    if not launched():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        with nullcontext() if is_first() else redirect_stderr(io.StringIO()):
            yield
    finally:
        distributed.destroy_process_group()


def count() -> int:
    """Return the number of processes that work together."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size()
    return 1


def is_first() -> bool:
    """Return whether this process has rank 0, or works alone."""
    return count() == 1 or distributed.get_rank() == 0


def local_part(rows: Sequence[T]) -> Sequence[T]:
    """Return this process's share of the rows."""
    if count() == 1:
        return rows
    return rows[distributed.get_rank() :: count()]


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    """Overwrite the tensors with the first process's values."""
    if count() == 1:
        return
    for tensor in tensors:
        buffer = tensor.detach().to(_device())
        distributed.broadcast(buffer, 0)
        tensor.detach().copy_(buffer)


def first_says(number: int) -> int:
    """Return, in every process, the `number` that the first process passed."""
    buffer = torch.tensor(number, device=_device())
    copy_from_first([buffer])
    return int(buffer)


def summed(numbers: Sequence[float]) -> list[float]:
    """Return each number summed over all processes."""
    buffer = torch.tensor(numbers, dtype=torch.float64, device=_device())
    if count() > 1:
        distributed.all_reduce(buffer)
    return buffer.tolist()


def check_same(work: object) -> None:
    """Raise in every process unless they all passed the same `work`."""
    hashed = int(digest(work, 15), 16)  # 15 hex digits fit in an int64
    differs_from_first = first_says(hashed) != hashed
    [differing_processes] = summed([differs_from_first])
    if differing_processes:
        raise NashError(
            "The processes were given different work. Give every machine the same model, data, suite files, "
            "options and library versions."
        )


def _device() -> str:
    """Return the device that a tensor must be on to pass between the processes."""
    return "cuda" if count() > 1 and distributed.get_backend() == "nccl" else "cpu"
