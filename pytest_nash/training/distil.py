"""Training a pruned decoder on the dense model's probabilities."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch import nn

from pytest_nash.core.effort import Effort
from pytest_nash.core.progress import track
from pytest_nash.models.families import stack
from pytest_nash.training.lessons import Lesson, loss

PEAK_RATE = 0.002  # times each tensor's RMS, as T5's tensors differ a thousandfold in scale
WARM_UP = 0.1
CHECKS = 4


class BestDecoder:
    """Keeps the decoder weights that did best on held-out rows, as any recovery step can do harm."""

    def __init__(self, model: Any, held_out: Sequence[Lesson], batch: int) -> None:
        self._model = model
        self._batches = [held_out[start : start + batch] for start in range(0, len(held_out), batch)]
        self._weights = decoder_weights(model)
        self._best = [weight.detach().clone() for weight in self._weights]
        self.loss = self._measure()

    def keep_if_better(self) -> None:
        if (measured := self._measure()) < self.loss:
            self.loss = measured
            self._best = [weight.detach().clone() for weight in self._weights]

    @torch.no_grad()
    def restore(self) -> None:
        for weight, best in zip(self._weights, self._best, strict=True):
            weight.copy_(best)

    @torch.no_grad()
    def _measure(self) -> float:
        tokens = [sum(lesson.length for lesson in batch) for batch in self._batches]
        return sum(float(loss(self._model, b)) * n for b, n in zip(self._batches, tokens, strict=True)) / sum(tokens)


def decoder_weights(model: Any) -> list[nn.Parameter]:
    """What recovery may change. Embeddings, position tables and the output projection stay."""
    decoder = stack(model, "decoder")
    modules = [module for sub in decoder.sublayers for module in (*sub.inputs, sub.output, sub.norm)]
    return [weight for module in (*modules, decoder.final_norm) for weight in module.parameters() if weight.numel()]


def step_count(effort: Effort, rows: int) -> int:
    return min(effort.steps, math.ceil(effort.epochs * rows / effort.batch))


def distil(model: Any, lessons: Sequence[Lesson], best: BestDecoder, effort: Effort, seed: int) -> None:
    """Train the decoder, and leave it in the best state seen."""
    steps = step_count(effort, len(lessons))
    weights = [weight.requires_grad_(True) for weight in decoder_weights(model)]
    groups = [{"params": [w], "lr": PEAK_RATE * float(w.detach().square().mean().sqrt())} for w in weights]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1.0, (step + 1) / (WARM_UP * steps)) * (1 - step / steps)
    )
    checks = {math.ceil(steps * check / CHECKS) for check in range(1, CHECKS + 1)}
    rows = _shuffled_epochs(lessons, seed)
    for step in track(range(1, steps + 1), "distilling"):
        with torch.enable_grad():
            loss(model, list(islice(rows, effort.batch)), whole_vocabulary=False).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step in checks:
            best.keep_if_better()
    model.requires_grad_(False)
    best.restore()


def _shuffled_epochs(lessons: Sequence[Lesson], seed: int) -> Iterator[Lesson]:
    order = random.Random(seed)
    while True:
        yield from order.sample(lessons, len(lessons))
