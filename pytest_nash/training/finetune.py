"""Training all of a model on the references."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_nash.core.progress import say
from pytest_nash.suite.protocol import Stage
from pytest_nash.training.best import Best
from pytest_nash.training.forward import Dropout, forward
from pytest_nash.training.loop import Part, train
from pytest_nash.training.pairs import Pair
from pytest_nash.training.stages import Course, target_tokens


def finetune(model: Any, course: Course, stage: Stage, frozen: Collection[Tensor | None] = frozenset()) -> None:
    plan = course.plan(stage, "fine-tuning")
    if not plan.steps:
        return

    def total(pairs: Sequence[Pair], dropout: Dropout | None = None) -> Tensor:
        with course.precision():
            logits = forward(model, pairs, dropout=dropout).logits
        targets = torch.cat([pair.target for pair in pairs])
        return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none").sum()

    def loss(part: Part[Pair]) -> Tensor:
        return total(part.rows, course.dropout(plan, part)) / target_tokens(part.batch)

    weights = [weight for weight in model.parameters() if weight.numel() and weight not in frozen]
    best = Best(weights, lambda: course.held_out_loss(stage, total))
    before = float(best.loss)
    train([course.group(stage, weights)], loss, course.pairs, best, plan)
    say(f"  fine-tuning took the held-out loss from {before:.3f} to {float(best.loss):.3f}")
    if float(best.loss) == before:
        say("  no checkpoint beat the starting weights, so they are kept: try a lower `learning_rate`")
