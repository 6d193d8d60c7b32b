"""Noticing that other work shared the machine.

Such load changes the speedup itself, so timing the two models in turn does not cancel it.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import psutil

from pytest_nash.hardware import cgroups, processes

# Other processes may use this many cores or this share of the cores, whichever is more.
MAX_FOREIGN_CORES = 0.15
MAX_FOREIGN_SHARE = 0.01
MAX_WITHHELD_SHARE = 0.05  # of our CPU time, by the host or by a quota
CLOCK_SLACK_S = 0.05  # the kernel counts CPU time in ticks
NO_CPU_TIMES = "other use of the CPU was not checked, as this sandbox does not report the machine's CPU time"
MODEL_PROCESSES = ContextVar[Sequence[int]]("model processes", default=())


@dataclass(frozen=True)
class Load:
    """The other work that used the machine during some time, as far as it could be seen."""

    disturbance: str | None = None
    not_checked: str | None = None  # why a disturbance could have gone unseen

    def __or__(self, other: "Load") -> "Load":
        """Combine two loads. Where both give a reason, the left one's is kept."""
        return Load(self.disturbance or other.disturbance, self.not_checked or other.not_checked)


@dataclass(frozen=True)
class CpuTimes:
    """A reading of the clocks, in seconds, over the cores that this process may use."""

    wall: float
    ours: float  # this process's, and that of the models' processes
    busy: float  # that of all processes
    stolen: float  # by the host of a virtual machine
    cores: int
    quota: cgroups.Quota | None = None


@contextmanager
def working_for_us(pids: Sequence[int]) -> Iterator[None]:
    """Count the CPU time of these processes and their children as ours in the block, as they run the timed model."""
    token = MODEL_PROCESSES.set([pid for pid in pids if pid != os.getpid()])
    try:
        yield
    finally:
        MODEL_PROCESSES.reset(token)


def read() -> CpuTimes:
    """Return the CPU time used so far, on the cores that this process may use."""
    process = psutil.Process()
    times = psutil.cpu_times(percpu=True)
    allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(times))
    cores = [times[core] for core in allowed if core < len(times)]
    if not cores:  # none of the allowed cores is reported
        cores = times
    busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in cores)
    stolen = sum(getattr(core, "steal", 0) for core in cores)
    ours = time.process_time()
    model_processes = processes.with_children(MODEL_PROCESSES.get())
    ours += processes.cpu_seconds(model_processes)
    return CpuTimes(time.monotonic(), ours, busy, stolen, len(cores), cgroups.cpu_quota())


def between(before: CpuTimes, after: CpuTimes, threads: int) -> Load:
    """Return the load on the CPU between two readings, while a model ran on this number of threads."""
    wall = after.wall - before.wall
    ours = after.ours - before.ours
    busy = after.busy - before.busy
    stolen = after.stolen - before.stolen
    used_cores: float = threads
    if MODEL_PROCESSES.get():  # a model in another process may take every core that it is allowed
        used_cores = min(after.cores, after.quota.cores) if after.quota else after.cores

    # Only half of the cores count, as the rest may be hyperthreads that share a physical core with ours.
    spare_cores = max(0.0, after.cores / 2 - used_cores)
    allowed_cores = spare_cores + max(MAX_FOREIGN_CORES, MAX_FOREIGN_SHARE * after.cores)
    foreign = busy - ours
    if foreign > allowed_cores * wall + CLOCK_SLACK_S:
        return Load("other processes were using the CPU")
    if stolen > MAX_WITHHELD_SHARE * max(busy, wall * used_cores) + CLOCK_SLACK_S:
        return Load("the host gave this machine's CPU time to others")
    if before.quota and after.quota:
        # Threads that just fill a quota are throttled often but briefly, so judge by the time and not by the count.
        throttled = after.quota.throttled_s - before.quota.throttled_s
        if throttled > MAX_WITHHELD_SHARE * ours:
            return Load(f"the container was throttled by its CPU quota of {after.quota.cores:g} core(s)")
    if not after.busy:  # a sandbox may report zero for every core
        return Load(not_checked=NO_CPU_TIMES)
    return Load()
