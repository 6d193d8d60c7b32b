"""Training both stacks of a pruned model: on the dense model's probabilities, and on its encoder's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pytest_nash.models.families import stack
from pytest_nash.training import lessons
from pytest_nash.training.best import Best
from pytest_nash.training.distil import BETAS, WARM_UP, at_rate, peak_rate, stack_weights
from pytest_nash.training.lessons import Lesson, Text
from pytest_nash.training.loop import Plan, train
from pytest_nash.training.precision import mixed_precision

MEMORY_WEIGHT = 10  # on the share of the dense encoder's variance that is missed
CHECKS = 2


@dataclass(frozen=True)
class WholeLesson:
    tokens: Tensor  # [input length]
    memory: Tensor  # [input length, width], from the dense encoder
    texts: tuple[Text, ...]


class Joint:
    """Each run ends in the state that has done best on the held-out rows, in this run or before it."""

    def __init__(self, model: Any, held_out: Sequence[WholeLesson], batch: int) -> None:
        self._model, self._batch = model, batch
        self._weights = [*stack_weights(model, "encoder"), *stack_weights(model, "decoder")]
        batches = [held_out[start : start + batch] for start in range(0, len(held_out), batch)]
        self._best = Best(self._weights, lambda: lessons.mean_loss(model, (self._encoded(b)[1] for b in batches)))

    def train(self, title: str, rows: Sequence[WholeLesson], steps: int, seed: int) -> None:
        plan = Plan(title, steps, self._batch, CHECKS, WARM_UP, BETAS, seed)
        train(at_rate(self._weights, peak_rate(steps)), lambda part: self._loss(part.rows), rows, self._best, plan)

    def _encoded(self, rows: Sequence[WholeLesson]) -> tuple[Tensor, list[Lesson]]:
        with mixed_precision(self._model.device):
            memory = stack(self._model, "encoder").run([row.tokens for row in rows])
        return memory.values, [Lesson(own, row.texts) for own, row in zip(memory.rows(), rows, strict=True)]

    def _loss(self, rows: Sequence[WholeLesson]) -> Tensor:
        memory, taught = self._encoded(rows)
        error = lessons.missed_share(memory, torch.cat([row.memory for row in rows]).float())
        return lessons.loss(self._model, taught, whole_vocabulary=False) + MEMORY_WEIGHT * error
