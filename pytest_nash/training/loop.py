"""The one training loop: AdamW, with gradient accumulation, checkpoints, and any number of processes.

A step depends only on its number and the seed, and not on how its batch is divided or on where a run was resumed.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import track
from pytest_nash.training import distributed
from pytest_nash.training.checkpoints import CheckpointFile

T = TypeVar("T")


class BestWeights:
    def __init__(self, weights: Sequence[nn.Parameter], measure: Callable[[], float]) -> None:
        """`measure` gives the present weights' loss. Of two states that tie, the later is kept."""
        self._weights, self._measure = weights, torch.no_grad()(measure)
        self.weights = [weight.detach().clone() for weight in weights]
        self.loss = torch.tensor(self._measure(), device=weights[0].device)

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
class Group:
    weights: Sequence[nn.Parameter]
    rate: float  # at its peak
    weight_decay: float = 0
    max_gradient_norm: float | None = None
    bound: float | None = None  # on each weight's size
    ascends: bool = False
    steady: bool = False  # at a constant rate, and with no momentum, which makes a pair of opponents swing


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
class Part(Generic[T]):
    """Some of a step's batch. The losses of its parts must sum to that of the batch."""

    step: int
    batch: Sequence[T]
    places: Sequence[int]

    @property
    def rows(self) -> list[T]:
        return [self.batch[place] for place in self.places]


class _Objective(nn.Module):
    def __init__(self, weights: Sequence[Tensor], loss: Callable[[Part[Any]], Tensor]) -> None:
        super().__init__()
        self.weights, self._loss = nn.ParameterList(weights), loss

    def forward(self, part: Callable[[], Part[Any]]) -> Tensor:  # in a closure, or DDP would walk through the rows
        return self._loss(part())


def train(
    groups: Sequence[Group], loss: Callable[[Part[T]], Tensor], rows: Sequence[T], best: BestWeights, schedule: Schedule
) -> None:
    """Leaves the weights in the best state seen."""
    if schedule.batch < distributed.count():
        raise NashError(
            f"A batch of {schedule.batch} is too small for {distributed.count()} processes. Raise `batch_size`."
        )
    weights = [weight.requires_grad_(True) for group in groups for weight in group.weights]
    optimizer = _optimizer(groups, schedule)
    moments = [tensor for weight in weights for tensor in optimizer.state[weight].values()]
    state = [*weights, *moments, *best.weights, best.loss]
    done = schedule.progress.resume(state) if schedule.progress else 0
    objective: nn.Module = _Objective(weights, loss)
    if distributed.count() > 1:
        objective = DistributedDataParallel(objective, find_unused_parameters=True)
    checks = {math.ceil(schedule.steps * check / schedule.checks) for check in range(1, schedule.checks + 1)}
    order = islice(_shuffled_epochs(len(rows), schedule.seed), done * schedule.batch, None)
    for step in track(range(done, schedule.steps), schedule.title):
        _add_gradients(objective, step, [rows[index] for index in islice(order, schedule.batch)], schedule.micro_batch)
        _update(optimizer, groups, schedule, step)
        if step + 1 in checks:
            best.keep_if_better()
        if schedule.progress:
            schedule.progress.save(state, step + 1, now=step + 1 == schedule.steps)
    for weight in weights:
        weight.requires_grad_(False)
    best.restore()


def _optimizer(groups: Sequence[Group], schedule: Schedule) -> torch.optim.AdamW:
    settings: list[dict[str, Any]] = [
        {"params": group.weights, "weight_decay": group.weight_decay, "maximize": group.ascends}
        | ({"betas": (0.0, schedule.betas[1])} if group.steady else {})
        for group in groups
    ]
    optimizer = torch.optim.AdamW(settings, betas=schedule.betas, fused=True)
    for weight in (weight for group in groups for weight in group.weights):  # now, for a checkpoint to fill
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": weight.new_zeros(()), **moments}
    return optimizer


@torch.enable_grad()
def _add_gradients(objective: Any, step: int, batch: Sequence[T], micro_batch: int | None) -> None:
    places = distributed.local_part(range(len(batch)))
    size = micro_batch or len(places)
    for start in range(0, len(places), size):
        part = Part(step, batch, places[start : start + size])
        with objective.no_sync() if distributed.count() > 1 and start + size < len(places) else nullcontext():
            (objective(lambda part=part: part) * distributed.count()).backward()  # DDP takes the mean


@torch.no_grad()
def _update(optimizer: torch.optim.AdamW, groups: Sequence[Group], schedule: Schedule, step: int) -> None:
    for group, settings in zip(groups, optimizer.param_groups, strict=True):
        settings["lr"] = group.rate * (1 if group.steady else schedule.pace(step))
        if group.max_gradient_norm and not nn.utils.clip_grad_norm_(group.weights, group.max_gradient_norm).isfinite():
            raise NashError(
                f"{schedule.title} diverged at step {step + 1}. Lower `learning_rate` under the suite's `training`."
            )
    optimizer.step()
    optimizer.zero_grad()
    for group in groups:
        if group.bound:
            for weight in group.weights:
                weight.clamp_(-group.bound, group.bound)


def _shuffled_epochs(rows: int, seed: int) -> Iterator[int]:
    order = random.Random(seed)
    while True:
        yield from order.sample(range(rows), rows)
