"""Timing whole generations, dense and pruned in turn."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from pytest_nash.core import machine
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.results import Round
from pytest_nash.measure import contention
from pytest_nash.measure.device import synchronize
from pytest_nash.measure.generation import Runtime
from pytest_nash.measure.stock import Stock

Work = Callable[[], None]
# Calls its argument, which returns the seconds that it took, and keeps a record of the round.
Driver = Callable[[Callable[[], float]], None]


def fixed_length_work(runtime: Runtime, inputs: Sequence[Tensor], steps: int, decoding: Decoding) -> Work:
    """Generation for one batch that cannot stop early."""
    decoding = replace(decoding, max_new_tokens=steps)

    def work() -> None:
        # `generate` runs the encoder itself, as it does for its users.
        runtime.decode(inputs if isinstance(runtime, Stock) else runtime.encode(inputs), decoding, fixed_length=True)

    return work


def seconds(work: Work, device: torch.device) -> float:
    synchronize(device)
    start = time.perf_counter()
    work()
    synchronize(device)
    return time.perf_counter() - start


def paired_round(dense: Work, pruned: Work, device: torch.device, driver: Driver) -> Round:
    """Time the dense model, then the pruned one under the driver."""
    start = contention.read()
    times = [seconds(dense, device)]

    def timed() -> float:
        times.append(seconds(pruned, device))
        return times[-1]

    driver(timed)
    return Round(times[0], times[1], disturbance(start, device))


def disturbance(since: contention.Reading, device: torch.device) -> str | None:
    if device.type != "cuda":
        return contention.cpu_contention(since, contention.read(), torch.get_num_threads())
    uuid = str(torch.cuda.get_device_properties(device).uuid)
    on_cpu = contention.cpu_contention(since, contention.read(), threads=1)
    return on_cpu or contention.gpu_contention(uuid, machine.current().gpu_users)
