"""What the machine has: libraries, a device with a true clock, a cache, and data."""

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
from pytest_nash.hardware.device import THREAD_VARIABLES, hardware
from pytest_nash.suite.loader import load_suite
from pytest_nash.training.precision import has_bfloat16

CORE = ("torch", "transformers", "tokenizers", "pytest", "pytest-benchmark")
# Each library that only some runs need, with its module and what needs it.
OPTIONAL = {
    "datasets": ("datasets", "data from the Hub"),
    "rouge-score": ("rouge_score", "ROUGE"),
    "nltk": ("nltk", "ROUGE and METEOR"),
    "ctranslate2": ("ctranslate2", "int8"),
    "peft": ("peft", "adapters"),
    "pytest-xdist": ("xdist", "-n"),
}
BUSY_CYCLES = 200_000_000  # about a tenth of a second
CLOCK_TOLERANCE = 0.05
CLOCK_TRIALS = 5


def require(library: str) -> str:
    """Its version."""
    module, purpose = OPTIONAL[library]
    if find_spec(module) is None:
        raise SkippedError(f"{library} is not installed. For {purpose}, run: pip install {library}")
    return metadata.version(library)


def versions() -> Iterator[tuple[str, Check]]:
    yield "pytest-nash", lambda: f"{VERSION}, on Python {platform.python_version()} and {platform.platform()}"
    yield from ((library, partial(metadata.version, library)) for library in CORE)
    yield from ((library, partial(require, library)) for library in OPTIONAL)


def device_checks(device: torch.device) -> Iterator[tuple[str, Check]]:
    yield "CPU", _cpu
    yield "CPU quota", _quota
    yield "other work on the CPU", partial(_cpu_load, device)
    yield "GPU", partial(_gpu, device)
    yield "training", lambda: "in bfloat16" if has_bfloat16(device) else "in float32, as the device lacks bfloat16"
    if device.type == "cuda":
        yield "clock against CUDA events", partial(_clock, device)
        yield "other work on the GPU", partial(_gpu_load, device)
    yield "CTranslate2 on the device", partial(ctranslate2_works, device)


def data_checks(cache: Path) -> Iterator[tuple[str, Check]]:
    yield "cache", partial(_cache, cache)
    yield "shipped suites", _suites
    yield "WordNet", _wordnet


def ctranslate2_works(device: torch.device) -> str:
    require("ctranslate2")
    ctranslate2_runtime.check(device, "float32")
    found, cpu = f"in {', '.join(ctranslate2_runtime.precisions(device))}", torch.cpu.get_capabilities()
    if device.type == "cpu" and cpu.get("avx2") and not (cpu.get("avx512_vnni") or cpu.get("avx_vnni")):
        return f"{found}. This CPU lacks VNNI, so int8 from another converter can overflow here"
    return found


def _cpu() -> str:
    found = hardware(torch.device("cpu"))
    return f"{found['cpu']}, {found['threads']} threads, {shown_size(psutil.virtual_memory().total)}"


def _gpu(device: torch.device) -> str:
    if device.type == "cuda":
        card, (free, total) = torch.cuda.get_device_properties(device), torch.cuda.mem_get_info(device)
        room = f"{shown_size(free)} free of {shown_size(total)}"
        return f"{card.name}, capability {card.major}.{card.minor}, {room}, CUDA {torch.version.cuda}"
    if torch.cuda.is_available():
        raise SkippedError("the CPU was asked for")
    if torch.version.cuda is None:
        raise SkippedError("this torch is built without CUDA. If there is a GPU, install a build that has it")
    raise SkippedError("torch sees none. If there is one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES")


def _clock(device: torch.device) -> str:
    """The clock must count the work that is still running when a call returns, and none that was queued before it."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def work() -> None:
        start.record()
        torch.cuda._sleep(BUSY_CYCLES)
        end.record()

    def ratio() -> float:
        torch.cuda._sleep(BUSY_CYCLES)
        seconds = latency.seconds(work, device)
        end.synchronize()
        return 1000 * seconds / float(start.elapsed_time(end))

    with torch.cuda.device(device):
        middle = sorted(ratio() for _ in range(CLOCK_TRIALS))[CLOCK_TRIALS // 2]
    reading = f"it reads {middle:.3f} times their time"
    if abs(middle - 1) > CLOCK_TOLERANCE:
        raise NashError(f"{reading}, so speed gates would be wrong here. Try again on an idle machine.")
    return reading


def _quota() -> str:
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
    start = contention.read()
    time.sleep(latency.QUIET_S)
    return _idle(latency.cpu_load(start, device), f"none, on the {start.cores} core(s) that this process may run on")


def _gpu_load(device: torch.device) -> str:
    return _idle(gpu_load.look(device), "none, by its utilisation, which counts other containers too")


def _idle(load: contention.Load, seen: str) -> str:
    if load.disturbance:
        raise SkippedError(f"{load.disturbance}. Speed gates pass only on an idle machine")
    if load.not_checked:
        raise SkippedError(load.not_checked)
    return seen


def _cache(folder: Path) -> str:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return f"{folder}, {shown_size(shutil.disk_usage(folder).free)} free"
    except OSError as error:
        raise NashError(f"{folder} cannot be written ({first_line(error)}). Give --nash-cache another.") from None


def _suites() -> str:
    suites = list(map(load_suite, sorted(scaffold.shipped_folder().glob("*.yaml"))))
    return f"{len(suites)} load. Their real rows need the Hub, which is not tried: see `nash fetch`"


def _wordnet() -> str:
    require("nltk")
    from pytest_nash.metrics import wordnet

    if (reader := wordnet.find()) is None:
        raise SkippedError(f"there is none, and METEOR needs it. {wordnet.REMEDY}")
    return f"version {reader.get_version()}"
