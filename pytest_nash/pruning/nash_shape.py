"""Spending a budget of weights: the decoder's depth first, then the encoder's heads and neurons."""

import math

import torch
from torch import Tensor

from pytest_nash.core.errors import SettingError
from pytest_nash.core.shape import Layer, ModelSize, StackSize

TOLERANCE = 0.005  # how far the achieved sparsity may be from the requested one
PAPER_ENCODER_SPARSITY = 0.3
MIN_FFN_SHARE = 1 / 3  # the smallest share of its neurons that a decoder layer keeps
FFN_MULTIPLES = (64, 32, 16, 8, 4, 2, 1)


def uniform_layers(total: int, kept: int) -> list[int]:
    """Return `kept` evenly spaced layers out of `total`: the first, and the last too if there are two or more."""
    if kept <= 1:
        return [0]
    return [i * (total - 1) // (kept - 1) for i in range(kept)]


def whole_decoder_layers(size: ModelSize, depth: int, choice: str = "uniform") -> tuple[Layer, ...]:
    """Return `depth` decoder layers with all their units: evenly spaced, the lowest or the highest."""
    total = size.decoder.layers
    sources = {"uniform": uniform_layers(total, depth), "lowest": range(depth), "highest": range(total - depth, total)}
    return tuple(size.decoder.whole_layer(source) for source in sources[choice])


def spread_decoder_layers(size: ModelSize, depth: int) -> tuple[Layer, ...]:
    """Spread the weights of `depth` whole layers over more layers with narrower FFNs, up to half the dense depth.

    More layers give more attention. With too little attention, a decoder loses its place and repeats itself.
    """
    stack = size.decoder
    budget = depth * stack.layer_weights
    ffn_weights = stack.neurons * stack.neuron_weights
    attention_weights = stack.layer_weights - ffn_weights
    thinnest_layer_weights = attention_weights + MIN_FFN_SHARE * ffn_weights
    affordable_layers = math.floor(budget / thinnest_layer_weights + 1e-9)
    count = min(affordable_layers, stack.layers // 2)
    if count <= depth:
        return whole_decoder_layers(size, depth)

    ffn_budget = budget // count - attention_weights
    affordable_neurons = ffn_budget // stack.neuron_weights
    multiple = neuron_multiple(size, stack)
    width = affordable_neurons // multiple * multiple
    layers = []
    for layer in whole_decoder_layers(size, count):
        *heads, neurons = layer.kept
        layers.append(Layer(layer.source, (*heads, neurons[:width])))
    return tuple(layers)


def overall_sparsity(size: ModelSize, encoder_sparsity: float, depth: int) -> float:
    """Return the whole model's sparsity, given the encoder's and a decoder of `depth` whole layers."""
    if depth > size.decoder.layers:
        raise SettingError(f"--nash-decoder-layers={depth}: this model has {size.decoder.layers}. Choose no more.")
    encoder_weights = (1 - encoder_sparsity) * size.encoder.weights
    decoder_weights = depth * size.decoder.layer_weights
    return 1 - (encoder_weights + decoder_weights) / size.weights


def encoder_budget(size: ModelSize, sparsity: float, depth: int) -> float:
    """Return the weights that a sparsity leaves for the encoder, beside `depth` whole decoder layers."""
    return (1 - sparsity) * size.weights - depth * size.decoder.layer_weights


def decoder_depth(size: ModelSize, sparsity: float, requested: int | None = None, paper: bool = False) -> int:
    """Return how many whole decoder layers to keep. Raise if no depth, or not the requested one, gives the sparsity.

    By default, choose the largest depth that leaves the encoder no sparser than the whole model. With `paper`, choose
    the depth that brings the encoder's sparsity nearest to 30%.
    """
    layers = size.decoder.layers
    slack = TOLERANCE / 2 * size.weights
    possible_depths = [
        depth
        for depth in range(1, layers + 1)
        if 0 < encoder_budget(size, sparsity, depth) <= size.encoder.weights + slack
    ]
    if not possible_depths:
        max_sparsity = 1 - size.decoder.layer_weights / size.weights
        rounded_down = math.floor(100 * max_sparsity) / 100
        raise SettingError(
            f"--sparsity={sparsity:g} cannot be reached: the nash method keeps at least one whole decoder layer, "
            f"so this model allows at most {rounded_down:g}."
        )
    if requested is not None:
        if requested not in possible_depths:
            raise SettingError(
                f"--nash-decoder-layers={requested} cannot give sparsity {sparsity:g} on this model. "
                f"Choose from {possible_depths[0]} to {possible_depths[-1]}, or change the sparsity."
            )
        return requested

    if paper:
        decoder_budget = (1 - sparsity) * size.weights - (1 - PAPER_ENCODER_SPARSITY) * size.encoder.weights
        wanted_depth = decoder_budget / size.decoder.layer_weights
    else:
        wanted_depth = math.floor((1 - sparsity) * layers + 1e-9)
    # It takes two layers to keep both the first and the last, so a depth of one is the last resort.
    wanted_depth = max(2, wanted_depth)
    return min(possible_depths, key=lambda depth: abs(depth - wanted_depth))


def neuron_multiple(size: ModelSize, stack: StackSize) -> int:
    """Return the number of neurons in a block, which is kept or dropped as one.

    Matrix kernels are fastest on round widths. So this is the largest of `FFN_MULTIPLES` that divides the FFN's width,
    and whose weights change the sparsity by at most `TOLERANCE`.
    """
    for multiple in FFN_MULTIPLES:
        if stack.neurons % multiple == 0 and multiple * stack.neuron_weights <= TOLERANCE * size.weights:
            return multiple
    return 1


def narrow_encoder(
    size: ModelSize, heads: Tensor, neurons: Tensor, budget: float, even: bool = False
) -> tuple[Layer, ...]:
    """Spend a budget of weights on the heads and the blocks of neurons with the most importance per weight.

    `heads` and `neurons` are their scores, each [layers, units]. With `even`, all layers keep equally many heads.
    """
    stack = size.encoder
    multiple = neuron_multiple(size, stack)
    block_weights = multiple * stack.neuron_weights
    sorted_neurons, neuron_order = neurons.sort(dim=1, descending=True, stable=True)
    blocks = sorted_neurons.unflatten(1, (-1, multiple)).sum(-1)  # scores, [layers, blocks], falling along a layer

    # Rank the heads and the blocks together, and count the heads among those that the budget pays for.
    scores = torch.cat([heads.flatten(), blocks.flatten()])
    costs = torch.tensor([stack.head_weights] * heads.numel() + [block_weights] * blocks.numel())
    order = (scores / costs).argsort(descending=True, stable=True)
    affordable = order[costs[order].cumsum(0) <= budget]
    is_head = affordable < heads.numel()
    head_count = int(is_head.sum())

    # Blocks fill the budget that the heads leave. Below `min_heads`, even keeping every block would not fill it.
    min_heads = math.ceil((budget - blocks.numel() * block_weights) / stack.head_weights)
    if even:
        per_layer = _heads_per_layer(stack, head_count, min_heads, budget)
        is_kept_head = torch.stack([_is_among_best(layer_heads, per_layer) for layer_heads in heads])
    else:
        is_kept_head = _is_among_best(heads, max(head_count, min_heads))
    neuron_budget = budget - int(is_kept_head.sum()) * stack.head_weights
    block_count = max(0, round(neuron_budget / block_weights))
    widths = _is_among_best(blocks, block_count).sum(1) * multiple

    layers = []
    for source in range(stack.layers):
        kept_heads = is_kept_head[source].nonzero()[:, 0].tolist()
        kept_neurons = sorted(neuron_order[source, : widths[source]].tolist())
        layers.append(Layer(source, (tuple(kept_heads), tuple(kept_neurons))))
    return tuple(layers)


def _heads_per_layer(stack: StackSize, wanted_total: int, min_total: int, budget: float) -> int:
    """Return how many heads each layer keeps, if all keep the same number.

    The stack's total is near `wanted_total` and within the budget, but at least `min_total`.
    """
    nearest = max(1, round(wanted_total / stack.layers))
    affordable = int(budget // (stack.head_weights * stack.layers))
    needed = math.ceil(min_total / stack.layers)
    return max(min(nearest, affordable), needed)


def _is_among_best(scores: Tensor, count: int) -> Tensor:
    """Return a boolean tensor of the scores' shape that is true at the `count` highest."""
    best_first = scores.flatten().argsort(descending=True, stable=True)
    ranks = best_first.argsort()
    return (ranks < count).view_as(scores)
