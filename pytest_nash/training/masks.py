"""Masks on a model's parts: their values, how they are learned, and folding them into the weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.shape import SIDES, ModelSize, Shape, Side, StackSize
from pytest_nash.hardware.transfer import upload
from pytest_nash.models.operations import stack, width_parts
from pytest_nash.models.surgery import scale_width

# A hard-concrete sample is stretched over [LOW, HIGH], and then clipped to [0, 1].
LOW = -0.1
HIGH = 1.1
BOUND = math.log(100)  # the largest magnitude that a mask's logit may have
QUANTILES = 64  # the number of points over which a mask's mean is taken


@dataclass(frozen=True)
class StackMasks:
    """The masks on one stack's heads, neurons and whole sublayers."""

    heads: Tensor  # [layers, attentions, heads]
    neurons: Tensor  # [layers, neurons]
    sublayers: Tensor  # [layers, attentions + 1]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield, for each sublayer, the masks on its units and the mask on the whole sublayer."""
        for heads, neurons, sublayer_masks in zip(self.heads, self.neurons, self.sublayers, strict=True):
            unit_masks = (*heads, neurons)
            yield from zip(unit_masks, sublayer_masks, strict=True)

    def weights(self, size: StackSize) -> Tensor:
        """Count the weights that the masks leave, each in proportion to its masks' values."""
        open_heads = (self.heads.sum(-1) * self.sublayers[:, :-1]).sum()
        head_weights = open_heads * size.head_weights
        open_neurons = (self.neurons.sum(-1) * self.sublayers[:, -1]).sum()
        neuron_weights = open_neurons * size.neuron_weights
        return head_weights + neuron_weights


@dataclass(frozen=True)
class Masks:
    """A value for each mask of a model: 1 keeps a part, and 0 removes it."""

    stacks: dict[Side, StackMasks]  # only the stacks that are masked
    hidden: Tensor | None  # [width], if the hidden dimensions are masked


class LearnedMasks:
    """Hard-concrete masks (Louizos et al., 2018), which all start open.

    They cover the encoder's heads and neurons. With `everything`, they cover the units and whole sublayers of both
    stacks, and the hidden dimensions.
    """

    def __init__(self, size: ModelSize, start: Shape, everything: bool, temperature: float, device: Any) -> None:
        self.size = size
        self._everything = everything
        self._temperature = temperature
        self.sides: tuple[Side, ...] = SIDES if everything else ("encoder",)
        self.weights = 0  # how many weights the masks cover
        self._shapes: list[tuple[int, ...]] = []  # of the masks, in the order in which `logits` holds them
        if everything:
            self._shapes.append((size.width,))
        for side in self.sides:
            layers = len(start.layers(side))
            stack_size: StackSize = getattr(size, side)
            self.weights += layers * stack_size.layer_weights
            self._shapes.append((layers, stack_size.attentions, stack_size.heads))
            self._shapes.append((layers, stack_size.neurons))
            if everything:
                self._shapes.append((layers, stack_size.attentions + 1))
        count = sum(math.prod(shape) for shape in self._shapes)
        self.logits = nn.Parameter(torch.full((count,), BOUND, device=device), requires_grad=False)

    def sample(self, seed: int) -> Masks:
        """Draw a value for each mask."""
        generator = torch.Generator().manual_seed(seed)
        uniform = torch.rand(len(self.logits), generator=generator)
        values = self._hard_concrete(upload(uniform, self.logits.device))
        return self._unflatten(values)

    def means(self) -> Masks:
        """Return each mask's expected value."""
        quantiles = (torch.arange(QUANTILES, device=self.logits.device) + 0.5) / QUANTILES
        values = self._hard_concrete(quantiles[:, None])  # [quantiles, masks]
        return self._unflatten(values.mean(0))

    def chances(self) -> Masks:
        """Return each mask's probability of being above zero."""
        shift = self._temperature * math.log(HIGH / -LOW)
        return self._unflatten((self.logits + shift).sigmoid())

    def sparsity(self) -> Tensor:
        """Return the expected sparsity of the weights that the masks cover."""
        chances = self.chances()
        kept_by_stack = [stack_masks.weights(getattr(self.size, side)) for side, stack_masks in chances.stacks.items()]
        kept_share: Tensor = torch.stack(kept_by_stack).sum() / self.weights
        hidden_share = 1 if chances.hidden is None else chances.hidden.mean()
        kept_share = kept_share * hidden_share
        return 1 - kept_share

    def _hard_concrete(self, uniform: Tensor) -> Tensor:
        """Turn uniform draws from [0, 1] into values of the masks."""
        noise = uniform.logit(eps=1e-6)
        concrete = ((noise + self.logits) / self._temperature).sigmoid()
        stretched = concrete * (HIGH - LOW) + LOW
        return stretched.clamp(0, 1)

    def _unflatten(self, flat: Tensor) -> Masks:
        """Split a vector that has a value for each logit into the masks of each kind."""
        flat_pieces = flat.split_with_sizes([math.prod(shape) for shape in self._shapes])
        # The pieces are taken in the order in which `__init__` listed their shapes.
        pieces = (piece.view(shape) for piece, shape in zip(flat_pieces, self._shapes, strict=True))
        hidden = next(pieces) if self._everything else None
        stacks = {}
        for side in self.sides:
            heads = next(pieces)
            neurons = next(pieces)
            layers, attentions, _ = heads.shape
            sublayers = next(pieces) if self._everything else flat.new_ones(layers, attentions + 1)
            stacks[side] = StackMasks(heads, neurons, sublayers)
        return Masks(stacks, hidden)


@torch.no_grad()
def fold(model: Any, masks: Masks) -> None:
    """Multiply the masks into the model's weights, in place."""
    for side, stack_masks in masks.stacks.items():
        for sublayer, (unit_masks, sublayer_mask) in zip(stack(model, side).sublayers, stack_masks, strict=True):
            sublayer.output.weight.mul_(unit_masks.repeat_interleave(sublayer.unit_width))
            for weight in sublayer.output.parameters():
                weight.mul_(sublayer_mask)
    if masks.hidden is not None:
        scale_width(width_parts(model), masks.hidden)
