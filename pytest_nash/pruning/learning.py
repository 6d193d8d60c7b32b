"""The paper's protocol: learn masks while distilling, fold them in, cut, and fine-tune. `nash` and `cofi` share it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.progress import say
from pytest_nash.core.shape import SIDES, Layer, Shape, Side
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import cut, stack, width_parts
from pytest_nash.pruning.rounding import rounded, within
from pytest_nash.training.best import Best
from pytest_nash.training.finetune import finetune
from pytest_nash.training.forward import Dropout, Pass, forward, seed_of
from pytest_nash.training.loop import Group, Part, train
from pytest_nash.training.masks import BOUND, LearnedMasks, Masks, fold
from pytest_nash.training.pairs import Pair
from pytest_nash.training.stages import Course, target_tokens

REACHED = 0.01  # how near the expected sparsity must be to its target
RATE = 0.01  # the paper's, for masks and multipliers
# Adam moves a value by about its rate in a step, so a short run needs higher ones: at least these, over its steps.
MASK_TRAVEL, MULTIPLIER_TRAVEL = 60, 300


def prune(course: Course, start: Shape, sparsity: float, everything: bool) -> Checkpoint:
    """`start` has whole layers. Masks go on the encoder's heads and neurons, or else on everything."""
    dense = course.dense
    model = cut(dense.model, start)
    masks = LearnedMasks(dense.size, start, everything, course.settings.masks.mask_temperature, model.device)
    unmasked = sum(dense.size.kept_weights(start, side) for side in SIDES) - masks.weights
    budget = min(masks.weights, (1 - sparsity) * dense.size.weights - unmasked)
    learn(model, masks, start, budget, course)
    model, shape = harden(model, masks, start, budget)
    # The layers' slices of T5's one table must not drift apart, or no stock checkpoint could hold the model.
    tables = {sub.position_table for side in SIDES for sub in stack(model, side).sublayers}
    finetune(model, course, course.settings.final, frozen=tables)
    return replace(dense, model=model, shape=shape)


def learn(model: Any, masks: LearnedMasks, start: Shape, budget: float, course: Course) -> None:
    """Train the weights and the masks together, under a Lagrangian penalty on the sparsity."""
    stage, target = course.settings.masks, 1 - budget / masks.weights
    plan = course.plan(stage, "learning masks")
    multipliers = nn.Parameter(masks.logits.new_zeros(2))

    def passes(pairs: Sequence[Pair], values: Masks, dropout: Dropout | None = None) -> tuple[Pass, Pass]:
        with torch.no_grad(), course.precision():
            teacher = forward(course.dense.model, pairs)
        with course.precision():
            return forward(model, pairs, values, dropout), teacher

    def loss(part: Part[Pair]) -> Tensor:
        values = masks.sample(seed_of(plan.seed, part.step))
        student, teacher = passes(part.rows, values, course.dropout(plan, part))
        tokens = {"encoder": sum(len(pair.input) for pair in part.batch), "decoder": target_tokens(part.batch)}
        total = divergence(student, teacher, stage.temperature) / tokens["decoder"]
        for side in SIDES if stage.hidden_weight else ():
            total = total + stage.hidden_weight * distance(student, teacher, start, side, values.hidden) / tokens[side]
        gap = masks.sparsity() - target * min(1, (part.step + 1) / max(1, stage.sparsity_warm_up * plan.steps))
        return total + (multipliers[0] * gap + multipliers[1] * gap**2) * len(part.places) / len(part.batch)

    def held_out() -> float:
        """Of the model as it would be cut. Only a state that is on target counts."""
        if abs(float(masks.sparsity()) - target) > REACHED:
            return math.inf
        values = within(rounded(masks.size, start, masks.chances(), budget), masks.means())
        return course.held_out_loss(stage, lambda pairs: divergence(*passes(pairs, values), stage.temperature))

    frozen = {weight for table in width_parts(model).tables for weight in table.parameters()}
    weights = [weight for weight in model.parameters() if weight not in frozen]
    mask_rate = stage.mask_rate or max(RATE, MASK_TRAVEL / plan.steps)
    multiplier_rate = stage.multiplier_rate or max(RATE, MULTIPLIER_TRAVEL / plan.steps)
    groups = [
        course.group(stage, weights),
        Group([masks.logits], mask_rate, bound=BOUND, steady=True),
        Group([multipliers], multiplier_rate, ascends=True, steady=True),
    ]
    train(groups, loss, course.pairs, Best([*weights, masks.logits], held_out), plan)
    reached = float(masks.sparsity())
    say(f"  the masks reached sparsity {reached:.3f} of the weights that they cover, for a target of {target:.3f}")
    if abs(reached - target) > REACHED:
        say("  so rounding makes up the rest, at a cost in quality: give `training.masks` more steps")


@torch.no_grad()
def harden(model: Any, masks: LearnedMasks, start: Shape, budget: float) -> tuple[Any, Shape]:
    """The cut model, and its shape in the dense model's numbering."""
    shape = rounded(masks.size, start, masks.chances(), budget)
    fold(model, within(shape, masks.means()))

    def used(side: Side) -> tuple[Layer, ...]:
        """An empty layer can go, unless its norms and biases still act on the stream."""
        layers, pre_norm = shape.layers(side), stack(model, side).sublayers[0].pre_norm
        return tuple(layer for layer in layers if any(layer.kept) or not pre_norm) or layers[:1]

    def renumbered(side: Side) -> tuple[Layer, ...]:
        return tuple(replace(layer, source=start.layers(side)[layer.source].source) for layer in used(side))

    own = replace(shape, encoder=used("encoder"), decoder=used("decoder"))
    return cut(model, own), replace(shape, encoder=renumbered("encoder"), decoder=renumbered("decoder"))


def divergence(student: Pass, teacher: Pass, temperature: float) -> Tensor:
    """Summed over the tokens."""
    ours, theirs = ((each.logits.float() / temperature).log_softmax(-1) for each in (student, teacher))
    return nn.functional.kl_div(ours, theirs, reduction="sum", log_target=True) * temperature**2


def distance(student: Pass, teacher: Pass, start: Shape, side: Side, hidden: Tensor | None) -> Tensor:
    """Each layer's squared error from the layer that it came from, summed over the layers and tokens.

    It is relative to the teacher's state: T5's have mean squares of up to a million, which would drown the other terms.
    """
    present, errors = 1 if hidden is None else hidden > 0, []
    for own, layer in zip(student.layers[side], start.layers(side), strict=True):
        wanted = teacher.layers[side][layer.source]
        errors.append((((own - wanted) * present).square().sum(-1) / wanted.square().sum(-1)).sum())
    return torch.stack(errors).sum()
