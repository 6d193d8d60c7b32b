"""The most memory that a torch model's weights and tensors hold at once."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


@contextmanager
def watching(model: Any) -> Iterator[Callable[[], int]]:
    """Watch a model's memory in the block, and yield a function that returns the peak in bytes.

    The peak covers the model's weights, and the tensors that are made in the block.
    """
    tally = _Tally()
    device = model.device
    # The state dict adds the scales of quantised weights.
    for weight in (*model.parameters(), *model.buffers(), *model.state_dict().values()):
        if isinstance(weight, Tensor):
            tally.count(weight)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        other_bytes = torch.cuda.memory_allocated(device) - tally.peak  # all but this model's weights
        yield lambda: torch.cuda.max_memory_allocated(device) - other_bytes
    else:
        with tally:
            yield lambda: tally.peak


class _Tally(TorchDispatchMode):
    """A count of the bytes in live tensors.

    The CPU's allocator keeps no such count, and the process's memory includes both models.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.peak = 0
        self._held = 0
        self._alive: dict[int, tuple[object, int]] = {}  # by id: a weak reference, and the size

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = function(*args, **(kwargs or {}))
        results = returned if isinstance(returned, tuple | list) else [returned]
        for result in results:
            if isinstance(result, Tensor):
                self.count(result)
        return returned

    def count(self, tensor: Tensor) -> None:
        """Count a tensor's storage until it is freed."""
        owner = tensor if tensor.is_mkldnn else tensor.untyped_storage()  # packed weights show no storage
        key = id(owner)
        if key in self._alive:
            return
        size = owner.nbytes if isinstance(owner, Tensor) else owner.nbytes()
        self._alive[key] = weakref.ref(owner, lambda _: self._free(key)), size
        self._held += size
        self.peak = max(self.peak, self._held)

    def _free(self, key: int) -> None:
        _, size = self._alive.pop(key)
        self._held -= size
