"""Checks of what the machine has: libraries, a device with an accurate clock, a cache, and data.

A check returns the text for its line of the report. It raises `SkippedError` to be skipped, or another error to fail.
"""

import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch

from pytest_nash.backends.ctranslate2 import runtime as ctranslate2_runtime
from pytest_nash.commands import scaffold
from pytest_nash.commands.doctor.findings import Check, SkippedError
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.text import shown_size
from pytest_nash.core.version import VERSION
from pytest_nash.hardware import cgroups, contention, gpu_load, latency
from pytest_nash.hardware.device import hardware
from pytest_nash.hardware.threads import THREAD_VARIABLES
from pytest_nash.suite.loader import load_suite
from pytest_nash.training.precision import has_bfloat16

REQUIRED_LIBRARIES = ("torch", "transformers", "tokenizers", "pytest", "pytest-benchmark")
# The libraries that only some runs need, as name: (module to import, feature that needs it).
OPTIONAL_LIBRARIES = {
    "datasets": ("datasets", "data from the Hub"),
    "rouge-score": ("rouge_score", "ROUGE"),
    "nltk": ("nltk", "ROUGE and METEOR"),
    "ctranslate2": ("ctranslate2", "int8"),
    "peft": ("peft", "adapters"),
    "pytest-xdist": ("xdist", "-n"),
}
BUSY_CYCLES = 200_000_000  # keeps a GPU busy for about a tenth of a second
CLOCK_TOLERANCE = 0.05  # the share by which the speed gates' clock may differ from CUDA events
CLOCK_TRIALS = 5


def require(library: str) -> str:
    """Return an optional library's version. Skip the check if the library is not installed."""
    module, purpose = OPTIONAL_LIBRARIES[library]
    if find_spec(module) is None:
        raise SkippedError(f"{library} is not installed. For {purpose}, run: pip install {library}")
    return metadata.version(library)


def version_checks() -> Iterator[tuple[str, Check]]:
    """Yield a title and a check for the version of this package and of each library."""
    yield "pytest-nash", lambda: f"{VERSION}, on Python {platform.python_version()} and {platform.platform()}"
    for library in REQUIRED_LIBRARIES:
        yield library, partial(metadata.version, library)
    for library in OPTIONAL_LIBRARIES:
        yield library, partial(require, library)


def device_checks(device: torch.device) -> Iterator[tuple[str, Check]]:
    """Yield a title and a check for the CPU, the GPU, and whatever could disturb timing on them."""
    yield "CPU", _cpu
    yield "CPU quota", _quota
    yield "other work on the CPU", partial(_cpu_load, device)
    yield "GPU", partial(_gpu, device)
    yield "training", lambda: "in bfloat16" if has_bfloat16(device) else "in float32, as the device lacks bfloat16"
    if device.type == "cuda":
        yield "clock against CUDA events", partial(_clock, device)
        yield "other work on the GPU", partial(_gpu_load, device)
    yield "CTranslate2 on the device", partial(check_ctranslate2, device)


def data_checks(cache: Path) -> Iterator[tuple[str, Check]]:
    """Yield a title and a check for the cache, the shipped suites and WordNet."""
    yield "cache", partial(_cache, cache)
    yield "shipped suites", _suites
    yield "WordNet", _wordnet


def check_ctranslate2(device: torch.device) -> str:
    """Check that CTranslate2 runs on the device, and list the precisions that it has there."""
    require("ctranslate2")
    ctranslate2_runtime.check(device, "float32")
    precisions = ", ".join(ctranslate2_runtime.precisions(device))
    capabilities = torch.cpu.get_capabilities()
    has_vnni = capabilities.get("avx512_vnni") or capabilities.get("avx_vnni")
    if device.type == "cpu" and capabilities.get("avx2") and not has_vnni:
        return f"in {precisions}. This CPU lacks VNNI, so int8 from another converter can overflow here"
    return f"in {precisions}"


def _cpu() -> str:
    """Describe the processor, its threads and the memory."""
    description = hardware(torch.device("cpu"))
    memory = shown_size(psutil.virtual_memory().total)
    return f"{description['cpu']}, {description['threads']} threads, {memory}"


def _gpu(device: torch.device) -> str:
    """Describe the GPU. Skip the check, with the reason, if none is used."""
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        free, total = torch.cuda.mem_get_info(device)
        room = f"{shown_size(free)} free of {shown_size(total)}"
        return f"{card.name}, capability {card.major}.{card.minor}, {room}, CUDA {torch.version.cuda}"
    if torch.cuda.is_available():
        raise SkippedError("the CPU was asked for")
    if torch.version.cuda is None:
        raise SkippedError("this torch is built without CUDA. If there is a GPU, install a build that has it")
    raise SkippedError("torch sees none. If there is one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES")


def _clock(device: torch.device) -> str:
    """Check the speed gates' clock against CUDA events.

    The clock must count the work that is still running when a call returns, and none that was queued before it.
    """
    start = torch.cuda.Event(enable_timing=True)
    end = torch.cuda.Event(enable_timing=True)

    def keep_gpu_busy() -> None:
        start.record()
        torch.cuda._sleep(BUSY_CYCLES)
        end.record()

    def measure_ratio() -> float:
        """Time the same GPU work in both ways, and return the clock's time divided by the events' time."""
        torch.cuda._sleep(BUSY_CYCLES)  # queued before the call, so it must not be counted
        clock_ms = 1000 * latency.seconds(keep_gpu_busy, device)
        end.synchronize()
        events_ms = float(start.elapsed_time(end))
        return clock_ms / events_ms

    with torch.cuda.device(device):
        ratios = sorted(measure_ratio() for _ in range(CLOCK_TRIALS))
    median_ratio = ratios[CLOCK_TRIALS // 2]
    reading = f"it reads {median_ratio:.3f} times their time"
    if abs(median_ratio - 1) > CLOCK_TOLERANCE:
        raise NashError(f"{reading}, so speed gates would be wrong here. Try again on an idle machine.")
    return reading


def _quota() -> str:
    """Describe the container's CPU quota. Skip the check if the quota would throttle timing."""
    quota = cgroups.cpu_quota()
    if quota is None:
        return "none can be seen, so all the cores count as this run's"
    threads = torch.get_num_threads()
    if quota.cores < 1:
        raise SkippedError(f"{quota.cores:g} of a core, so timing would be throttled. Give it a whole core or more")
    if threads > quota.cores:
        raise SkippedError(
            f"{quota.cores:g} core(s), so {threads} threads would be throttled. Unset {' and '.join(THREAD_VARIABLES)}"
        )
    return f"{quota.cores:g} core(s). Threads follow it, and a throttled round is dropped"


def _cpu_load(device: torch.device) -> str:
    """Watch the CPU for a moment. Skip the check if other processes are using it."""
    start = contention.read()
    time.sleep(latency.QUIET_S)
    load = latency.cpu_load(start, device)
    return _require_idle(load, f"none, on the {start.cores} core(s) that this process may run on")


def _gpu_load(device: torch.device) -> str:
    """Look at the GPU's utilisation. Skip the check if other processes are using it."""
    load = gpu_load.look(device)
    return _require_idle(load, "none, by its utilisation, which counts other containers too")


def _require_idle(load: contention.Load, idle_message: str) -> str:
    """Return `idle_message` if the device is idle. Skip the check if it is busy, or if its load is unknown."""
    if load.disturbance:
        raise SkippedError(f"{load.disturbance}. Speed gates pass only on an idle machine")
    if load.not_checked:
        raise SkippedError(load.not_checked)
    return idle_message


def _cache(folder: Path) -> str:
    """Check that the cache can be written, and say how much room it has."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return f"{folder}, {shown_size(shutil.disk_usage(folder).free)} free"
    except OSError as error:
        raise NashError(f"{folder} cannot be written ({first_line(error)}). Give --nash-cache another.") from None


def _suites() -> str:
    """Check that every shipped suite loads."""
    files = sorted(scaffold.shipped_folder().glob("*.yaml"))
    suites = [load_suite(file) for file in files]
    return f"{len(suites)} load. Their real rows need the Hub, which is not tried: see `nash fetch`"


def _wordnet() -> str:
    """Return the version of WordNet. Skip the check if WordNet is not installed."""
    require("nltk")
    from pytest_nash.metrics import wordnet

    reader = wordnet.find()
    if reader is None:
        raise SkippedError(f"there is none, and METEOR needs it. {wordnet.REMEDY}")
    return f"version {reader.get_version()}"
