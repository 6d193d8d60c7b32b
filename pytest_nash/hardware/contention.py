"""Noticing that other work shared the machine. Load bends the speedup itself, so alternating does not cancel it."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import psutil

from pytest_nash.hardware import processes

MAX_FOREIGN_CORES = 0.15
MAX_STOLEN_SHARE = 0.05
CLOCK_SLACK_S = 0.05  # the kernel counts CPU time in ticks
MODEL_PROCESSES = ContextVar[Sequence[int]]("model processes", default=())


class NotCheckedError(Exception):
    """There is no telling whether other work shared the device."""


@dataclass(frozen=True)
class CpuTimes:
    wall: float
    ours: float  # this process's, and that of the models' processes
    busy: float
    stolen: float
    cores: int


@contextmanager
def working_for_us(pids: Sequence[int]) -> Iterator[None]:
    """These processes run a model that is timed, so neither they nor their children are contention."""
    token = MODEL_PROCESSES.set([pid for pid in pids if pid != os.getpid()])
    try:
        yield
    finally:
        MODEL_PROCESSES.reset(token)


def read() -> CpuTimes:
    """CPU time so far, on the cores that this process may use."""
    process, times = psutil.Process(), psutil.cpu_times(percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(times))
    cores = [times[core] for core in allowed if core < len(times)] or times
    busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in cores)
    stolen = sum(getattr(core, "steal", 0) for core in cores)
    ours = time.process_time() + processes.cpu_seconds(processes.with_children(MODEL_PROCESSES.get()))
    return CpuTimes(time.monotonic(), ours, busy, stolen, len(cores))


def cpu_contention(before: CpuTimes, after: CpuTimes, threads: int) -> str | None:
    """What disturbed the time between two readings, if anything did."""
    wall = after.wall - before.wall
    foreign = (after.busy - before.busy) - (after.ours - before.ours)
    # Half of the cores that we leave idle may be the other threads of the cores that we use.
    spare = max(0.0, after.cores / 2 - (after.cores if MODEL_PROCESSES.get() else threads))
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
            users = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NotCheckedError(f"other use of the GPU was not checked, as NVML failed ({error})") from None
    models = {process.pid for process in processes.with_children(MODEL_PROCESSES.get())}
    others = [user for user in users if not (models and user.pid in models)]
    return "another process was on the GPU" if len(others) > ours else None
