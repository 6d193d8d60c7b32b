"""The paper's protocol: learn masks while distilling, fold them in, cut, and fine-tune. `nash` and `cofi` share it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.progress import say
from pytest_nash.core.shape import SIDES, Layer, ModelSize, Shape, Side
from pytest_nash.hardware.transfer import upload
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cut, stack, width_parts
from pytest_nash.pruning.nash_shape import neuron_multiple
from pytest_nash.training.dataset import TokenPair
from pytest_nash.training.finetune import TrainingRun, finetune, target_tokens
from pytest_nash.training.forward import Dropout, Pass, forward, seed_of
from pytest_nash.training.loop import BatchPart, BestWeights, train
from pytest_nash.training.masks import BOUND, LearnedMasks, Masks, StackMasks, fold
from pytest_nash.training.optimizer import Group

REACHED = 0.01  # how near the expected sparsity must be to its target
RATE = 0.01  # the paper's, for masks and multipliers
# Adam moves a value by about its rate in a step, so a short run needs higher ones: at least these, over its steps.
MASK_TRAVEL, MULTIPLIER_TRAVEL = 60, 300
WIDTH_MULTIPLE, SMALL_WIDTH = 8, 256  # a narrower model is cut by single dimensions


def prune(training_run: TrainingRun, start: Shape, sparsity: float, everything: bool) -> Checkpoint:
    """`start` has whole layers. Masks go on the encoder's heads and neurons, or else on everything."""
    dense = training_run.dense
    model = cut(dense.model, start)
    masks = LearnedMasks(dense.size, start, everything, training_run.settings.masks.mask_temperature, model.device)
    unmasked = sum(dense.size.kept_weights(start, side) for side in SIDES) - masks.weights
    budget = min(masks.weights, (1 - sparsity) * dense.size.weights - unmasked)
    learn(model, masks, start, budget, training_run)
    model, shape = harden(model, masks, start, budget)
    # The layers' slices of T5's one table must not drift apart, or no stock checkpoint could hold the model.
    tables = {sub.position_table for side in SIDES for sub in stack(model, side).sublayers}
    finetune(model, training_run, training_run.settings.final, frozen=tables)
    return replace(dense, model=model, shape=shape)


def learn(model: Any, masks: LearnedMasks, start: Shape, budget: float, training_run: TrainingRun) -> None:
    """Train the weights and the masks together, under a Lagrangian penalty on the sparsity."""
    stage, target = training_run.settings.masks, 1 - budget / masks.weights
    schedule = training_run.schedule(stage, "learning masks")
    multipliers = nn.Parameter(masks.logits.new_zeros(2))

    def passes(pairs: Sequence[TokenPair], values: Masks, dropout: Dropout | None = None) -> tuple[Pass, Pass]:
        with torch.no_grad(), training_run.precision():
            teacher = forward(training_run.dense.model, pairs)
        with training_run.precision():
            return forward(model, pairs, values, dropout), teacher

    def loss(part: BatchPart[TokenPair]) -> Tensor:
        values = masks.sample(seed_of(schedule.seed, part.step))
        student, teacher = passes(part.rows, values, training_run.dropout(schedule, part))
        tokens = {"encoder": sum(len(pair.input) for pair in part.batch), "decoder": target_tokens(part.batch)}
        total = divergence(student, teacher, stage.temperature) / tokens["decoder"]
        for side in SIDES if stage.hidden_weight else ():
            total = total + stage.hidden_weight * distance(student, teacher, start, side, values.hidden) / tokens[side]
        gap = masks.sparsity() - target * min(1, (part.step + 1) / max(1, stage.sparsity_warm_up * schedule.steps))
        return total + (multipliers[0] * gap + multipliers[1] * gap**2) * len(part.places) / len(part.batch)

    def held_out() -> float:
        """Of the model as it would be cut. Only a state that is on target counts."""
        if abs(float(masks.sparsity()) - target) > REACHED:
            return math.inf
        values = within(rounded(masks.size, start, masks.chances(), budget), masks.means())
        return training_run.held_out_loss(stage, lambda pairs: divergence(*passes(pairs, values), stage.temperature))

    frozen = {weight for table in width_parts(model).tables for weight in table.parameters()}
    weights = [weight for weight in model.parameters() if weight not in frozen]
    mask_rate = stage.mask_rate or max(RATE, MASK_TRAVEL / schedule.steps)
    multiplier_rate = stage.multiplier_rate or max(RATE, MULTIPLIER_TRAVEL / schedule.steps)
    groups = [
        training_run.group(stage, weights),
        Group([masks.logits], mask_rate, bound=BOUND, steady=True),
        Group([multipliers], multiplier_rate, ascends=True, steady=True),
    ]
    train(groups, loss, training_run.pairs, BestWeights([*weights, masks.logits], held_out), schedule)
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

    to_cut = replace(shape, encoder=used("encoder"), decoder=used("decoder"))
    return cut(model, to_cut), replace(shape, encoder=renumbered("encoder"), decoder=renumbered("decoder"))


def divergence(student: Pass, teacher: Pass, temperature: float) -> Tensor:
    """Summed over the tokens."""
    ours, theirs = ((each.logits.float() / temperature).log_softmax(-1) for each in (student, teacher))
    return nn.functional.kl_div(ours, theirs, reduction="sum", log_target=True) * temperature**2


def distance(student: Pass, teacher: Pass, start: Shape, side: Side, hidden: Tensor | None) -> Tensor:
    """Each layer's squared error from the layer that it came from, summed over the layers and tokens.

    It is relative to the teacher's state: T5's have mean squares of up to a million, which would drown the other terms.
    """
    present, errors = 1 if hidden is None else hidden > 0, []
    for state, layer in zip(student.layers[side], start.layers(side), strict=True):
        wanted = teacher.layers[side][layer.source]
        errors.append((((state - wanted) * present).square().sum(-1) / wanted.square().sum(-1)).sum())
    return torch.stack(errors).sum()


def rounded(size: ModelSize, start: Shape, chances: Masks, budget: float) -> Shape:
    """Each sublayer keeps about as many units as it is expected to. `budget` covers the masked stacks.

    Layers are numbered by their place in `start`.
    """
    hidden = None
    if chances.hidden is not None:
        room = sum(size.kept_weights(start, side) for side in chances.stacks)
        hidden = _hidden(chances.hidden, math.ceil(size.width * budget / room))
        budget *= size.width / len(hidden)

    offers = []
    kept: dict[Side, list[list[list[int]]]] = {
        side: [[[] for _ in layer.kept] for layer in start.layers(side)] for side in chances.stacks
    }
    for side, stack_masks in chances.stacks.items():
        stack = getattr(size, side)
        for index, (units, whole) in enumerate(stack_masks):
            layer, slot = divmod(index, stack.attentions + 1)
            is_ffn = slot == stack.attentions
            block, weights = (neuron_multiple(size, stack), stack.neuron_weights) if is_ffn else (1, stack.head_weights)
            order, expected = units.argsort(descending=True, stable=True).tolist(), float(units.sum())
            closed = 0 if whole >= 0.5 else 3 - float(whole)  # behind every unit of an open sublayer
            for first in range(0, len(order), block):
                rank = closed + (first + block / 2 - expected) / len(order)
                offers.append((rank, block * weights, order[first : first + block], kept[side][layer][slot]))
    slack = min(cost for _, cost, _, _ in offers) / 2
    for _, cost, some, taken in sorted(offers, key=lambda offer: offer[0]):
        if cost <= budget + slack:
            budget -= cost
            taken += some

    def layers(side: Side) -> tuple[Layer, ...]:
        if side not in kept:
            return tuple(replace(layer, source=i) for i, layer in enumerate(start.layers(side)))
        return tuple(Layer(i, tuple(tuple(sorted(units)) for units in layer)) for i, layer in enumerate(kept[side]))

    encoder, decoder = map(layers, SIDES)
    return Shape(encoder, decoder, None if hidden is None or len(hidden) == size.width else hidden)


def within(shape: Shape, masks: Masks) -> Masks:
    """The masks, closed on all that the shape leaves out."""

    def only(values: Tensor, kept: tuple[int, ...]) -> Tensor:
        return torch.zeros_like(values).index_fill_(0, upload(kept, values.device, torch.long), 1) * values

    def closed(stack_masks: StackMasks, layers: tuple[Layer, ...]) -> StackMasks:
        heads = [torch.stack(list(map(only, stack_masks.heads[layer.source], layer.kept))) for layer in layers]
        neurons = [only(stack_masks.neurons[layer.source], layer.kept[-1]) for layer in layers]
        return StackMasks(torch.stack(heads), torch.stack(neurons), stack_masks.sublayers)

    hidden = masks.hidden if masks.hidden is None or shape.hidden is None else only(masks.hidden, shape.hidden)
    return Masks({side: closed(stack_masks, shape.layers(side)) for side, stack_masks in masks.stacks.items()}, hidden)


def _hidden(chances: Tensor, fewest: int) -> tuple[int, ...]:
    multiple = WIDTH_MULTIPLE if len(chances) >= SMALL_WIDTH else 1
    count = multiple * max(round(float(chances.sum()) / multiple), math.ceil(fewest / multiple))
    return tuple(sorted(chances.argsort(descending=True, stable=True)[:count].tolist()))
