"""Giving each tensor its own type, so that those which matter most to the task keep more bits.

A tensor's rounding is taken to add its sensitivity, times the type's squared error, to the divergence. The
sensitivities come from probes: files in Q8_0, in which one kind of tensor or one third of the layers is in Q4_0.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pytest_nash.search.gguf.tensors import Tensor


class Type(NamedTuple):
    name: str
    bits: float  # a weight, scales included
    error: float  # the squared error of normal weights, as a share of their variance
    block: int  # which must divide a row's length


TYPES = (
    Type("q8_0", 8.5, 0.00003, 32),
    Type("q6_k", 6.5625, 0.0003, 256),
    Type("q5_k", 5.5, 0.0013, 256),
    Type("q5_0", 5.5, 0.0018, 32),
    Type("q4_k", 4.5, 0.0051, 256),
    Type("iq4_nl", 4.5, 0.0058, 32),
    Type("iq4_xs", 4.25, 0.0059, 256),
    Type("iq3_s", 3.4375, 0.019, 256),
    Type("q2_k", 2.625, 0.088, 256),
)
BASE = "Q8_0"
PROBE = "q4_0"
DEPTHS = 3
MIN_SHARE = 0.01  # a kind with a smaller share of the weights is not probed, and stays in the base type
MIN_RISE = 0.02  # a probe counts as at least this share of the probes' mean rise, as one within the noise may be 0
Mix = Mapping[Tensor, str]  # each tensor's type, where that is not the base type


def sensitivities(tensors: Sequence[Tensor], rise: Callable[[Mix], float]) -> dict[Tensor, float]:
    """Return the divergence that each tensor adds in the probes' type. `rise` measures a mix against the base type."""
    kinds = _groups(tensors, lambda tensor: tensor.kind)
    probed = [tensor for group in kinds if _weights(group) >= MIN_SHARE * _weights(tensors) for tensor in group]
    in_layers = [tensor for tensor in probed if tensor.layer is not None]
    layers = 1 + max((tensor.layer or 0 for tensor in in_layers), default=0)
    by_kind = _rises_of_a_weight(_groups(probed, lambda tensor: tensor.kind), rise)
    by_depth = _rises_of_a_weight(_groups(in_layers, lambda tensor: DEPTHS * (tensor.layer or 0) // layers), rise)
    mean_by_depth = sum(by_depth[tensor] * tensor.weights for tensor in in_layers) / max(1, _weights(in_layers))
    shares = {tensor: each / mean_by_depth for tensor, each in by_depth.items()}
    return {tensor: by_kind[tensor] * shares.get(tensor, 1) * tensor.weights for tensor in probed}


def _rises_of_a_weight(groups: Sequence[Sequence[Tensor]], rise: Callable[[Mix], float]) -> dict[Tensor, float]:
    rises = [rise(dict.fromkeys(group, PROBE)) for group in groups]
    least = MIN_RISE * max(sum(rises), 1e-9) / max(1, len(rises))
    pairs = zip(groups, rises, strict=True)
    return {tensor: max(found, least) / _weights(group) for group, found in pairs for tensor in group}


def fewest_bits(tensors: Sequence[Tensor]) -> float:
    """Return the mean bits a weight of the smallest mix."""
    return sum(_ladder(tensor)[-1].bits * tensor.weights for tensor in tensors) / _weights(tensors)


def choose(sensitivity: Mapping[Tensor, float], bits: float) -> Mix:
    """Return the mix with about the least divergence at a mean of `bits` a weight.

    Step by step, the tensor that loses least for the bits that it saves goes down one type.
    """
    ladders = {tensor: _ladder(tensor) for tensor in sensitivity}
    excess = sum((ladder[0].bits - bits) * tensor.weights for tensor, ladder in ladders.items())

    def price(tensor: Tensor) -> float:
        now, lower, *_ = ladders[tensor]
        return sensitivity[tensor] * (lower.error - now.error) / ((now.bits - lower.bits) * tensor.weights)

    while excess > 0 and (movable := [tensor for tensor, ladder in ladders.items() if len(ladder) > 1]):
        tensor = min(movable, key=price)
        left = ladders[tensor].pop(0)
        excess -= (left.bits - ladders[tensor][0].bits) * tensor.weights
    return {tensor: ladder[0].name for tensor, ladder in ladders.items() if ladder[0] != TYPES[0]}


def options(mix: Mix) -> list[str]:
    """Return the options of `llama-quantize` that make a mix, on top of the base type."""
    layers = defaultdict(list)
    for tensor, name in mix.items():
        layers[tensor.kind, name].append(tensor.layer)
    found = []
    for (kind, name), numbers in sorted(layers.items()):
        place = "" if numbers == [None] else f"blk\\.({'|'.join(map(str, numbers))})\\."
        found += ["--tensor-type", f"^{place}{re.escape(kind)}\\.weight$={name}"]
    return found


def _ladder(tensor: Tensor) -> list[Type]:
    """Return the types that a tensor can have, from the most bits down, with the better of any two of one size."""
    fitting = [each for each in TYPES if tensor.row_length % each.block == 0]
    return [each for place, each in enumerate(fitting) if not place or each.bits < fitting[place - 1].bits]


def _groups(tensors: Sequence[Tensor], key: Callable[[Tensor], object]) -> list[list[Tensor]]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[key(tensor)].append(tensor)
    return list(groups.values())


def _weights(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.weights for tensor in tensors)
