"""Moving numbers between the host and the device, with few waits."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy values to the device as a tensor.

    A copy to a GPU is made from pinned memory, as any other copy first waits for all the work in the GPU's queue.
    """
    host = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda":
        return host.pin_memory().to(device, non_blocking=True)
    return host.to(device)


def upload_rows(rows: Sequence[Sequence[int]], device: torch.device) -> list[Tensor]:
    """Move rows of integers to the device in one copy, and return a tensor for each."""
    values = [value for row in rows for value in row]
    lengths = [len(row) for row in rows]
    joined = upload(values, device, torch.long)
    return list(joined.split_with_sizes(lengths))


def download_rows(rows: Sequence[Tensor]) -> list[list[int]]:
    """Move rows to the host in one copy, and return a list for each."""
    joined = torch.cat(list(rows))
    values = iter(joined.tolist())
    return [list(islice(values, len(row))) for row in rows]
