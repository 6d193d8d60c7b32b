"""Data-parallel work under `torchrun`. Outside it, all of this does nothing."""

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
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ


def local_device(name: str) -> str:
    """Each process takes the GPU of its number."""
    several = launched() and name in ("auto", "cuda") and torch.cuda.is_available()
    return f"cuda:{os.environ['LOCAL_RANK']}" if several else name


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Work as one of the launched processes. Only the first shows its progress."""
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
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def is_first() -> bool:
    return count() == 1 or distributed.get_rank() == 0


def local_part(rows: Sequence[T]) -> Sequence[T]:
    return rows[distributed.get_rank() :: count()] if count() > 1 else rows


def copy_from_first(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if count() > 1 else ():
        distributed.broadcast(held := tensor.detach().to(_device()), 0)
        tensor.detach().copy_(held)


def first_says(number: int) -> int:
    held = torch.tensor(number, device=_device())
    copy_from_first([held])
    return int(held)


def summed(numbers: Sequence[float]) -> list[float]:
    held = torch.tensor(numbers, dtype=torch.float64, device=_device())
    if count() > 1:
        distributed.all_reduce(held)
    return held.tolist()


def check_same(work: object) -> None:
    hashed = int(digest(work, 15), 16)
    if summed([first_says(hashed) != hashed])[0]:
        raise NashError(
            "The processes were given different work. Give every machine the same model, data, suite files, "
            "options and library versions."
        )


def _device() -> str:
    return "cuda" if count() > 1 and distributed.get_backend() == "nccl" else "cpu"
