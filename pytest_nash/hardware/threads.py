"""The number of CPU threads that a run uses: torch's if torch is loaded, and otherwise what torch's would be.

A speed baseline's signature holds this number, so it must not depend on whether a run needed torch.
"""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")  # where both are set, the second wins
CPUS = Path("/sys/devices/system/cpu")

_pending: int | None = None  # the number that was set while torch was not loaded


def count() -> int:
    """Return the number of threads in use."""
    hand_to_torch()
    if "torch" in sys.modules:
        return int(sys.modules["torch"].get_num_threads())
    return _pending or torch_default()


def use(threads: int) -> None:
    """Set the number of threads. If torch is not loaded yet, the number is kept for `hand_to_torch`."""
    global _pending
    _pending = threads
    hand_to_torch()


def hand_to_torch() -> None:
    """Give torch the number that was set before it was loaded, if it is loaded now."""
    global _pending
    if _pending and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(_pending)
        _pending = None


def are_set_by_caller() -> bool:
    """Tell whether an environment variable sets the number of threads."""
    return any(os.environ.get(name) for name in THREAD_VARIABLES)


def torch_default() -> int:
    """Return the number that torch starts with: the one in the environment, or else the physical cores."""
    cores = _physical_cores()
    for name in reversed(THREAD_VARIABLES):
        outer_level, _, _ = os.environ.get(name, "").partition(",")  # OpenMP takes a number for each level of nesting
        asked = outer_level.strip()
        if asked.isdecimal() and int(asked) > 0:
            return min(int(asked), cores) if _has_mkl() else int(asked)
    return cores


def _has_mkl() -> bool:
    """Tell whether torch is built with MKL on this platform. MKL uses no more threads than the process has cores."""
    return platform.machine().lower() in ("x86_64", "amd64")


def _physical_cores() -> int:
    """Return the number of physical cores, counted as torch counts them."""
    if sys.platform == "darwin" and not _has_mkl():  # torch leaves out the efficiency cores
        with suppress(OSError, ValueError, subprocess.CalledProcessError):
            return int(subprocess.check_output(["sysctl", "-n", "hw.perflevel0.physicalcpu"]))
    if sys.platform == "linux" and _has_mkl():
        with suppress(OSError):
            allowed = os.sched_getaffinity(0)
            # The hyperthreads of one core have the same list of siblings.
            siblings = {(CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in allowed}
            return len(siblings)
    return psutil.cpu_count(logical=False) or os.cpu_count() or 1
