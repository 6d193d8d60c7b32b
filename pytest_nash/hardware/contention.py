"""Noticing that other work shared the machine. Load bends the speedup itself, so alternating does not cancel it."""

import time
from dataclasses import dataclass

import psutil

MAX_FOREIGN_CORES = 0.15
MAX_STOLEN_SHARE = 0.05
CLOCK_SLACK_S = 0.05  # the kernel counts CPU time in ticks


class NotCheckedError(Exception):
    """There is no telling whether other work shared the device."""


@dataclass(frozen=True)
class CpuTimes:
    wall: float
    this_process: float
    busy: float
    stolen: float
    cores: int


def read() -> CpuTimes:
    """CPU time so far, on the cores that this process may use."""
    process, times = psutil.Process(), psutil.cpu_times(percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(times))
    cores = [times[core] for core in allowed if core < len(times)] or times
    busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in cores)
    stolen = sum(getattr(core, "steal", 0) for core in cores)
    return CpuTimes(time.monotonic(), time.process_time(), busy, stolen, len(cores))


def cpu_contention(before: CpuTimes, after: CpuTimes, threads: int) -> str | None:
    """What disturbed the time between two readings, if anything did."""
    wall = after.wall - before.wall
    foreign = (after.busy - before.busy) - (after.this_process - before.this_process)
    # Half of the cores that we leave idle may be the other threads of the cores that we use.
    spare = max(0.0, after.cores / 2 - threads)
    if foreign > (spare + MAX_FOREIGN_CORES) * wall + CLOCK_SLACK_S:
        return "other processes were using the CPU"
    if after.stolen - before.stolen > MAX_STOLEN_SHARE * wall * after.cores + CLOCK_SLACK_S:
        return "the host gave this machine's CPU time to others"
    return None


def gpu_contention(uuid: str, ours: int = 1) -> str | None:
    """`ours` are this run's processes. They are counted, as a container sees their ids in another namespace."""
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NotCheckedError(f"other use of the GPU was not checked, as NVML failed ({error})") from None
    return "another process was on the GPU" if len(processes) > ours else None
