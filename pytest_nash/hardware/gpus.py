"""Dividing a machine's GPUs between workers, without starting CUDA."""

import os
from collections.abc import Sequence
from itertools import takewhile

VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible() -> list[str]:
    """As the caller names them: by number or UUID. CUDA reads the list up to a negative or empty entry."""
    if (listed := os.environ.get(VISIBLE)) is None:
        return list(map(str, range(_installed())))
    return list(takewhile(lambda name: name and not name.startswith("-"), map(str.strip, listed.split(","))))


def share(names: Sequence[str], place: int, workers: int) -> tuple[str, int] | None:
    """The GPU of the worker in this place, and how many workers it serves."""
    if not names:
        return None
    gpu = place % len(names)
    return names[gpu], len(range(gpu, workers, len(names)))


def _installed() -> int:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            return int(pynvml.nvmlDeviceGetCount())
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return 0
