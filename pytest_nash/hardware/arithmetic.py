"""Which kernels torch may choose. Each setting is put back afterwards, for the project's other tests."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

PROBE_WIDTH = 512


@contextmanager
def kernels(is_deterministic: bool, tf32: bool) -> Iterator[None]:
    """Set whether the block's kernels are deterministic, and whether float32 work on a GPU may use TF32."""
    with deterministic(is_deterministic), _float32_products(tf32), _float32_convolutions(tf32):
        yield


@contextmanager
def deterministic(enabled: bool) -> Iterator[None]:
    """Turn torch's deterministic kernels on or off in the block."""
    options: Any = torch.utils.deterministic
    mode = torch.get_deterministic_debug_mode()
    fill = options.fill_uninitialized_memory
    torch.set_deterministic_debug_mode("error" if enabled else "default")
    options.fill_uninitialized_memory = False  # it costs a pass over every new tensor
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        options.fill_uninitialized_memory = fill


@contextmanager
def large_products() -> Iterator[None]:
    """Send the block's float32 matrix products on a CPU to oneDNN, if that keeps them exact on this CPU.

    oneDNN is twice as fast as MKL on AMD, but compiles a kernel for each shape.
    """
    with _cpu_precision("bf16" if _bf16_switch_is_exact() else "ieee"):
        yield


@cache
def _bf16_switch_is_exact() -> bool:
    """Tell whether float32 products stay exact under the "bf16" switch, which is torch's only way to oneDNN.

    The switch allows rounding to bfloat16, which only some CPUs then do.
    """
    if not torch.cpu.get_capabilities().get("avx512_bf16"):
        return False
    # bfloat16 would round these entries to 1.
    matrix = torch.full((PROBE_WIDTH, PROBE_WIDTH), 1 + 2**-20, device="cpu")
    with _cpu_precision("bf16"), torch.autocast("cpu", enabled=False):
        return torch.equal(matrix @ torch.eye(PROBE_WIDTH, device="cpu"), matrix)


@contextmanager
def _cpu_precision(precision: str) -> Iterator[None]:
    backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = backend.fp32_precision
    backend.fp32_precision = precision
    try:
        yield
    finally:
        backend.fp32_precision = before


@contextmanager
def _float32_products(tf32: bool) -> Iterator[None]:
    """Allow or forbid TF32 in matrix products.

    torch has one old switch, and a new switch for each backend. It raises if they are read while they disagree.
    """
    gpu = torch.backends.cuda.matmul
    cpu = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    new_switches = gpu.fp32_precision, cpu.fp32_precision
    gpu.fp32_precision = cpu.fp32_precision = "ieee"  # under this value, the old switch can always be read
    old_switch = torch.get_float32_matmul_precision()
    gpu.allow_tf32 = tf32  # this sets the old switch and the new one
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old_switch)
        gpu.fp32_precision, cpu.fp32_precision = new_switches


@contextmanager
def _float32_convolutions(tf32: bool) -> Iterator[None]:
    """Allow or forbid TF32 in convolutions. cuDNN has switches of its own, and uses TF32 by default."""
    cudnn: Any = torch.backends.cudnn
    conv_before = cudnn.conv.fp32_precision
    rnn_before = cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = tf32  # the old switch, which sets the new ones too
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if tf32 else "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = conv_before == "tf32"
        cudnn.conv.fp32_precision = conv_before
        cudnn.rnn.fp32_precision = rnn_before
