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
    """The weights and the seconds that the layers of both stacks may take."""

    weights: float = math.inf
    seconds: float = math.inf


@dataclass(frozen=True)
class _Sublayer:
    """A dense sublayer, with what its units are worth and what they cost."""

    side: Side
    source: int  # its layer's place in the dense stack
    ranking: list[int]  # its units, best first
    counts: range  # the numbers of units that it may keep, other than 0
    worth: list[float]  # the summed importance of the best unit, of the best two, and so on
    fixed_s: float  # seconds for keeping any unit at all
    unit_s: float  # seconds for each unit
    unit_weights: int
    fixed_weights: int = 0  # weights that come with keeping any unit at all


def budget(size: ModelSize, table: LatencyTable, goal: Goal) -> Budget:
    """Turn a sparsity into a budget of weights, or a speedup into one of seconds. Raise if a speedup is unreachable."""
    if goal.sparsity is not None:
        # Half a block of slack makes the number of blocks round to the nearest, and not down.
        half_block = neuron_multiple(size, size.encoder) * size.encoder.neuron_weights / 2
        return Budget(weights=(1 - goal.sparsity) * size.weights + half_block)
    assert goal.speedup is not None
    max_speedup = most_speedup(size, table)
    if goal.speedup > max_speedup:
        rounded_down = math.floor(10 * max_speedup) / 10
        raise NashError(
            f"--nash-target-speedup={goal.speedup:g} cannot be reached: the output projection and the search are not "
            f"pruned, so the latency table allows at most {rounded_down:g}. Ask for less."
        )
    dense_seconds = table.seconds(size.whole())
    return Budget(seconds=dense_seconds / goal.speedup - table.base)


def most_speedup(size: ModelSize, table: LatencyTable) -> float:
    """Return the highest speedup at which each stack can still afford a layer with one unit in every sublayer."""
    stacks = (table.encoder, table.decoder)
    thinnest_layers = [stack.layer + sum(stack.fixed) + sum(stack.unit) for stack in stacks]
    min_seconds = table.base + sum(thinnest_layers)
    return table.seconds(size.whole()) / min_seconds


def choose_shape(
    size: ModelSize, scores: Importance, table: LatencyTable, allowed: Budget, even: bool = False
) -> Shape:
    """Spend a budget on the units with the most importance for their cost.

    With `even`, all the attentions of a stack keep the same number of heads.
    """
    if allowed.weights < math.inf:
        table = _with_weight_costs(size, table)
    sublayers = [sub for side in SIDES for sub in _sublayers(size, side, scores[side], table)]
    grow = _grow_evenly if even else _grow
    counts = grow(sublayers, table, allowed.weights, allowed.seconds)

    kept: dict[Side, dict[int, list[tuple[int, ...]]]] = {side: {} for side in SIDES}
    for sub, count in zip(sublayers, counts, strict=True):
        units = tuple(sorted(sub.ranking[:count]))
        kept[sub.side].setdefault(sub.source, []).append(units)

    def kept_layers(side: Side) -> tuple[Layer, ...]:
        """Return the layers that keep any unit. If all are empty, return the first, as a stack needs a layer."""
        layers = [Layer(source, tuple(units)) for source, units in kept[side].items()]
        nonempty_layers = tuple(layer for layer in layers if any(layer.kept))
        if not nonempty_layers:
            return (layers[0],)
        return nonempty_layers

    return Shape(kept_layers("encoder"), kept_layers("decoder"))


def _with_weight_costs(size: ModelSize, table: LatencyTable) -> LatencyTable:
    """Return a table that prices a unit by its share of the layers' weights as well as of their seconds.

    The encoder's weights cost few seconds. Priced by seconds alone, they would use up a budget of weights and leave
    too few for the decoder.
    """
    layer_seconds = table.seconds(size.whole()) - table.base
    seconds_per_weight = layer_seconds / size.weights

    def priced(side: Side) -> StackLatency:
        latency = table.of(side)
        unit_weights = getattr(size, side).unit_weights
        prices = [
            seconds + seconds_per_weight * weights for seconds, weights in zip(latency.unit, unit_weights, strict=True)
        ]
        return replace(latency, unit=tuple(prices))

    return LatencyTable(table.base, priced("encoder"), priced("decoder"))


def _sublayers(size: ModelSize, side: Side, scores: Sequence[Tensor], table: LatencyTable) -> list[_Sublayer]:
    """Rank and price the units of each sublayer of a stack."""
    stack = getattr(size, side)
    latency = table.of(side)
    sublayers = []
    for index, unit_scores in enumerate(scores):
        source, slot = divmod(index, stack.attentions + 1)
        is_ffn = slot == stack.attentions
        block = neuron_multiple(size, stack) if is_ffn else 1
        sorted_scores, ranking = unit_scores.double().sort(descending=True, stable=True)
        sublayer = _Sublayer(
            side=side,
            source=source,
            ranking=ranking.tolist(),
            counts=range(block, len(unit_scores) + 1, block),
            worth=sorted_scores.cumsum(0).tolist(),
            fixed_s=latency.fixed[slot],
            unit_s=latency.unit[slot],
            unit_weights=stack.unit_weights[slot],
        )
        sublayers.append(sublayer)
    return sublayers


def _grow(sublayers: Sequence[_Sublayer], table: LatencyTable, weights: float, seconds: float) -> list[int]:
    """Return how many units each sublayer keeps within a budget of `weights` and `seconds`.

    Start with no units. At each step, widen one sublayer: choose the sublayer and the width that add most worth per
    second. A first unit also pays the fixed costs of its sublayer and layer, so high fixed costs mean few sublayers.
    """
    # An option is a sublayer with a number of units to keep. Each of these arrays has an entry for every option.
    options = [(sub, count) for sub in sublayers for count in sub.counts]
    sublayer_ids = np.array([index for index, sub in enumerate(sublayers) for _ in sub.counts])
    counts = np.array([count for _, count in options])
    layer_ids = np.array([2 * sub.source + SIDES.index(sub.side) for sub, _ in options])  # distinct across the stacks
    # What an option adds to the units that are kept so far:
    added_worth = np.array([sub.worth[count - 1] for sub, count in options])
    added_weights = np.array([sub.fixed_weights + sub.unit_weights * count for sub, count in options])
    added_s = np.array([sub.fixed_s + sub.unit_s * count for sub, count in options])
    added_layer_s = np.array([table.of(sub.side).layer for sub, _ in options])  # 0 once its layer has a unit

    kept = np.zeros(len(sublayers), dtype=int)
    while True:
        cost_s = added_s + added_layer_s
        widens = counts > kept[sublayer_ids]
        is_affordable = (added_weights <= weights) & (cost_s <= seconds)
        [choices] = (widens & is_affordable).nonzero()
        if len(choices) == 0:
            return [int(count) for count in kept]
        worth_per_second = added_worth[choices] / cost_s[choices]
        best = choices[worth_per_second.argmax()]
        weights = weights - added_weights[best]
        seconds = seconds - added_s[best] - added_layer_s[best]
        kept[sublayer_ids[best]] = counts[best]
        # The other options of this sublayer and this layer no longer add what has just been paid for.
        same_sublayer = sublayer_ids == sublayer_ids[best]
        for added in (added_worth, added_weights, added_s):
            added[same_sublayer] -= added[best]
        added_layer_s[layer_ids == layer_ids[best]] = 0


def _grow_evenly(sublayers: Sequence[_Sublayer], table: LatencyTable, weights: float, seconds: float) -> list[int]:
    """Return how many units each sublayer keeps, if all the attentions of a stack keep the same number of heads.

    Every number of heads is tried for each stack. A layer then comes with its heads, and only its FFN can grow.
    """
    layers = [list(layer) for _, layer in groupby(sublayers, lambda sub: (sub.side, sub.source))]
    ffns = [layer[-1] for layer in layers]
    largest_block_weights = max(ffn.unit_weights * ffn.counts.step for ffn in ffns)

    def counts_with(heads: dict[Side, int]) -> list[int]:
        """Grow the FFNs, given each stack's number of heads, and return every sublayer's number of units."""
        ffns_with_heads = [_ffn_with_heads(layer, heads[layer[0].side]) for layer in layers]
        ffn_widths = _grow(ffns_with_heads, table, weights, seconds)
        counts = []
        for (*attentions, ffn), neurons in zip(layers, ffn_widths, strict=True):
            layer_heads = heads[ffn.side] if neurons else 0
            counts += [layer_heads] * len(attentions)
            counts.append(neurons)
        return counts

    def merit(counts: list[int]) -> tuple[bool, float]:
        """Return a choice's sort key: whether it uses up the budget of weights, and then its worth.

        A choice that leaves weights unspent would miss the requested sparsity.
        """
        kept = [(sub, count) for sub, count in zip(sublayers, counts, strict=True) if count]
        spare_weights = weights - sum(sub.unit_weights * count for sub, count in kept)
        worth = sum(sub.worth[count - 1] for sub, count in kept)
        uses_up_budget = spare_weights <= largest_block_weights
        return uses_up_budget, worth

    encoder_attention = layers[0][0]
    decoder_attention = layers[-1][0]
    candidates = (
        counts_with({"encoder": encoder_heads, "decoder": decoder_heads})
        for encoder_heads, decoder_heads in product(encoder_attention.counts, decoder_attention.counts)
    )
    return max(candidates, key=merit)


def _ffn_with_heads(layer: Sequence[_Sublayer], heads: int) -> _Sublayer:
    """Return a layer's FFN, with the worth and the cost of `heads` heads in each attention added to its first unit."""
    *attentions, ffn = layer
    heads_worth = sum(sub.worth[heads - 1] for sub in attentions)
    heads_s = sum(sub.fixed_s + sub.unit_s * heads for sub in attentions)
    heads_weights = sum(sub.unit_weights * heads for sub in attentions)
    return replace(
        ffn,
        worth=[heads_worth + neurons_worth for neurons_worth in ffn.worth],
        fixed_s=ffn.fixed_s + heads_s,
        fixed_weights=heads_weights,
    )
