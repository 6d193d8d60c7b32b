"""Spending a budget of weights: the decoder's depth first, then the encoder's heads and neurons."""

import math

import torch
from torch import Tensor

from pytest_nash.core.errors import SettingError
from pytest_nash.core.shape import Layer, ModelSize, StackSize

TOLERANCE = 0.005  # on the achieved sparsity
PAPER_ENCODER_SPARSITY = 0.3
LEAST_FFN_SHARE = 1 / 3  # of its neurons, that a decoder layer keeps
FFN_MULTIPLES = (64, 32, 16, 8, 4, 2, 1)


def uniform_layers(total: int, kept: int) -> list[int]:
    return [i * (total - 1) // (kept - 1) for i in range(kept)] if kept > 1 else [0]


def whole_decoder_layers(size: ModelSize, depth: int, choice: str = "uniform") -> tuple[Layer, ...]:
    total = size.decoder.layers
    choices = {"uniform": uniform_layers(total, depth), "lowest": range(depth), "highest": range(total - depth, total)}
    return tuple(map(size.decoder.whole_layer, choices[choice]))


def spread_decoder_layers(size: ModelSize, depth: int) -> tuple[Layer, ...]:
    """The weights of `depth` whole layers, in more layers with narrower FFNs: at most half of the dense ones.

    Attention is what a shallow decoder misses most. Without enough of it, it loses its place and repeats itself.
    """
    stack, multiple = size.decoder, neuron_multiple(size, size.decoder)
    weights, ffn = depth * stack.layer_weights, stack.neurons * stack.neuron_weights
    attention = stack.layer_weights - ffn
    count = min(math.floor(weights / (attention + LEAST_FFN_SHARE * ffn) + 1e-9), stack.layers // 2)
    if count <= depth:
        return whole_decoder_layers(size, depth)
    neurons = (weights // count - attention) // stack.neuron_weights // multiple * multiple
    return tuple(
        Layer(layer.source, (*layer.kept[:-1], layer.kept[-1][:neurons])) for layer in whole_decoder_layers(size, count)
    )


def overall_sparsity(size: ModelSize, encoder_sparsity: float, depth: int) -> float:
    if depth > size.decoder.layers:
        raise SettingError(f"--nash-decoder-layers={depth}: this model has {size.decoder.layers}. Choose no more.")
    return 1 - ((1 - encoder_sparsity) * size.encoder.weights + depth * size.decoder.layer_weights) / size.weights


def encoder_budget(size: ModelSize, sparsity: float, depth: int) -> float:
    return (1 - sparsity) * size.weights - depth * size.decoder.layer_weights


def decoder_depth(size: ModelSize, sparsity: float, requested: int | None = None, paper: bool = False) -> int:
    """The deepest decoder that leaves the encoder no sparser than the whole model, or the depth requested.

    The paper's rule is the depth that brings the encoder's sparsity nearest to 30%.
    """
    layers, slack = size.decoder.layers, TOLERANCE / 2 * size.weights
    possible = [
        depth
        for depth in range(1, layers + 1)
        if 0 < encoder_budget(size, sparsity, depth) <= size.encoder.weights + slack
    ]
    if not possible:
        most = math.floor(100 * (1 - size.decoder.layer_weights / size.weights)) / 100
        raise SettingError(
            f"--sparsity={sparsity:g} cannot be reached: the nash method keeps at least one whole decoder layer, "
            f"so this model allows at most {most:g}."
        )
    if requested is not None:
        if requested not in possible:
            raise SettingError(
                f"--nash-decoder-layers={requested} cannot give sparsity {sparsity:g} on this model. "
                f"Choose from {possible[0]} to {possible[-1]}, or change the sparsity."
            )
        return requested
    # One layer cannot be both the first and the last, so it is the last resort.
    spare = (1 - sparsity) * size.weights - (1 - PAPER_ENCODER_SPARSITY) * size.encoder.weights
    wanted = max(2, spare / size.decoder.layer_weights if paper else math.floor((1 - sparsity) * layers + 1e-9))
    return min(possible, key=lambda depth: abs(depth - wanted))


def neuron_multiple(size: ModelSize, stack: StackSize) -> int:
    """Neurons go in blocks because matrix kernels are fastest on round widths."""
    fine = (m for m in FFN_MULTIPLES if stack.neurons % m == 0 and m * stack.neuron_weights <= TOLERANCE * size.weights)
    return next(fine, 1)


def narrow_encoder(
    size: ModelSize, heads: Tensor, neurons: Tensor, budget: float, even: bool = False
) -> tuple[Layer, ...]:
    """Keep the heads and the blocks of neurons with the most importance per weight."""
    stack = size.encoder
    multiple = neuron_multiple(size, stack)
    block_weights = multiple * stack.neuron_weights
    ranked, neuron_order = neurons.sort(dim=1, descending=True, stable=True)
    blocks = ranked.unflatten(1, (-1, multiple)).sum(-1)  # [layers, blocks], falling along a layer

    cost = torch.tensor([stack.head_weights] * heads.numel() + [block_weights] * blocks.numel())
    order = (torch.cat([heads.flatten(), blocks.flatten()]) / cost).argsort(descending=True, stable=True)
    head_count = int((order[cost[order].cumsum(0) <= budget] < heads.numel()).sum())
    # Heads are coarse, so blocks make up the difference; that needs enough blocks left to choose from.
    fewest = math.ceil((budget - blocks.numel() * block_weights) / stack.head_weights)
    if even:
        affordable = int(budget // (stack.head_weights * stack.layers))
        each = max(min(max(1, round(head_count / stack.layers)), affordable), math.ceil(fewest / stack.layers))
        kept_heads = torch.stack([_best(layer, each) for layer in heads])
    else:
        kept_heads = _best(heads, max(head_count, fewest))
    block_count = max(0, round((budget - int(kept_heads.sum()) * stack.head_weights) / block_weights))
    widths = _best(blocks, block_count).sum(1) * multiple
    return tuple(
        Layer(i, (tuple(kept_heads[i].nonzero()[:, 0].tolist()), tuple(sorted(neuron_order[i, : widths[i]].tolist()))))
        for i in range(stack.layers)
    )


def _best(scores: Tensor, count: int) -> Tensor:
    ranks = scores.flatten().argsort(descending=True, stable=True).argsort()
    return (ranks < count).view_as(scores)
