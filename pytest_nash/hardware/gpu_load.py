"""Noticing other work on a GPU, by its utilisation while this run pauses.

The GPU's list of processes is not used: in a container it hides other processes, and on a host it includes idle ones.
"""

import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pytest_nash.hardware.contention import Load
from pytest_nash.hardware.device import Device, is_gpu

T = TypeVar("T")
BUSY = "another process was using the GPU"
MAX_IDLE_PERCENT = 5
# NVML averages over periods of 1/6 to 1 second, so after two seconds the utilisation no longer shows our own work.
SETTLE_S = 2.2
POLL_S = 0.02
IDLE_S = 0.25  # the utilisation must stay low this long, so that a lull in another job does not count as idle
LOOK_EVERY_S = 5.0


def watched(results: Iterable[T], device: Device) -> Iterator[tuple[T, Load]]:
    """Pair each result of timed work with the load that was seen in the pauses before and after it.

    `results` must be lazy, so that the work is done between the pauses.
    """
    remaining = iter(results)
    before = look(device)
    while True:
        taken = _take_until_next_look(remaining)
        if not taken:
            return
        after = look(device)
        for result in taken:
            yield result, before | after
        before = after


def _take_until_next_look(results: Iterator[T]) -> list[T]:
    """Take results for LOOK_EVERY_S, or until they run out. The list is empty only if none was left."""
    deadline = time.monotonic() + LOOK_EVERY_S
    taken = []
    for result in results:
        taken.append(result)
        if time.monotonic() >= deadline:
            break
    return taken


def look(device: Device) -> Load:
    """Return the other load on a GPU. This pauses until the GPU is idle, or is clearly busy with another process."""
    if not is_gpu(device):
        return Load()
    import pynvml
    import torch

    device = torch.device(device)
    torch.cuda.synchronize(device)
    try:
        pynvml.nvmlInit()
        try:
            handle = _device_handle(pynvml, str(torch.cuda.get_device_properties(device).uuid))
            return Load() if _falls_idle(pynvml, handle) else Load(BUSY)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        cause = f"NVML failed ({error})"
        if error.value == pynvml.NVML_ERROR_NOT_SUPPORTED:
            cause = "NVML gives no utilisation for it, as under MIG"
        return Load(not_checked=f"other use of the GPU was not checked, as {cause}")


def _device_handle(nvml: Any, uuid: str) -> Any:
    try:
        return nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except nvml.NVMLError_NotFound:
        return nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")


def _falls_idle(nvml: Any, handle: Any) -> bool:
    """Poll the utilisation. Return True once it stays low for IDLE_S, and False if it is high after SETTLE_S."""
    start = time.monotonic()
    last_busy = start
    while last_busy - start < SETTLE_S:
        if nvml.nvmlDeviceGetUtilizationRates(handle).gpu > MAX_IDLE_PERCENT:
            last_busy = time.monotonic()
        elif time.monotonic() - last_busy >= IDLE_S:
            return True
        time.sleep(POLL_S)
    return False
