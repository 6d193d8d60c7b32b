"""Choosing the device, sharing it between workers, and describing it. Only a GPU needs torch."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from pytest_nash.core import workers
from pytest_nash.core.environment import Environment, Hardware
from pytest_nash.core.errors import SettingError
from pytest_nash.hardware import cgroups, cpu_name, memory, threads

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "str | torch.device"  # cpu or cuda:N


def find_environment(name: str, effort: str | None, strict: bool) -> Environment:
    """Choose the device that `--nash-device` names, set this process's threads, and describe both.

    Without an `effort`, the level is `standard` on a GPU and `quick` on a CPU.
    """
    device = name if name == "cpu" else str(choose(name, strict))
    threads_before_quota = follow_cpu_quota()
    take_share()
    memory.bound_kernel_caches()
    effort = effort or ("standard" if is_gpu(device) else "quick")
    timed = timed_hardware(device)
    # How baselines before revision 2 describe this hardware.
    earlier: Hardware = {"cpu": cpu_name.short(), "threads": threads_before_quota or timed["threads"]}
    return Environment(device, hardware(device), timed, effort, earlier_hardware=earlier)


def choose(name: str, strict: bool) -> "torch.device":
    """Return the device that `--nash-device` names. Strict mode does not let `auto` fall back to the CPU."""
    import torch

    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise SettingError(f"--nash-device={name}: choose auto, cpu, cuda or cuda:N.")
    if name == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto" and not gpus:
        if strict:
            raise SettingError(
                "--nash-device=auto found no GPU, and strict mode does not fall back. "
                "Pass --nash-device=cpu to gate on the CPU."
            )
        return torch.device("cpu")
    _, _, number = name.partition(":")
    index = int(number or 0)
    if index >= gpus:
        raise SettingError(f"--nash-device={name}: torch sees {gpus} GPU(s). Choose one of them, or --nash-device=cpu.")
    return torch.device("cuda", index)


def is_gpu(device: Device) -> bool:
    return str(device).startswith("cuda")


def follow_cpu_quota() -> int | None:
    """Lower the number of threads to a container's CPU quota. Return the earlier number, or None if it is unchanged.

    torch by itself counts the host's cores. A number that the caller has set in the environment is kept.
    """
    quota = cgroups.cpu_quota()
    before = threads.count()
    if quota is None or before <= max(1, quota.cores) or threads.are_set_by_caller():
        return None
    threads.use(max(1, int(quota.cores)))
    return before


def take_share() -> None:
    """Lower the number of threads to this worker's share, unless the caller has set a number in the environment."""
    machine = workers.current()
    if machine.workers > 1 and machine.threads is None and not threads.are_set_by_caller():
        machine.threads = threads.count()
        threads.use(max(1, machine.threads // machine.workers))


@contextmanager
def whole_machine() -> Iterator[None]:
    """Hold the other workers back and use all threads, so that a serial run's speed baselines apply."""
    machine = workers.current()
    threads_before = threads.count()
    with machine.alone():
        if machine.threads:
            threads.use(machine.threads)
        try:
            yield
        finally:
            if machine.threads:
                threads.use(threads_before)


def timed_hardware(device: Device) -> Hardware:
    """Describe the hardware as it is during timing, when a worker has all the machine's threads."""
    return hardware(device) | {"threads": workers.current().threads or threads.count()}


def hardware(device: Device) -> Hardware:
    """Describe the hardware: the CPU, the number of threads in use, and the GPU if the device is one."""
    found: Hardware = {"cpu": cpu_name.full(), "threads": threads.count()}
    if is_gpu(device):
        import torch

        found["gpu"] = torch.cuda.get_device_name(torch.device(device))
    return found


def synchronize(device: Device) -> None:
    """Wait until a GPU has done the work in its queue."""
    if is_gpu(device):
        import torch

        torch.cuda.synchronize(torch.device(device))
