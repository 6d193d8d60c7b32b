"""What it costs to lose each head and neuron, once the rest of its sublayer has made up for it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_nash.core.progress import track
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.models.layers import Sublayer
from pytest_nash.pruning.calibration import Row
from pytest_nash.pruning.curvature import TINY, Curvature, curvatures

Scores = dict[Side, list[Tensor]]  # for every unit of every sublayer, from the bottom up
SHRINKAGE = 0.1  # of correlations, which few tokens overstate
ROUNDS = 32  # of removal, at most


@torch.no_grad()
def importance(dense: Any, rows: Sequence[Row], seed: int, sides: Sequence[Side] = SIDES) -> Scores:
    """The units with the highest scores are the best ones to keep together, whatever their number."""
    found = curvatures(dense, rows, seed, sides)
    return {
        side: [_scores(*pair) for pair in track(list(found[side].items()), f"ranking the {side}")] for side in sides
    }


def _scores(sublayer: Sublayer, curvature: Curvature) -> Tensor:
    output_sizes, outputs = _correlations(curvature.outputs)
    weight = (sublayer.output.weight.T * output_sizes) @ torch.linalg.cholesky(outputs)  # [features, outputs]
    scores = []
    for gram, group in zip(curvature.inputs, weight.split_with_sizes(curvature.widths), strict=True):
        sizes, inputs = _correlations(gram)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(inputs))
        scores.append(removal_costs(group * sizes[:, None], inverse, sublayer.unit_width))
    return torch.cat(scores)


def _correlations(gram: Tensor) -> tuple[Tensor, Tensor]:
    sizes = gram.diagonal().sqrt()
    divisor = sizes.clamp_min(TINY**0.5)
    return sizes, (gram / divisor / divisor[:, None] * (1 - SHRINKAGE)).fill_diagonal_(1)


def removal_costs(weight: Tensor, inverse: Tensor, unit_width: int) -> Tensor:
    """Remove the cheapest units, let the others take over their work, and repeat, as Optimal Brain Surgeon does.

    `weight` is [features, outputs], and `inverse` is that of the features' Gram matrix.
    """
    left = torch.arange(len(weight) // unit_width)
    at_once, order, costs = max(1, len(left) // ROUNDS), [], []
    while len(left):
        by_unit = weight.unflatten(0, (len(left), unit_width))
        blocks = inverse.unflatten(0, by_unit.shape[:2]).unflatten(2, by_unit.shape[:2]).diagonal(dim1=0, dim2=2)
        alone = (torch.linalg.inv(blocks.permute(2, 0, 1)) * (by_unit @ by_unit.mT)).sum((1, 2))
        ranking = alone.cpu().argsort(stable=True)
        features = (ranking[:, None] * unit_width + torch.arange(unit_width)).flatten().to(weight.device)
        gone, kept = features[: at_once * unit_width], features[at_once * unit_width :]
        factor = torch.linalg.cholesky(inverse[gone][:, gone])
        lost, shared = (
            torch.linalg.solve_triangular(factor, part, upper=False) for part in (weight[gone], inverse[gone][:, kept])
        )
        weight = weight[kept].addmm_(shared.T, lost, alpha=-1)
        inverse = inverse.index_select(0, kept).index_select(1, kept).addmm_(shared.T, shared, alpha=-1)
        order.append(left[ranking[:at_once]])
        costs.append(lost.square().reshape(len(order[-1]), -1).sum(1).cpu())
        left = left[ranking[at_once:]]
    # A unit must outrank every one that went before it.
    rising = torch.cat([_spread(cost) for cost in costs]).cummax(0).values
    return (rising * torch.linspace(1, 1.001, len(rising)))[torch.cat(order).argsort()]


def _spread(costs: Tensor) -> Tensor:
    """Units that go together share the cost, except for those that cost nothing."""
    return torch.where(costs > 0, costs.mean(), 0)
