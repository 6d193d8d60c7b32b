"""From the chances that masks are open to a shape that meets a budget of weights."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from pytest_nash.core.shape import SIDES, Layer, ModelSize, Shape, Side
from pytest_nash.pruning.allocation import neuron_multiple
from pytest_nash.training.masks import Masks, StackMasks

WIDTH_MULTIPLE, SMALL_WIDTH = 8, 256  # a narrower model is cut by single dimensions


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
    for side, own in chances.stacks.items():
        stack = getattr(size, side)
        for index, (units, whole) in enumerate(own):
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
        return torch.zeros_like(values).index_fill_(0, values.new_tensor(kept, dtype=torch.long), 1) * values

    def closed(own: StackMasks, layers: tuple[Layer, ...]) -> StackMasks:
        heads = [torch.stack(list(map(only, own.heads[layer.source], layer.kept))) for layer in layers]
        neurons = [only(own.neurons[layer.source], layer.kept[-1]) for layer in layers]
        return StackMasks(torch.stack(heads), torch.stack(neurons), own.sublayers)

    hidden = masks.hidden if masks.hidden is None or shape.hidden is None else only(masks.hidden, shape.hidden)
    return Masks({side: closed(own, shape.layers(side)) for side, own in masks.stacks.items()}, hidden)


def _hidden(chances: Tensor, fewest: int) -> tuple[int, ...]:
    multiple = WIDTH_MULTIPLE if len(chances) >= SMALL_WIDTH else 1
    count = multiple * max(round(float(chances.sum()) / multiple), math.ceil(fewest / multiple))
    return tuple(sorted(chances.argsort(descending=True, stable=True)[:count].tolist()))
