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
    groups_at_rate,
    peak_rate,
    stack_weights,
)
from pytest_nash.training.loop import BatchPart, BestWeights, Schedule, train
from pytest_nash.training.precision import mixed_precision

MEMORY_WEIGHT = 10  # the weight of the encoder's error in the loss
CHECKS = 2  # how often a run measures its loss on the held-out rows


@dataclass(frozen=True)
class JointExample:
    """An input, with the targets of both stacks."""

    tokens: Tensor  # [input length]
    memory: Tensor  # [input length, width], from the dense encoder
    texts: tuple[SoftTargets, ...]


class JointDistiller:
    """A trainer of both stacks that remembers, across its runs, the state that did best on the held-out rows."""

    def __init__(self, model: Any, held_out: Sequence[JointExample], batch: int, temperature: float) -> None:
        """`temperature` is that of every example's targets."""
        self._model = model
        self._held_out = held_out
        self._batch = batch
        self._temperature = temperature
        self._weights = [*stack_weights(model, "encoder"), *stack_weights(model, "decoder")]
        self._best = BestWeights(self._weights, self._held_out_loss)

    def train(self, title: str, rows: Sequence[JointExample], steps: int, seed: int) -> None:
        """Train on the rows, and leave the model in the best state of this run or an earlier one."""
        schedule = Schedule(title, steps, self._batch, CHECKS, WARM_UP, BETAS, seed)
        groups = groups_at_rate(self._weights, peak_rate(steps))
        train(groups, self._loss, rows, self._best, schedule)

    def _encode(self, rows: Sequence[JointExample]) -> tuple[Tensor, list[DistillExample]]:
        """Run the pruned encoder. Return its output, [tokens, width], and the decoder's examples that read it."""
        with mixed_precision(self._model.device):
            memory = stack(self._model, "encoder").run([row.tokens for row in rows])
        examples = [DistillExample(encoded, row.texts) for encoded, row in zip(memory.rows(), rows, strict=True)]
        return memory.values, examples

    def _held_out_loss(self) -> float:
        def examples_of(rows: Sequence[JointExample]) -> list[DistillExample]:
            _, examples = self._encode(rows)
            return examples

        return distillation.mean_loss(self._model, self._held_out, self._batch, examples_of, self._temperature)

    def _loss(self, part: BatchPart[JointExample]) -> Tensor:
        memory, examples = self._encode(part.rows)
        dense_memory = torch.cat([row.memory for row in part.rows]).float()
        batch_memory = torch.cat([row.memory for row in part.batch]).float()
        encoder_loss = distillation.unexplained_variance(memory, dense_memory, batch_memory)
        batch_texts = [text for row in part.batch for text in row.texts]
        decoder_loss = distillation.loss(self._model, examples, batch_texts, self._temperature)
        return decoder_loss + MEMORY_WEIGHT * encoder_loss
