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
    def __init__(self, weights: Sequence[nn.Parameter], measure: Callable[[], float]) -> None:
        """`measure` gives the present weights' loss. Of two states that tie, the later is kept."""
        self._weights, self._measure = weights, torch.no_grad()(measure)
        self.weights = [weight.detach().to("cpu", copy=True) for weight in weights]  # seldom used, so off the GPU
        self.loss = torch.tensor(self._measure())

    @torch.no_grad()
    def keep_if_better(self) -> None:
        if (measured := self._measure()) <= self.loss:
            self.loss.fill_(measured)
            for kept, weight in zip(self.weights, self._weights, strict=True):
                kept.copy_(weight)

    @torch.no_grad()
    def restore(self) -> None:
        for weight, kept in zip(self._weights, self.weights, strict=True):
            weight.copy_(kept)


@dataclass(frozen=True)
class Schedule:
    title: str
    steps: int
    batch: int
    checks: int  # on held-out rows, evenly spaced
    warm_up: float  # as a share of the steps
    betas: tuple[float, float]
    seed: int
    micro_batch: int | None = None
    progress: CheckpointFile | None = None

    def pace(self, step: int) -> float:
        return (min(1.0, (step + 1) / (self.warm_up * self.steps)) if self.warm_up else 1) * (1 - step / self.steps)


@dataclass(frozen=True)
class BatchPart(Generic[T]):
    """Some of a step's batch. The losses of its parts must sum to that of the batch."""

    step: int
    batch: Sequence[T]
    places: Sequence[int]

    @property
    def rows(self) -> list[T]:
        return [self.batch[place] for place in self.places]


class _Objective(nn.Module):
    def __init__(self, weights: Sequence[Tensor], loss: Callable[[BatchPart[Any]], Tensor]) -> None:
        super().__init__()
        self.weights, self._loss = nn.ParameterList(weights), loss

    def forward(self, part: Callable[[], BatchPart[Any]]) -> Tensor:  # in a closure, or DDP would walk through the rows
        return self._loss(part())


def train(
    groups: Sequence[Group],
    loss: Callable[[BatchPart[T]], Tensor],
    rows: Sequence[T],
    best: BestWeights,
    schedule: Schedule,
) -> None:
    """Leaves the weights in the best state seen."""
    if schedule.batch < distributed.count():
        raise NashError(
            f"A batch of {schedule.batch} is too small for {distributed.count()} processes. Raise `batch_size`."
        )
    weights = [weight.requires_grad_(True) for group in groups for weight in group.weights]
    optimizer, halving = Optimizer(groups, schedule.betas), Halving(schedule.title, schedule.micro_batch)
    state = [*weights, *optimizer.state, *best.weights, best.loss]
    done = schedule.progress.resume(state) if schedule.progress else 0
    objective: nn.Module = _Objective(weights, loss)
    if distributed.count() > 1:
        objective = DistributedDataParallel(objective, find_unused_parameters=True)
    checks = {math.ceil(schedule.steps * check / schedule.checks) for check in range(1, schedule.checks + 1)}
    order = islice(_shuffled_epochs(len(rows), schedule.seed), done * schedule.batch, None)
    for step in track(range(done, schedule.steps), schedule.title):
        _find_gradients(objective, optimizer, step, [rows[index] for index in islice(order, schedule.batch)], halving)
        _update(optimizer, schedule, step)
        if step + 1 in checks:
            best.keep_if_better()
        if schedule.progress:
            schedule.progress.save(state, step + 1, now=step + 1 == schedule.steps)
    for weight in weights:
        weight.requires_grad_(False)
    best.restore()


def _find_gradients(objective: Any, optimizer: Optimizer, step: int, batch: Sequence[T], halving: Halving) -> None:
    """Alone, a process takes the step again in smaller parts if memory runs out. Several must keep in step."""
    places = distributed.local_part(range(len(batch)))

    @torch.enable_grad()
    def add_up(size: int) -> None:
        optimizer.drop_gradients()
        for start in range(0, len(places), size):
            part = BatchPart(step, batch, places[start : start + size])
            with objective.no_sync() if distributed.count() > 1 and start + size < len(places) else nullcontext():
                (objective(lambda part=part: part) * distributed.count()).backward()  # DDP takes the mean

    while True:
        size = min(len(places), halving.most or len(places))
        if distributed.count() > 1:
            return add_up(size)
        if halving.fits(partial(add_up, size), size):
            return None


def _update(optimizer: Optimizer, schedule: Schedule, step: int) -> None:
    for group in optimizer.groups:
        if group.max_gradient_norm and not nn.utils.clip_grad_norm_(group.weights, group.max_gradient_norm).isfinite():
            raise NashError(
                f"{schedule.title} diverged at step {step + 1}. Lower `learning_rate` under the suite's `training`."
            )
    optimizer.step(schedule.pace(step))


def _shuffled_epochs(rows: int, seed: int) -> Iterator[int]:
    order = random.Random(seed)
    while True:
        yield from order.sample(range(rows), rows)
