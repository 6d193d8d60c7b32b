"""A simulated CUDA device. Its tensors are the CPU's, with a tag on their storage that makes them pass for a GPU's.

It refuses what CUDA does: mixing devices, numpy, oneDNN, a generator of the wrong device, and waiting during a graph's
capture. It counts launches, waits and uploads, keeps account of memory, and replays a graph with the tensors and
scalars that were captured. It knows nothing of CUDA's kernels, their speed and rounding, or NCCL.
"""

import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import ctranslate2
import torch
import torch._dynamo  # its import asks about CUDA, so it comes before the simulation
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import pytest_nash
from pytest_nash.backends.ctranslate2 import runtime as ctranslate2_runtime
from pytest_nash.hardware import latency

CUDA, NAME = torch.device("cuda", 0), "Simulated GPU"
PACKAGE = str(Path(pytest_nash.__file__).parent)
CYCLES_A_SECOND = 1e6  # so slow that no delay on a busy machine counts beside the GPU's work
READ_BY_HOST = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "_linalg_check_errors"}
NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "lift_fresh"}
NO_KERNEL |= {"detach_", "set_", "squeeze_", "unsqueeze_", "_has_compatible_shallow_copy_type"}
TAKE_HOST_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
plain = torch._C.DisableTorchFunction


def flatten(values):
    """The tensors among some arguments."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += flatten(value)
    return found


def tag(tensor, name):
    with plain():
        return None if tensor.is_mkldnn else getattr(tensor.untyped_storage(), name, None)


def is_on_gpu(tensor):
    return tag(tensor, "allocation") is not None


@cache
def is_composite(operation):
    return operation.has_kernel_for_dispatch_key(COMPOSITE)


def means_gpu(device):
    return device is not None and torch.device(device).type == "cuda"


class Allocation:
    """It lives as long as the storage that holds it."""

    def __init__(self, gpu, size):
        self._gpu, self._size = gpu, 0
        if gpu.allocated + size > gpu.capacity:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self._size, gpu.allocated = size, gpu.allocated + size
        gpu.peak = max(gpu.peak, gpu.allocated)

    def __del__(self):
        self._gpu.allocated -= self._size


class Gpu:
    """`counts` has launches, waits, uploads, blocking uploads and captures. `kernels` has the launches by name."""

    def __init__(self):
        self.counts, self.kernels = Counter(), Counter()
        self.capacity, self.allocated, self.peak = 2**34, 0, 0
        self.graph = None  # the one that is being captured
        self.on_kernel = None  # is shown each one's name and arguments
        self.within_call = False  # of a function on this device, whose inner temporaries belong here too
        self.watching = True
        self.busy_until = 0.0
        self.skipped = 0.0  # the seconds of waiting for it, which only its clock shows

    def reset(self):
        self.counts.clear()
        self.kernels.clear()
        self.peak = self.allocated

    def count(self, kind):
        if self.graph is not None and kind in ("waits", "blocking uploads"):
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.counts[kind] += 1

    def place(self, result):
        with plain():
            for tensor in flatten([result]):
                if not hasattr(storage := tensor.untyped_storage(), "allocation"):
                    storage.allocation = Allocation(self, storage.nbytes())
        return result

    @contextmanager
    def unwatched(self):
        watching, self.watching = self.watching, False
        try:
            yield
        finally:
            self.watching = watching

    def spin(self, cycles):
        self.busy_until = self.free_at() + cycles / CYCLES_A_SECOND

    def now(self):
        return time.perf_counter() + self.skipped

    def free_at(self):
        return max(self.busy_until, self.now())

    def synchronize(self, device=None):
        self.count("waits")
        self.skipped += max(0, self.busy_until - self.now())


class PythonCalls(TorchFunctionMode):
    """Where a tensor says that it is, and how it is made or moved."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, kwargs, name = self._gpu, kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__":
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            field = getattr(function.__self__, "__name__", None)
            return answers[field] if field in answers and is_on_gpu(args[0]) else function(*args)
        if name in ("device", "_parse_to", "__set__"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as", "pin_memory"):
            return getattr(self, f"_{name}")(*args, **kwargs)
        here, asked = any(map(is_on_gpu, flatten([*args, *kwargs.values()]))), kwargs.get("device")
        if here and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if here and name in ("tolist", "__deepcopy__"):
            gpu.count("waits" if name == "tolist" else "launches")
            with gpu.unwatched():
                return gpu.place(function(*args, **kwargs)) if name != "tolist" else function(*args)
        if asked is not None and (here := means_gpu(asked)):
            kwargs = kwargs | {"device": "cpu"}
        if here and name in ("tensor", "as_tensor", "new_tensor"):
            with gpu.unwatched():
                return self._to(function(*args, **kwargs), CUDA)
        gpu.within_call = here and name not in ("__getitem__", "__setitem__")  # which make their indices on the host
        try:
            return function(*args, **kwargs)
        finally:
            gpu.within_call = False

    def _cpu(self, tensor):
        return self._to(tensor, "cpu")

    def _cuda(self, tensor):
        return self._to(tensor, CUDA)

    def _type_as(self, tensor, other):
        return self._to(tensor, other)

    def _pin_memory(self, tensor):
        assert not is_on_gpu(tensor), "only a tensor on the host can be pinned"
        (pinned := tensor.clone()).untyped_storage().pinned = True
        return pinned

    def _to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = CUDA if is_on_gpu(args[0]) else "cpu", args[0].dtype
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if device is None or means_gpu(device) == is_on_gpu(tensor):
            return tensor.to(None if means_gpu(device) else device, dtype, copy=copy)
        queued = non_blocking and tag(tensor, "pinned")
        self._gpu.count("waits" if is_on_gpu(tensor) else "uploads" if queued else "blocking uploads")
        with self._gpu.unwatched():
            moved = tensor.to(dtype or tensor.dtype, copy=True)
        return self._gpu.place(moved) if means_gpu(device) else moved


class Kernels(TorchDispatchMode):
    """Each operation on its own, those of a backward pass too."""

    def __init__(self, gpu, generators):
        super().__init__()
        self._gpu, self._generators = gpu, generators

    @classmethod
    def _should_skip_dynamo(cls):
        """Nothing is compiled here, and torch's guard against that would slow every operation."""
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        gpu, kwargs, name = self._gpu, kwargs or {}, operation.overloadpacket.__name__
        with plain():
            if not gpu.watching:
                return operation(*args, **kwargs)
            if name != "scaled_dot_product_attention" and is_composite(operation):
                with self:  # inference mode has not taken it apart
                    return operation._op_dk(COMPOSITE, *args, **kwargs)
            given = flatten([*args, *kwargs.values()])
            on_host = [tensor for tensor in given if not is_on_gpu(tensor)]
            here = len(on_host) < len(given) or (gpu.within_call and (not given or name == "lift_fresh"))
            if (generator := kwargs.get("generator")) and (generator._cdata in self._generators) != here:
                raise RuntimeError("Expected a generator of the tensor's device")
            if not here:
                return operation(*args, **kwargs)
            if name == "copy_" and on_host and args[1].ndim:
                gpu.count("blocking uploads" if is_on_gpu(args[0]) else "waits")
                return operation(*args, **kwargs)
            self._check(operation, name, args, on_host)
            return self._launch(operation, name, args, kwargs)

    def _check(self, operation, name, args, on_host):
        if operation.namespace in ("mkldnn", "onednn"):
            raise NotImplementedError(f"Could not run '{operation}' with arguments from the 'CUDA' backend")
        if name in TAKE_HOST_INDICES and is_on_gpu(args[0]):
            for index in flatten(args[1]):
                if not is_on_gpu(index) or index.dtype == torch.bool:
                    self._gpu.count("waits" if is_on_gpu(index) else "blocking uploads")
            on_host = [tensor for tensor in flatten(args[2:]) if not is_on_gpu(tensor)]
        changed = flatten(args[:1]) if operation._schema.is_mutable else []
        if name not in NO_KERNEL and (any(tensor.ndim for tensor in on_host) or not all(map(is_on_gpu, changed))):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {name}")

    def _launch(self, operation, name, args, kwargs):
        gpu, is_kernel = self._gpu, not operation.is_view and name not in NO_KERNEL
        if name in READ_BY_HOST:
            gpu.count("waits")
        elif is_kernel and gpu.graph is None:
            gpu.count("launches")
            gpu.kernels[name] += 1
        if gpu.on_kernel and is_kernel:
            gpu.on_kernel(name, args)
        result = gpu.place(operation(*args, **kwargs))
        if is_kernel and gpu.graph is not None:
            gpu.graph.append((partial(operation, *args, **kwargs), flatten([result])))
        return result


class Graph:
    def __init__(self, gpu):
        self._gpu, self._kernels = gpu, []

    def capture_begin(self):
        if self._gpu.graph is not None:
            raise RuntimeError("CUDA error: the stream is already capturing")
        self._gpu.count("captures")
        self._gpu.graph = self._kernels

    def capture_end(self):
        self._gpu.graph = None

    def replay(self):
        self._gpu.count("launches")
        with plain(), self._gpu.unwatched():
            for kernel, addresses in self._kernels:
                for address, values in zip(addresses, flatten([kernel()]), strict=True):
                    address.copy_(values)


class Event:
    def __init__(self, gpu, enable_timing):
        self._gpu, self.synchronize = gpu, gpu.synchronize

    def record(self):
        self.time = self._gpu.free_at()

    def elapsed_time(self, later):
        return 1000 * (later.time - self.time)


def _cuda_functions(gpu, bfloat16):
    def for_the_package():
        """torch and transformers must not go looking for a real one."""
        return sys._getframe(1).f_code.co_filename.startswith(PACKAGE)

    def reset_peak(device=None):
        gpu.peak = gpu.allocated

    return {
        "is_available": for_the_package,
        "device_count": for_the_package,
        "get_device_name": lambda device=None: NAME,
        "get_device_properties": lambda device=None: SimpleNamespace(name=NAME, uuid="0", major=8, minor=0),
        "is_bf16_supported": lambda including_emulation=True: bfloat16,
        "is_current_stream_capturing": lambda: gpu.graph is not None,
        "mem_get_info": lambda device=None: (gpu.capacity - gpu.allocated, gpu.capacity),
        "memory_allocated": lambda device=None: gpu.allocated,
        "max_memory_allocated": lambda device=None: gpu.peak,
        "reset_peak_memory_stats": reset_peak,
        "synchronize": gpu.synchronize,
        "_sleep": gpu.spin,
        "CUDAGraph": partial(Graph, gpu),
        "Event": partial(Event, gpu),
        "Stream": Mock(),
        "current_stream": Mock(),
        "stream": nullcontext,
        "device": nullcontext,
    }


def _on_the_cpu(engine, folder, device, compute_type, **settings):
    """CTranslate2 has a device of its own, so it is given the CPU, and float32 for the precisions that that lacks."""
    return engine(folder, compute_type="float32" if "float16" in compute_type else compute_type, **settings)


@contextmanager
def simulated_gpu(bfloat16=False):
    """With `bfloat16`, training takes mixed precision, by the CPU's rules for it."""
    gpu, generators, cpu_generator, autocast = Gpu(), {}, torch.Generator, torch.autocast

    class Generator(cpu_generator):
        def __new__(cls, device="cpu"):
            made = cpu_generator()
            generators.update({made._cdata: made} if means_gpu(device) else {})
            return made

    replaced = {
        torch.cuda: _cuda_functions(gpu, bfloat16),
        latency: {"time": SimpleNamespace(perf_counter=gpu.now, sleep=time.sleep, monotonic=time.monotonic)},
        torch: {"Generator": Generator, "autocast": lambda device_type, *a, **k: autocast("cpu", *a, **k)},
        ctranslate2: {
            "get_supported_compute_types": lambda *device: {"float32", "float16", "bfloat16", "int8"},
            **{kind: partial(_on_the_cpu, getattr(ctranslate2, kind)) for kind in ("Translator", "Generator")},
        },
    }
    ctranslate2_runtime._try_gpu.cache_clear()
    with ExitStack() as stack:
        for module, names in replaced.items():
            stack.enter_context(patch.multiple(module, **names))
        with PythonCalls(gpu), Kernels(gpu, generators):
            yield gpu
