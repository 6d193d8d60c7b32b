"""Where a model's work is done, which says whose CPU time is contention and whose memory is the model's."""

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
    seen: bool  # in this process, or in these
    pids: Sequence[int] = ()


def find(model: Model, work: Callable[[], object]) -> Place:
    """`work` is warmed up."""
    if model.info.in_process:
        return Place(seen=True)
    if not (pids := list(model.processes())):
        return Place(seen=False)
    start, used = time.monotonic(), processes.cpu_seconds(processes.with_children(pids))
    while (elapsed := time.monotonic() - start) < TRIAL_S:
        work()
    return Place(processes.cpu_seconds(processes.with_children(pids)) - used >= MIN_CPU_SHARE * elapsed, pids)


def as_ours(places: Iterable[Place]) -> AbstractContextManager[None]:
    return contention.working_for_us([pid for place in places for pid in place.pids])
