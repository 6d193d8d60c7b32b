"""Spending a budget of weights or seconds over both stacks, by importance per second."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product

import numpy as np
from torch import Tensor

from pytest_nash.core.errors import NashError
from pytest_nash.core.latency_table import LatencyTable, StackLatency
from pytest_nash.core.recipe import Goal
from pytest_nash.core.shape import SIDES, Layer, ModelSize, Shape, Side
from pytest_nash.pruning.importance import Importance
from pytest_nash.pruning.nash_shape import neuron_multiple


@dataclass(frozen=True)
class Budget:
    """What the layers may take."""

    weights: float = math.inf
    seconds: float = math.inf


@dataclass(frozen=True)
class _Sublayer:
    side: Side
    source: int
    ranking: list[int]  # its units, best first
    counts: range  # how many of them it may keep, besides none
    worth: list[float]  # of the best one, the best two, ...
    fixed_s: float
    unit_s: float
    unit_weights: int
    fixed_weights: int = 0


def budget(size: ModelSize, table: LatencyTable, goal: Goal) -> Budget:
    if goal.sparsity is not None:
        half_block = neuron_multiple(size, size.encoder) * size.encoder.neuron_weights / 2
        return Budget(weights=(1 - goal.sparsity) * size.weights + half_block)
    assert goal.speedup is not None
    if goal.speedup > (most := most_speedup(size, table)):
        raise NashError(
            f"--nash-target-speedup={goal.speedup:g} cannot be reached: the output projection and the search are not "
            f"pruned, so the latency table allows at most {math.floor(10 * most) / 10:g}. Ask for less."
        )
    return Budget(seconds=table.seconds(size.whole()) / goal.speedup - table.base)


def most_speedup(size: ModelSize, table: LatencyTable) -> float:
    """Each stack must be able to afford a layer that does something."""
    least = table.base + sum(stack.layer + sum(stack.fixed) + sum(stack.unit) for stack in map(table.of, SIDES))
    return table.seconds(size.whole()) / least


def choose_shape(
    size: ModelSize, scores: Importance, table: LatencyTable, allowed: Budget, even: bool = False
) -> Shape:
    if allowed.weights < math.inf:
        table = _with_weights(size, table)
    sublayers = [sub for side in SIDES for sub in _sublayers(size, side, scores[side], table)]
    counts = (_grow_evenly if even else _grow)(sublayers, table, allowed.weights, allowed.seconds)
    kept: dict[tuple[Side, int], list[tuple[int, ...]]] = {}
    for sub, count in zip(sublayers, counts, strict=True):
        kept.setdefault((sub.side, sub.source), []).append(tuple(sorted(sub.ranking[:count])))

    def layers(side: Side) -> tuple[Layer, ...]:
        every = [Layer(source, tuple(units)) for (where, source), units in kept.items() if where == side]
        return tuple(layer for layer in every if any(layer.kept)) or (every[0],)

    return Shape(layers("encoder"), layers("decoder"))


def _with_weights(size: ModelSize, table: LatencyTable) -> LatencyTable:
    """Prices a unit by its share of the layers' weights as well as of their seconds.

    By seconds alone, a budget of weights would go to the encoder, where they are cheap, and leave the decoder too few.
    """
    per_weight = (table.seconds(size.whole()) - table.base) / size.weights

    def priced(side: Side) -> StackLatency:
        weights, latency = getattr(size, side).unit_weights, table.of(side)
        return replace(latency, unit=tuple(s + per_weight * n for s, n in zip(latency.unit, weights, strict=True)))

    return LatencyTable(table.base, *map(priced, SIDES))


def _sublayers(size: ModelSize, side: Side, scores: Sequence[Tensor], table: LatencyTable) -> list[_Sublayer]:
    stack, latency, found = getattr(size, side), table.of(side), []
    for index, units in enumerate(scores):
        source, slot = divmod(index, stack.attentions + 1)
        ffn = slot == stack.attentions
        step, weights = (neuron_multiple(size, stack), stack.neuron_weights) if ffn else (1, stack.head_weights)
        ranked, ranking = units.double().sort(descending=True, stable=True)
        counts, worth = range(step, len(units) + 1, step), ranked.cumsum(0).tolist()
        found.append(
            _Sublayer(side, source, ranking.tolist(), counts, worth, latency.fixed[slot], latency.unit[slot], weights)
        )
    return found


def _grow(sublayers: Sequence[_Sublayer], table: LatencyTable, weights: float, seconds: float) -> list[int]:
    """From nothing, keep widening whichever sublayer gains most per second, by as many units as gain most.

    A first unit also pays for its sublayer and its layer, so where those cost much, few are opened.
    """
    options = [(index, count) for index, sub in enumerate(sublayers) for count in sub.counts]
    owner, count = np.array(options).T
    layer = np.array([2 * sublayers[i].source + SIDES.index(sublayers[i].side) for i in owner])
    worth = np.array([sublayers[i].worth[n - 1] for i, n in options])
    size = np.array([sublayers[i].fixed_weights + sublayers[i].unit_weights * n for i, n in options])
    time = np.array([sublayers[i].fixed_s + sublayers[i].unit_s * n for i, n in options])
    opening = np.array([table.of(sublayers[i].side).layer for i in owner])
    kept = np.zeros(len(sublayers), dtype=int)
    while (affordable := (count > kept[owner]) & (size <= weights) & (time + opening <= seconds)).any():
        [choices] = affordable.nonzero()
        best = choices[(worth[choices] / (time + opening)[choices]).argmax()]
        weights, seconds = weights - size[best], seconds - time[best] - opening[best]
        kept[owner[best]] = count[best]
        # From here on, these are what an option adds to what is kept.
        for column in (worth, size, time):
            column[owner == owner[best]] -= column[best]
        opening[layer == layer[best]] = 0
    return [int(count) for count in kept]


def _grow_evenly(sublayers: Sequence[_Sublayer], table: LatencyTable, weights: float, seconds: float) -> list[int]:
    """Try every number of heads for each stack. A layer then comes with its heads, and only its FFN can grow."""
    layers = [list(of_layer) for _, of_layer in groupby(sublayers, lambda sub: (sub.side, sub.source))]

    def bundle(layer: Sequence[_Sublayer], heads: int) -> _Sublayer:
        *attentions, ffn = layer
        worth = sum(sub.worth[heads - 1] for sub in attentions)
        return replace(
            ffn,
            worth=[worth + of_neurons for of_neurons in ffn.worth],
            fixed_s=ffn.fixed_s + sum(sub.fixed_s + sub.unit_s * heads for sub in attentions),
            fixed_weights=sum(sub.unit_weights * heads for sub in attentions),
        )

    def grown(heads: dict[Side, int]) -> list[int]:
        widths = _grow([bundle(layer, heads[layer[0].side]) for layer in layers], table, weights, seconds)
        return [
            count
            for layer, width in zip(layers, widths, strict=True)
            for count in (*[heads[layer[0].side] if width else 0] * (len(layer) - 1), width)
        ]

    def merit(counts: list[int]) -> tuple[bool, float]:
        """A budget of weights must be used up, or the sparsity would be missed."""
        kept = [(sub, count) for sub, count in zip(sublayers, counts, strict=True) if count]
        spare = weights - sum(sub.unit_weights * count for sub, count in kept)
        block = max(layer[-1].unit_weights * layer[-1].counts.step for layer in layers)
        return spare <= block, sum(sub.worth[count - 1] for sub, count in kept)

    choices = product(layers[0][0].counts, layers[-1][0].counts)
    return max((grown(dict(zip(SIDES, heads, strict=True))) for heads in choices), key=merit)
