"""How much memory a model needs, and running short of it."""

import ctypes
import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

SAMPLE_S = 0.002
REMEDY = "Try --nash-effort=quick, a lower generation.max_input_tokens, or fewer workers"
# oneDNN's cache, which must hold a decoding step's products, and torch's in front of it. Each keeps 1,024 by default.
KERNEL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": 192, "LRU_CACHE_CAPACITY": 16}


def is_exhausted(error: BaseException) -> bool:
    """On a CPU, and in CTranslate2, it is a plain RuntimeError."""
    phrases = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
    said = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def bound_kernel_caches() -> None:
    """Before the first product. Each new input length adds kernels of 0.4 MB, which also pin the heap around them."""
    for name, kernels in KERNEL_CACHES.items():
        os.environ.setdefault(name, str(kernels))


def release() -> None:
    """Hand back what a dropped model held. glibc would keep it, in pieces that the next one cannot use."""
    gc.collect()
    torch.cuda.empty_cache()
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def watching(model: Any) -> Iterator[Callable[[], int]]:
    """Yield a reading of the model's weights plus the most that tensors made in the block have held at once."""
    tally, device = _Tally(), model.device
    for weight in (*model.parameters(), *model.buffers(), *model.state_dict().values()):  # the last has any scales
        if isinstance(weight, Tensor):
            tally.count(weight)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        others = torch.cuda.memory_allocated(device) - tally.peak
        yield lambda: torch.cuda.max_memory_allocated(device) - others
    else:
        with tally:
            yield lambda: tally.peak


@contextmanager
def watching_process() -> Iterator[Callable[[], int]]:
    """Yield a reading of the most by which this process's resident memory has grown in the block."""
    release()
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss] * 2  # at the start, and the largest

    def sample() -> None:
        while not done.wait(SAMPLE_S):
            sizes[1] = max(sizes[1], process.memory_info().rss)

    (sampler := threading.Thread(target=sample, daemon=True)).start()
    try:
        yield lambda: sizes[1] - sizes[0]
    finally:
        done.set()
        sampler.join()
        sizes[1] = max(sizes[1], process.memory_info().rss)


class _Tally(TorchDispatchMode):
    """The CPU's allocator keeps no figures, and the process's own would count both models."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = self._held = 0
        self._alive: dict[int, tuple[object, int]] = {}

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = function(*args, **kwargs or {})
        for tensor in made if isinstance(made, tuple | list) else [made]:
            if isinstance(tensor, Tensor):
                self.count(tensor)
        return made

    def count(self, tensor: Tensor) -> None:
        owner = tensor if tensor.is_mkldnn else tensor.untyped_storage()  # packed weights show no storage
        if (key := id(owner)) not in self._alive:
            size = owner.nbytes if isinstance(owner, Tensor) else owner.nbytes()
            self._alive[key] = weakref.ref(owner, lambda _: self._free(key)), size
            self._held += size
            self.peak = max(self.peak, self._held)

    def _free(self, key: int) -> None:
        self._held -= self._alive.pop(key)[1]
