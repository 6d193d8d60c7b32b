"""The two modes that models run in: repeatable for scoring, and as deployed for timing.

Both only set torch's switches, so they do nothing in a run that has not loaded torch.
"""

import os
import sys
from contextlib import AbstractContextManager, nullcontext


def repeatable(tf32: bool = False) -> AbstractContextManager[None]:
    """Use deterministic kernels in the block, for pruning and scoring."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs this to be deterministic
    return _kernels(is_deterministic=True, tf32=tf32)


def as_deployed(tf32: bool = False) -> AbstractContextManager[None]:
    """Use the default kernels in the block. Deterministic ones are slower on a GPU, and rule out cuDNN's attention."""
    return _kernels(is_deterministic=False, tf32=tf32)


def _kernels(is_deterministic: bool, tf32: bool) -> AbstractContextManager[None]:
    if "torch" not in sys.modules:
        return nullcontext()
    from pytest_nash.hardware import arithmetic

    return arithmetic.kernels(is_deterministic, tf32)
