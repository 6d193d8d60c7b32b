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

LOW, HIGH = -0.1, 1.1  # a hard-concrete sample is stretched over these, and clipped to [0, 1]
BOUND = math.log(100)  # on a logit
QUANTILES = 64


@dataclass(frozen=True)
class StackMasks:
    heads: Tensor  # [layers, attentions, heads]
    neurons: Tensor  # [layers, neurons]
    sublayers: Tensor  # [layers, attentions + 1]

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """For each sublayer, the masks on its units and on the whole of it."""
        for heads, neurons, whole in zip(self.heads, self.neurons, self.sublayers, strict=True):
            yield from zip((*heads, neurons), whole, strict=True)

    def weights(self, size: StackSize) -> Tensor:
        heads = (self.heads.sum(-1) * self.sublayers[:, :-1]).sum()
        return heads * size.head_weights + (self.neurons.sum(-1) * self.sublayers[:, -1]).sum() * size.neuron_weights


@dataclass(frozen=True)
class Masks:
    stacks: dict[Side, StackMasks]  # those that have any
    hidden: Tensor | None


class LearnedMasks:
    """Hard-concrete masks (Louizos et al., 2018), on the encoder's units or else on everything. All start open."""

    def __init__(self, size: ModelSize, start: Shape, everything: bool, temperature: float, device: Any) -> None:
        self.size, self._everything, self._temperature = size, everything, temperature
        self.sides = SIDES if everything else SIDES[:1]
        self._shapes: list[tuple[int, ...]] = [(size.width,)] if everything else []
        for side in self.sides:
            layers, sizes = len(start.layers(side)), getattr(size, side)
            self._shapes += [(layers, sizes.attentions, sizes.heads), (layers, sizes.neurons)]
            self._shapes += [(layers, sizes.attentions + 1)] if everything else []
        count = sum(map(math.prod, self._shapes))
        self.logits = nn.Parameter(torch.full((count,), BOUND, device=device), requires_grad=False)
        self.weights = sum(len(start.layers(side)) * getattr(size, side).layer_weights for side in self.sides)

    def sample(self, seed: int) -> Masks:
        uniform = torch.rand(len(self.logits), generator=torch.Generator().manual_seed(seed))
        return self._spread(self._stretched(upload(uniform, self.logits.device)))

    def means(self) -> Masks:
        quantiles = (torch.arange(QUANTILES, device=self.logits.device) + 0.5) / QUANTILES
        return self._spread(self._stretched(quantiles[:, None]).mean(0))

    def chances(self) -> Masks:
        """That each is above zero."""
        return self._spread((self.logits + self._temperature * math.log(HIGH / -LOW)).sigmoid())

    def sparsity(self) -> Tensor:
        """Expected, over the weights that are masked."""
        chances = self.chances()
        kept = torch.stack(
            [of_stack.weights(getattr(self.size, side)) for side, of_stack in chances.stacks.items()]
        ).sum()
        share: Tensor = kept / self.weights * (1 if chances.hidden is None else chances.hidden.mean())
        return 1 - share

    def _stretched(self, uniform: Tensor) -> Tensor:
        concrete = ((uniform.logit(eps=1e-6) + self.logits) / self._temperature).sigmoid()
        return (concrete * (HIGH - LOW) + LOW).clamp(0, 1)

    def _spread(self, flat: Tensor) -> Masks:
        pieces = map(Tensor.view, flat.split_with_sizes(list(map(math.prod, self._shapes))), self._shapes)
        hidden, stacks = next(pieces) if self._everything else None, {}
        for side in self.sides:
            heads, neurons = next(pieces), next(pieces)
            whole = next(pieces) if self._everything else flat.new_ones(len(heads), heads.shape[1] + 1)
            stacks[side] = StackMasks(heads, neurons, whole)
        return Masks(stacks, hidden)


@torch.no_grad()
def fold(model: Any, masks: Masks) -> None:
    """Multiply the masks into the weights."""
    for side, of_stack in masks.stacks.items():
        for sublayer, (units, whole) in zip(stack(model, side).sublayers, of_stack, strict=True):
            sublayer.output.weight.mul_(units.repeat_interleave(sublayer.unit_width))
            for weight in sublayer.output.parameters():
                weight.mul_(whole)
    if masks.hidden is not None:
        scale_width(width_parts(model), masks.hidden)
