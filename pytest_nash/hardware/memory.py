"""This process's memory: watching it, running short of it, and handing it back."""

import ctypes
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

SAMPLE_S = 0.002
REMEDY = "Try --nash-effort=quick, a lower generation.max_input_tokens, or fewer workers"
# The capacities of oneDNN's kernel cache, which must hold a decoding step's products, and of torch's cache in front of
# it. Each keeps 1,024 kernels by default.
KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": 192, "LRU_CACHE_CAPACITY": 16}
OUT_OF_MEMORY_PHRASES = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")


def is_exhausted(error: BaseException) -> bool:
    """Tell whether an error means that memory ran out. On a CPU, and in CTranslate2, it is a plain RuntimeError."""
    if isinstance(error, MemoryError):
        return True
    if "torch" in sys.modules and isinstance(error, sys.modules["torch"].OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in OUT_OF_MEMORY_PHRASES)


def bound_kernel_caches() -> None:
    """Limit the caches of compiled kernels. Call it before the first matrix product.

    Each new input length adds kernels of 0.4 MB, which also pin the heap around them.
    """
    for name, kernels in KERNEL_CACHES.items():
        os.environ.setdefault(name, str(kernels))


def release() -> None:
    """Return freed memory to the system. glibc would keep it, in pieces that the next model cannot use."""
    gc.collect()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def watching_process() -> Iterator[Callable[[], int]]:
    """Watch this process's resident memory in the block. Yield a function that returns its peak growth, in bytes."""
    release()
    process = psutil.Process()
    done = threading.Event()
    start = process.memory_info().rss
    peak = start

    def update_peak() -> None:
        nonlocal peak
        peak = max(peak, process.memory_info().rss)

    def sample() -> None:
        while not done.wait(SAMPLE_S):
            update_peak()

    sampler = threading.Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield lambda: peak - start
    finally:
        done.set()
        sampler.join()
        update_peak()
