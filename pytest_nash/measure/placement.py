"""Which processes do a model's work, so that their CPU time and memory count as the model's."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from pytest_nash.core.model import Model
from pytest_nash.hardware import contention, processes

TRIAL_S = 0.3
MIN_CPU_SHARE = 0.05  # below it a process only passes the work on, as `ssh`, `docker run` and a proxy do


@dataclass(frozen=True)
class Place:
    """Where a model's work is done."""

    seen: bool  # whether the work is done in this process, or in those of `pids`
    pids: Sequence[int] = ()


def find(model: Model, work: Callable[[], object]) -> Place:
    """Find out whether the model's own processes do its work, by running `work` for a moment. Warm it up first."""
    if model.info.in_process:
        return Place(seen=True)
    pids = list(model.processes())
    if not pids:
        return Place(seen=False)
    start = time.monotonic()
    cpu_before = processes.cpu_seconds(processes.with_children(pids))
    while time.monotonic() - start < TRIAL_S:
        work()
    elapsed = time.monotonic() - start
    cpu_used = processes.cpu_seconds(processes.with_children(pids)) - cpu_before
    return Place(seen=cpu_used >= MIN_CPU_SHARE * elapsed, pids=pids)


def as_ours(places: Iterable[Place]) -> AbstractContextManager[None]:
    """Count the CPU time of these places' processes as the run's own, within the block."""
    return contention.working_for_us([pid for place in places for pid in place.pids])
