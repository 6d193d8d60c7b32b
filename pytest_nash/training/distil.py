"""Training a pruned decoder on the dense model's probabilities."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Side
from pytest_nash.models.families import stack
from pytest_nash.training.best import Best
from pytest_nash.training.lessons import Lesson, loss, mean_loss
from pytest_nash.training.loop import Group, Plan, train

PEAK_RATE = 0.002  # times each tensor's RMS, as T5's tensors differ a thousandfold in scale
LONG_RUN = 384  # steps; a shorter run takes larger ones, or it would end far from the dense model
MAX_BOOST = 3
WARM_UP = 0.1
BETAS = (0.9, 0.98)
CHECKS = 4


def best_decoder(model: Any, held_out: Sequence[Lesson], size: int) -> Best:
    batches = [held_out[start : start + size] for start in range(0, len(held_out), size)]
    return Best(stack_weights(model, "decoder"), lambda: mean_loss(model, batches))


def stack_weights(model: Any, side: Side) -> list[nn.Parameter]:
    """What recovery may change. Embeddings, position tables and the output projection stay."""
    own = stack(model, side)
    modules = [module for sub in own.sublayers for module in (*sub.inputs, sub.output, sub.norm)]
    return [weight for module in (*modules, own.final_norm) for weight in module.parameters() if weight.numel()]


def step_count(effort: Effort, rows: int) -> int:
    return min(effort.steps, math.ceil(effort.epochs * rows / effort.batch))


def peak_rate(steps: int) -> float:
    return PEAK_RATE * min(MAX_BOOST, max(1.0, math.cbrt(LONG_RUN / max(1, steps))))


def at_rate(weights: Sequence[nn.Parameter], rate: float) -> list[Group]:
    return [Group([weight], rate * float(weight.detach().square().mean().sqrt())) for weight in weights]


def distil(model: Any, lessons: Sequence[Lesson], best: Best, effort: Effort, seed: int) -> None:
    """Train the decoder, in one process and whole batches."""
    steps = step_count(effort, len(lessons))
    groups = at_rate(stack_weights(model, "decoder"), peak_rate(steps))
    plan = Plan("distilling", steps, effort.batch, CHECKS, WARM_UP, BETAS, seed)
    train(groups, lambda part: loss(model, part.rows, whole_vocabulary=False), lessons, best, plan)
