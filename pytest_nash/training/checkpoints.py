"""A training run's state on disk.

The first process keeps the file and sends its contents to the others, so the processes need no shared disk.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from pytest_nash.core.errors import first_line
from pytest_nash.core.progress import say
from pytest_nash.store.atomic import replacing
from pytest_nash.training import distributed


@dataclass
class CheckpointFile:
    """The file to which a run saves its state every `every_s` seconds, and from which it resumes."""

    file: Path
    every_s: float
    _saved_at: float = 0.0

    @torch.no_grad()
    def resume(self, state: Sequence[Tensor]) -> int:
        """Fill `state` from the file, if there is one, and return how many steps were done.

        Every process must call this, as the first one sends the state to the others.
        """
        self._saved_at = time.monotonic()
        done = 0
        if distributed.is_first() and self.file.exists():
            done = self._load(state)
        done = distributed.first_says(done)  # every process takes the first one's count
        if done:
            distributed.copy_from_first(state)
        return done

    def save(self, state: Sequence[Tensor], done: int, now: bool) -> None:
        """Save the state after `done` steps, if a save is due or `now` is set. Only the first process writes."""
        if not distributed.is_first():
            return
        is_due = now or time.monotonic() - self._saved_at >= self.every_s
        if not is_due:
            return
        tensors = {str(i): tensor.detach().cpu().contiguous() for i, tensor in enumerate(state)}
        try:
            with replacing(self.file) as draft:
                save_file(tensors | {"done": torch.tensor(done)}, draft)
        except (OSError, SafetensorError) as error:
            say(f"  no checkpoint was saved ({first_line(error)}): give --nash-cache a folder with room")
        self._saved_at = time.monotonic()

    def _load(self, state: Sequence[Tensor]) -> int:
        """Copy the file into `state` and return the steps done. A damaged file changes nothing, and gives 0."""
        try:
            stored = load_file(self.file)
            done = int(stored["done"])
            tensors = [stored[str(i)].view_as(target) for i, target in enumerate(state)]
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            say(f"  starting again, as the checkpoint {self.file} is damaged ({first_line(error)})")
            return 0
        for target, tensor in zip(state, tensors, strict=True):
            target.copy_(tensor)
        say(f"  resuming after step {done}, from {self.file}")
        return done
