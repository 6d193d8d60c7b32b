"""Noticing other work on a GPU, by its utilisation while this run pauses.

The list of its processes would not do: a container's hides the others, and a host's has those that are idle.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pytest_nash.hardware.contention import Load
from pytest_nash.hardware.device import Device, is_gpu

T = TypeVar("T")
BUSY = "another process was using the GPU"
MAX_IDLE_PERCENT = 5
# NVML averages over periods of 1/6 to 1 second, so our own work has left its figure after two of the longest.
SETTLE_S = 2.2
POLL_S = 0.02
IDLE_S = 0.25  # for which the figure must stay low, so that it is not that of one lull in another job
LOOK_EVERY_S = 5.0


def watched(results: Iterable[T], device: Device) -> Iterator[tuple[T, Load]]:
    """Pair each result of timed work with the load that was seen in the pauses before and after it."""
    remaining = iter(results)
    before = look(device)
    while True:
        some = _for_a_while(remaining)
        if not some:
            return
        after = look(device)
        for result in some:
            yield result, before | after
        before = after


def _for_a_while(results: Iterator[T]) -> list[T]:
    """Take results until it is time for the next look."""
    deadline = time.monotonic() + LOOK_EVERY_S
    taken = []
    for result in results:
        taken.append(result)
        if time.monotonic() >= deadline:
            break
    return taken


def look(device: Device) -> Load:
    """Pause until a GPU reads as idle, or until it is clear that another process keeps it busy."""
    if not is_gpu(device):
        return Load()
    import pynvml
    import torch

    device = torch.device(device)
    torch.cuda.synchronize(device)
    try:
        pynvml.nvmlInit()
        try:
            handle = _handle(pynvml, str(torch.cuda.get_device_properties(device).uuid))
            return Load() if _falls_idle(pynvml, handle) else Load(BUSY)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        cause = f"NVML failed ({error})"
        if error.value == pynvml.NVML_ERROR_NOT_SUPPORTED:
            cause = "NVML gives no utilisation for it, as under MIG"
        return Load(not_checked=f"other use of the GPU was not checked, as {cause}")


def _handle(nvml: Any, uuid: str) -> Any:
    try:
        return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except nvml.NVMLError_NotFound:
        return nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")


def _falls_idle(nvml: Any, handle: Any) -> bool:
    start = time.monotonic()
    last_busy = start
    while last_busy - start < SETTLE_S:
        if nvml.nvmlDeviceGetUtilizationRates(handle).gpu > MAX_IDLE_PERCENT:
            last_busy = time.monotonic()
        elif time.monotonic() - last_busy >= IDLE_S:
            return True
        time.sleep(POLL_S)
    return False
