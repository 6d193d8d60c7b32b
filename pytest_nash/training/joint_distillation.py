"""Training both stacks of a pruned model: on the dense model's probabilities, and on its encoder's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pytest_nash.models.operations import stack
from pytest_nash.training import distillation
from pytest_nash.training.distillation import (
    BETAS,
    WARM_UP,
    DistillExample,
    SoftTargets,
    at_rate,
    peak_rate,
    stack_weights,
)
from pytest_nash.training.loop import BatchPart, BestWeights, Schedule, train
from pytest_nash.training.precision import mixed_precision

MEMORY_WEIGHT = 10  # on the share of the dense encoder's variance that is missed
CHECKS = 2


@dataclass(frozen=True)
class JointExample:
    tokens: Tensor  # [input length]
    memory: Tensor  # [input length, width], from the dense encoder
    texts: tuple[SoftTargets, ...]


class JointDistiller:
    """Each run ends in the state that has done best on the held-out rows, in this run or before it."""

    def __init__(self, model: Any, held_out: Sequence[JointExample], batch: int) -> None:
        self._model, self._batch = model, batch
        self._weights = [*stack_weights(model, "encoder"), *stack_weights(model, "decoder")]
        self._best = BestWeights(
            self._weights, lambda: distillation.mean_loss(model, held_out, batch, lambda rows: self._encoded(rows)[1])
        )

    def train(self, title: str, rows: Sequence[JointExample], steps: int, seed: int) -> None:
        schedule = Schedule(title, steps, self._batch, CHECKS, WARM_UP, BETAS, seed)
        train(at_rate(self._weights, peak_rate(steps)), self._loss, rows, self._best, schedule)

    def _encoded(self, rows: Sequence[JointExample]) -> tuple[Tensor, list[DistillExample]]:
        with mixed_precision(self._model.device):
            memory = stack(self._model, "encoder").run([row.tokens for row in rows])
        return memory.values, [
            DistillExample(encoded, row.texts) for encoded, row in zip(memory.rows(), rows, strict=True)
        ]

    def _loss(self, part: BatchPart[JointExample]) -> Tensor:
        memory, encoded = self._encoded(part.rows)
        wanted, batch = (torch.cat([row.memory for row in rows]).float() for rows in (part.rows, part.batch))
        error, texts = distillation.missed_share(memory, wanted, batch), [t for row in part.batch for t in row.texts]
        return distillation.loss(self._model, encoded, texts) + MEMORY_WEIGHT * error
