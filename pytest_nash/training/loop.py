"""The one training loop: AdamW, with gradient accumulation, checkpoints, and any number of processes.

A step depends only on its number and the seed, and not on how its batch is divided or on where a run was resumed.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import track
from pytest_nash.hardware.halving import Halving
from pytest_nash.training import distributed
from pytest_nash.training.checkpoints import CheckpointFile
from pytest_nash.training.optimizer import Group, Optimizer

T = TypeVar("T")
CHECKING = "checking on held-out rows"


class BestWeights:
    """A copy of the weights in the state with the least loss so far.

    `measure` gives the present state's loss. It is called at once, as the starting state is the first best.
    """

    def __init__(self, weights: Sequence[nn.Parameter], measure: Callable[[], float]) -> None:
        self._model_weights = weights
        self._measure = torch.no_grad()(measure)
        self.weights = [weight.detach().to("cpu", copy=True) for weight in weights]  # seldom used, so off the GPU
        self.loss = torch.tensor(self._measure())

    @torch.no_grad()
    def keep_if_better(self) -> None:
        """Measure the present state, and keep it if it is the best so far. Of two that tie, the later is kept."""
        measured = self._measure()
        if measured <= self.loss:
            self.loss.fill_(measured)
            for kept, weight in zip(self.weights, self._model_weights, strict=True):
                kept.copy_(weight)

    @torch.no_grad()
    def restore(self) -> None:
        """Copy the best state back into the model's weights."""
        for weight, kept in zip(self._model_weights, self.weights, strict=True):
            weight.copy_(kept)


@dataclass(frozen=True)
class Schedule:
    """The length, batch size and other settings of one call to `train`."""

    title: str
    steps: int
    batch: int
    checks: int  # how often the held-out loss is measured, at evenly spaced steps
    warm_up: float  # as a share of the steps
    betas: tuple[float, float]
    seed: int
    micro_batch: int | None = None  # the most rows that a process runs at once
    progress: CheckpointFile | None = None  # where the run is saved and resumed from

    def pace(self, step: int) -> float:
        """Return the share of the peak rate to use at a step: a linear warm-up times a linear decay."""
        decay = 1 - step / self.steps
        if not self.warm_up:
            return decay
        warm_up_steps = self.warm_up * self.steps
        return min(1.0, (step + 1) / warm_up_steps) * decay


@dataclass(frozen=True)
class BatchPart(Generic[T]):
    """A part of a step's batch. The losses of a batch's parts must sum to the loss of the batch."""

    step: int
    batch: Sequence[T]
    places: Sequence[int]  # the indices of this part's rows in the batch

    @property
    def rows(self) -> list[T]:
        return [self.batch[place] for place in self.places]


class _Objective(nn.Module):
    """A loss function and its weights as a module, which is what `DistributedDataParallel` (DDP) wraps."""

    def __init__(self, weights: Sequence[Tensor], loss: Callable[[BatchPart[Any]], Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)
        self._loss = loss

    def forward(self, get_part: Callable[[], BatchPart[Any]]) -> Tensor:
        # The part comes in a closure, or DDP would walk through all of its rows.
        return self._loss(get_part())


def train(
    groups: Sequence[Group],
    loss: Callable[[BatchPart[T]], Tensor],
    rows: Sequence[T],
    best: BestWeights,
    schedule: Schedule,
) -> None:
    """Train the groups' weights on the rows, resuming from any checkpoint, and leave them in the best state seen."""
    if schedule.batch < distributed.count():
        raise NashError(
            f"A batch of {schedule.batch} is too small for {distributed.count()} processes. Raise `batch_size`."
        )
    weights = [weight for group in groups for weight in group.weights]
    for weight in weights:
        weight.requires_grad_(True)
    optimizer = Optimizer(groups, schedule.betas)
    halving = Halving(schedule.title, schedule.micro_batch)
    state = [*weights, *optimizer.state, *best.weights, best.loss]
    resumed_steps = schedule.progress.resume(state) if schedule.progress else 0
    objective: nn.Module = _Objective(weights, loss)
    if distributed.count() > 1:
        objective = DistributedDataParallel(objective, find_unused_parameters=True)

    checked_steps = {math.ceil(schedule.steps * check / schedule.checks) for check in range(1, schedule.checks + 1)}
    order = _shuffled_epochs(len(rows), schedule.seed)
    order = islice(order, resumed_steps * schedule.batch, None)  # skip the rows that were trained on already
    for step in track(range(resumed_steps, schedule.steps), schedule.title):
        batch = [rows[index] for index in islice(order, schedule.batch)]
        _find_gradients(objective, optimizer, step, batch, halving)
        _update(optimizer, schedule, step)
        done = step + 1
        if done in checked_steps:
            best.keep_if_better()
        if schedule.progress:
            schedule.progress.save(state, done, now=done == schedule.steps)

    for weight in weights:
        weight.requires_grad_(False)
    best.restore()


def _find_gradients(objective: Any, optimizer: Optimizer, step: int, batch: Sequence[T], halving: Halving) -> None:
    """Accumulate the gradients of one batch, a part at a time.

    If memory runs out, a lone process starts the batch again in smaller parts. With several processes there is no
    retry, as they must keep in step.
    """
    places = distributed.local_part(range(len(batch)))
    processes = distributed.count()

    @torch.enable_grad()
    def accumulate(part_size: int) -> None:
        optimizer.drop_gradients()
        for start in range(0, len(places), part_size):
            part = BatchPart(step, batch, places[start : start + part_size])
            is_last = start + part_size >= len(places)
            defers_sync = processes > 1 and not is_last  # gradients are exchanged once, after the last part
            with objective.no_sync() if defers_sync else nullcontext():
                # DDP averages the processes' gradients. Multiplying the loss turns that average into a sum.
                (objective(lambda part=part: part) * processes).backward()

    while True:
        part_size = min(len(places), halving.most or len(places))
        if processes > 1:
            accumulate(part_size)
            return
        if halving.fits(partial(accumulate, part_size), part_size):
            return


def _update(optimizer: Optimizer, schedule: Schedule, step: int) -> None:
    """Clip the gradients and take an optimizer step. Raise if the gradients to clip are not finite."""
    for group in optimizer.groups:
        if not group.max_gradient_norm:
            continue
        gradient_norm = nn.utils.clip_grad_norm_(group.weights, group.max_gradient_norm)
        if not gradient_norm.isfinite():
            raise NashError(
                f"{schedule.title} diverged at step {step + 1}. Lower `learning_rate` under the suite's `training`."
            )
    optimizer.step(schedule.pace(step))


def _shuffled_epochs(rows: int, seed: int) -> Iterator[int]:
    """Yield row numbers without end, in a new order for each pass over the rows."""
    rng = random.Random(seed)
    while True:
        yield from rng.sample(range(rows), rows)
