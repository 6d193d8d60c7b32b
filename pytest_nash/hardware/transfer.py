"""Moving numbers between the host and the device, with few waits."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """From pinned memory, as any other copy to a GPU first waits for all the work in its queue."""
    host = torch.as_tensor(values, dtype=dtype)
    return host.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else host.to(device)


def upload_rows(rows: Sequence[Sequence[int]], device: torch.device) -> list[Tensor]:
    """In one copy."""
    return list(upload(list(chain(*rows)), device, torch.long).split_with_sizes(list(map(len, rows))))


def download_rows(rows: Sequence[Tensor]) -> list[list[int]]:
    """In one copy."""
    values = iter(torch.cat(list(rows)).tolist())
    return [list(islice(values, len(row))) for row in rows]
