"""The NASH paper's protocol, shared by the `nash` and `cofi` methods.

Learn masks while distilling, multiply them into the weights, cut what they remove, and fine-tune.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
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

SPARSITY_TOLERANCE = 0.01  # how near the expected sparsity must be to its target
RATE = 0.01  # the paper's learning rate for masks and Lagrange multipliers
# How far a mask's logit or a multiplier must be able to move in a run. Adam moves a value by about its rate in a step,
# so a default rate is at least this distance divided by the number of steps.
MASK_TRAVEL = 60
MULTIPLIER_TRAVEL = 300
WIDTH_MULTIPLE = 8  # the number of hidden dimensions kept is a multiple of this
SMALL_WIDTH = 256  # a narrower model is cut by single dimensions

# For each layer and each of its sublayers, the units that are kept.
_KeptUnits = list[list[list[int]]]


@dataclass(frozen=True)
class _Block:
    """A head, or a block of neurons, that rounding keeps or drops as one."""

    side: Side
    layer: int
    slot: int
    units: list[int]
    weights: int
    rank: float  # blocks are kept from the lowest rank up


def prune(training_run: TrainingRun, start: Shape, sparsity: float, everything: bool) -> Checkpoint:
    """Cut the dense model to `start`, learn masks down to the sparsity, cut again, and fine-tune.

    `start` has whole layers. Masks go on the encoder's heads and neurons, or with `everything` on every part.
    """
    dense = training_run.dense
    model = cut(dense.model, start)
    masks = LearnedMasks(dense.size, start, everything, training_run.settings.masks.mask_temperature, model.device)
    start_weights = sum(dense.size.kept_weights(start, side) for side in SIDES)
    unmasked_weights = start_weights - masks.weights
    allowed_weights = (1 - sparsity) * dense.size.weights
    budget = min(masks.weights, allowed_weights - unmasked_weights)
    learn(model, masks, start, budget, training_run)
    model, shape = harden(model, masks, start, budget)
    # The layers' slices of T5's one position table must not drift apart, or no stock checkpoint could hold the model.
    position_tables = {sublayer.position_table for side in SIDES for sublayer in stack(model, side).sublayers}
    finetune(model, training_run, training_run.settings.final, frozen=position_tables)
    return replace(dense, model=model, shape=shape)


def learn(model: Any, masks: LearnedMasks, start: Shape, budget: float, training_run: TrainingRun) -> None:
    """Train the weights and the masks together, under a Lagrangian penalty on the sparsity.

    `budget` is how many of the weights that the masks cover may be kept.
    """
    stage = training_run.settings.masks
    target = 1 - budget / masks.weights  # the sparsity to reach, of the weights that the masks cover
    schedule = training_run.schedule(stage, "learning masks")
    multipliers = nn.Parameter(masks.logits.new_zeros(2))

    def run_both(pairs: Sequence[TokenPair], values: Masks, dropout: Dropout | None = None) -> tuple[Pass, Pass]:
        """Return the passes of the student, which is the masked model, and of the teacher, which is the dense one."""
        with torch.no_grad(), training_run.precision():
            teacher = forward(training_run.dense.model, pairs)
        with training_run.precision():
            student = forward(model, pairs, values, dropout)
        return student, teacher

    def sparsity_penalty(step: int) -> Tensor:
        """Return the Lagrangian penalty on missing a step's target sparsity, which rises during the warm-up."""
        warm_up_steps = max(1, stage.sparsity_warm_up * schedule.steps)
        step_target = target * min(1, (step + 1) / warm_up_steps)
        gap = masks.sparsity() - step_target
        return multipliers[0] * gap + multipliers[1] * gap**2

    def part_loss(part: BatchPart[TokenPair]) -> Tensor:
        values = masks.sample(seed_of(schedule.seed, part.step))
        student, teacher = run_both(part.rows, values, training_run.dropout(schedule, part))
        batch_tokens = {"encoder": sum(len(pair.input) for pair in part.batch), "decoder": target_tokens(part.batch)}
        total = divergence(student, teacher, stage.temperature) / batch_tokens["decoder"]
        if stage.hidden_weight:
            for side in SIDES:
                layer_error = distance(student, teacher, start, side, values.hidden)
                total = total + stage.hidden_weight * layer_error / batch_tokens[side]
        # Each part takes its share of the penalty, so that a batch pays it once.
        return total + sparsity_penalty(part.step) * len(part.places) / len(part.batch)

    def held_out_loss() -> float:
        """Return the held-out loss of the model as it would be cut, or infinity if its sparsity is off target."""
        if abs(float(masks.sparsity()) - target) > SPARSITY_TOLERANCE:
            return math.inf
        shape = rounded(masks.size, start, masks.chances(), budget)
        values = within(shape, masks.means())

        def summed_loss(pairs: Sequence[TokenPair]) -> Tensor:
            student, teacher = run_both(pairs, values)
            return divergence(student, teacher, stage.temperature)

        return training_run.held_out_loss(stage, summed_loss)

    frozen = {weight for table in width_parts(model).tables for weight in table.parameters()}
    weights = [weight for weight in model.parameters() if weight not in frozen]
    mask_rate = stage.mask_rate or max(RATE, MASK_TRAVEL / schedule.steps)
    multiplier_rate = stage.multiplier_rate or max(RATE, MULTIPLIER_TRAVEL / schedule.steps)
    groups = [
        training_run.group(stage, weights),
        Group([masks.logits], mask_rate, bound=BOUND, steady=True),
        Group([multipliers], multiplier_rate, ascends=True, steady=True),
    ]
    best = BestWeights([*weights, masks.logits], held_out_loss)
    train(groups, part_loss, training_run.pairs, best, schedule)

    reached = float(masks.sparsity())
    say(f"  the masks reached sparsity {reached:.3f} of the weights that they cover, for a target of {target:.3f}")
    if abs(reached - target) > SPARSITY_TOLERANCE:
        say("  so rounding makes up the rest, at a cost in quality: give `training.masks` more steps")


@torch.no_grad()
def harden(model: Any, masks: LearnedMasks, start: Shape, budget: float) -> tuple[Any, Shape]:
    """Round the masks, fold them in and cut. Return the cut model, and its shape in the dense model's numbering."""
    shape = rounded(masks.size, start, masks.chances(), budget)
    fold(model, within(shape, masks.means()))

    def used_layers(side: Side) -> tuple[Layer, ...]:
        """Return the layers to keep, at least one. Empty layers are dropped, but only from a pre-norm stack."""
        layers = shape.layers(side)
        if not stack(model, side).sublayers[0].pre_norm:  # a post-norm changes the stream even in an empty layer
            return layers
        nonempty_layers = tuple(layer for layer in layers if any(layer.kept))
        if not nonempty_layers:
            return layers[:1]
        return nonempty_layers

    to_cut = replace(shape, encoder=used_layers("encoder"), decoder=used_layers("decoder"))

    def in_dense_numbering(side: Side) -> tuple[Layer, ...]:
        dense_sources = [layer.source for layer in start.layers(side)]
        return tuple(replace(layer, source=dense_sources[layer.source]) for layer in to_cut.layers(side))

    renumbered = replace(shape, encoder=in_dense_numbering("encoder"), decoder=in_dense_numbering("decoder"))
    return cut(model, to_cut), renumbered


def divergence(student: Pass, teacher: Pass, temperature: float) -> Tensor:
    """Return the student's KL divergence from the teacher at a temperature, summed over the tokens."""
    predicted = (student.logits.float() / temperature).log_softmax(-1)
    wanted = (teacher.logits.float() / temperature).log_softmax(-1)
    return nn.functional.kl_div(predicted, wanted, reduction="sum", log_target=True) * temperature**2


def distance(student: Pass, teacher: Pass, start: Shape, side: Side, hidden: Tensor | None) -> Tensor:
    """Return each layer's squared error from the dense layer that it came from, summed over the layers and tokens.

    The error is relative to the teacher's state: T5's states have mean squares of up to a million, which would drown
    the other terms. Dimensions that the `hidden` mask closes are left out of the error.
    """
    is_open = 1 if hidden is None else hidden > 0
    errors = []
    for state, layer in zip(student.layers[side], start.layers(side), strict=True):
        wanted = teacher.layers[side][layer.source]
        squared_error = ((state - wanted) * is_open).square().sum(-1)  # [tokens]
        relative_error = squared_error / wanted.square().sum(-1)
        errors.append(relative_error.sum())
    return torch.stack(errors).sum()


def rounded(size: ModelSize, start: Shape, chances: Masks, budget: float) -> Shape:
    """Round the masks to a shape, in which each sublayer keeps about its expected number of units.

    `chances` has each mask's probability of being open. `budget` is how many weights the masked stacks may keep.
    Layers are numbered by their place in `start`.
    """
    hidden = None
    if chances.hidden is not None:
        masked_weights = sum(size.kept_weights(start, side) for side in chances.stacks)
        min_width = math.ceil(size.width * budget / masked_weights)  # a narrower model could not use up the budget
        hidden = _likeliest_hidden(chances.hidden, min_width)
        budget *= size.width / len(hidden)  # units are priced at the dense width
        if len(hidden) == size.width:
            hidden = None

    kept: dict[Side, _KeptUnits] = {}
    blocks = []
    for side, stack_chances in chances.stacks.items():
        kept[side] = [[[] for _ in layer.kept] for layer in start.layers(side)]
        blocks += _ranked_blocks(size, side, stack_chances)
    slack = min(block.weights for block in blocks) / 2
    for block in sorted(blocks, key=lambda block: block.rank):
        if block.weights <= budget + slack:
            budget -= block.weights
            kept[block.side][block.layer][block.slot] += block.units

    def layers(side: Side) -> tuple[Layer, ...]:
        if side not in kept:  # an unmasked stack keeps all of its units
            return tuple(replace(layer, source=place) for place, layer in enumerate(start.layers(side)))
        kept_layers = []
        for place, sublayers in enumerate(kept[side]):
            sorted_units = tuple(tuple(sorted(units)) for units in sublayers)
            kept_layers.append(Layer(place, sorted_units))
        return tuple(kept_layers)

    return Shape(layers("encoder"), layers("decoder"), hidden)


def _ranked_blocks(size: ModelSize, side: Side, chances: StackMasks) -> list[_Block]:
    """Split each sublayer's units into blocks, likeliest to be open first.

    A block's rank is how far its middle lies past the sublayer's expected number of open units, as a share of all.
    """
    stack_size = getattr(size, side)
    blocks = []
    for index, (unit_chances, sublayer_chance) in enumerate(chances):
        layer, slot = divmod(index, stack_size.attentions + 1)
        is_ffn = slot == stack_size.attentions
        block_size = neuron_multiple(size, stack_size) if is_ffn else 1
        block_weights = block_size * stack_size.unit_weights[slot]
        likeliest_first = unit_chances.argsort(descending=True, stable=True).tolist()
        expected_units = float(unit_chances.sum())
        # Without a penalty, ranks lie between -1 and 1. So a closed sublayer's blocks rank behind every open one's.
        closed_penalty = 0 if sublayer_chance >= 0.5 else 3 - float(sublayer_chance)
        for first in range(0, len(likeliest_first), block_size):
            middle = first + block_size / 2
            rank = closed_penalty + (middle - expected_units) / len(likeliest_first)
            units = likeliest_first[first : first + block_size]
            blocks.append(_Block(side, layer, slot, units, block_weights, rank))
    return blocks


def within(shape: Shape, masks: Masks) -> Masks:
    """Return the masks, with zeros for the units and hidden dimensions that the shape leaves out."""
    hidden = masks.hidden
    if hidden is not None and shape.hidden is not None:
        hidden = _keep_only(hidden, shape.hidden)
    stacks = {side: _stack_within(shape.layers(side), stack_masks) for side, stack_masks in masks.stacks.items()}
    return Masks(stacks, hidden)


def _stack_within(layers: Sequence[Layer], masks: StackMasks) -> StackMasks:
    """Return one stack's masks, with zeros for the units that the layers leave out."""
    heads = []
    neurons = []
    for layer in layers:
        *kept_heads, kept_neurons = layer.kept
        attentions = zip(masks.heads[layer.source], kept_heads, strict=True)
        heads.append(torch.stack([_keep_only(values, kept) for values, kept in attentions]))
        neurons.append(_keep_only(masks.neurons[layer.source], kept_neurons))
    return StackMasks(torch.stack(heads), torch.stack(neurons), masks.sublayers)


def _keep_only(values: Tensor, kept: tuple[int, ...]) -> Tensor:
    """Return the values, with zeros everywhere but at the kept indices."""
    is_kept = torch.zeros_like(values)
    is_kept.index_fill_(0, upload(kept, values.device, torch.long), 1)
    return is_kept * values


def _likeliest_hidden(chances: Tensor, min_count: int) -> tuple[int, ...]:
    """Return the likeliest hidden dimensions: about as many as are expected to stay, but at least `min_count`."""
    multiple = WIDTH_MULTIPLE if len(chances) >= SMALL_WIDTH else 1
    expected_blocks = round(float(chances.sum()) / multiple)
    min_blocks = math.ceil(min_count / multiple)
    count = multiple * max(expected_blocks, min_blocks)
    likeliest = chances.argsort(descending=True, stable=True)[:count]
    return tuple(sorted(likeliest.tolist()))
