"""Timing whole generations, the reference model and the candidate in turn."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import cycle

from pytest_nash.core.round import Round
from pytest_nash.hardware import contention, gpu_load, threads
from pytest_nash.hardware.contention import Load
from pytest_nash.hardware.device import Device, is_gpu, synchronize

Work = Callable[[], object]
# A driver is given a function that times one round and returns its seconds. It calls that, and records the round.
Driver = Callable[[Callable[[], float]], None]
QUIET_S = 2.0
STABLE_CALLS = 3  # a warm-up ends after this many calls in a row with a stable time
STABLE_SPREAD = 1.05  # the slowest of them takes at most this times the fastest
MOST_WARM_UPS = 12
MOST_WARM_UP_S = 10.0


def _call(work: Work) -> None:
    work()


# CPython keeps its frames in chunks of 16 KB, and maps and unmaps one whenever a call crosses a chunk's edge. Where
# the edge falls in a model's code depends on the caller's depth, and moves its time by up to 17%. A frame this large
# gets a chunk of its own, with 512 KB to spare for the calls below it.
_call.__code__ = _call.__code__.replace(co_stacksize=2**16)


def seconds(work: Work, device: Device) -> float:
    """Do the work once, and return how long it took."""
    synchronize(device)
    start = time.perf_counter()
    _call(work)
    synchronize(device)
    return time.perf_counter() - start


def undriven(timed: Callable[[], float]) -> None:
    """Time a round and keep no record. This is the driver outside a test."""
    timed()


def warm_up(work: Work, device: Device) -> None:
    """Repeat work on a GPU until its time is stable. A GPU picks its kernels and raises its clock over several runs."""
    if not is_gpu(device):
        return
    times: list[float] = []
    while len(times) < MOST_WARM_UPS and sum(times) < MOST_WARM_UP_S:
        times.append(seconds(work, device))
        recent = times[-STABLE_CALLS:]
        if len(recent) == STABLE_CALLS and max(recent) <= STABLE_SPREAD * min(recent):
            return


def paired_round(
    reference: Work, candidate: Work, device: Device, driver: Driver, reference_first: bool = True
) -> Round:
    """Time each model once. Only the candidate is timed through the driver."""
    start = contention.read()
    if reference_first:
        reference_seconds = seconds(reference, device)
        candidate_seconds = _driven_seconds(candidate, device, driver)
    else:
        candidate_seconds = _driven_seconds(candidate, device, driver)
        reference_seconds = seconds(reference, device)
    load = cpu_load(start, device)
    return Round(reference_seconds, candidate_seconds, load.disturbance, load.not_checked)


def paired_rounds(reference: Work, candidate: Work, device: Device, driver: Driver) -> Iterator[Round]:
    """Yield rounds without end. The models take turns to go first, as the second finds the first's data cached."""
    for reference_first in cycle((True, False)):
        yield paired_round(reference, candidate, device, driver, reference_first)


def single_rounds(work: Work, device: Device, driver: Driver) -> Iterator[Round]:
    """Yield rounds of one model alone, without end."""
    while True:
        start = contention.read()
        taken = _driven_seconds(work, device, driver)
        load = cpu_load(start, device)
        yield Round(None, taken, load.disturbance, load.not_checked)


def _driven_seconds(work: Work, device: Device, driver: Driver) -> float:
    """Have the driver time the work, and return the seconds of its last call."""
    times: list[float] = []

    def timed() -> float:
        times.append(seconds(work, device))
        return times[-1]

    driver(timed)
    return times[-1]


def with_gpu_load(rounds: Iterable[Round], device: Device) -> list[Round]:
    """Run the rounds, and add to each round the other load that was seen on the GPU before and after it."""
    marked = []
    for entry, on_gpu in gpu_load.watched(rounds, device):
        load = Load(entry.disturbance, entry.not_checked) | on_gpu
        marked.append(replace(entry, disturbance=load.disturbance, not_checked=load.not_checked))
    return marked


def cpu_load(since: contention.CpuTimes, device: Device) -> Load:
    """Return the load on the CPU since a reading. A model on a GPU needs one thread."""
    model_threads = 1 if is_gpu(device) else threads.count()
    return contention.between(since, contention.read(), model_threads)


def idle_load(device: Device) -> Load:
    """Pause for QUIET_S, and return the load on the CPU meanwhile, and on the GPU afterwards."""
    start = contention.read()
    time.sleep(QUIET_S)
    return cpu_load(start, device) | gpu_load.look(device)


def wait_until_quiet(device: Device, most_seconds: float) -> bool:
    """Wait until nothing else uses the machine for QUIET_S. Return whether that happened within `most_seconds`."""
    deadline = time.monotonic() + most_seconds
    while time.monotonic() + QUIET_S <= deadline:
        if idle_load(device).disturbance is None:
            return True
    return False
