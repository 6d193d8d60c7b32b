"""The importance of each head and neuron: the cost of removing it, once the rest of its sublayer has compensated.

A change `d` of a sublayer's output projection adds about `trace(outputs @ d @ inputs @ d.T)` to the divergence from
the dense model. The matrices `inputs` and `outputs` are the sublayer's curvature: a Kronecker-factored Fisher matrix.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_nash.core.progress import track
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.hardware.arithmetic import large_products
from pytest_nash.hardware.halving import Halving
from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import speech
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import logits, stack
from pytest_nash.models.view import Sublayer
from pytest_nash.pruning.calibration import CalibrationRow, chunks

BACKWARD_ROWS = 4  # bounds the activations held for the backward pass
GROUP_WIDTH = 2048  # features are compared within a group only, as memory grows with the square of its width
TINY = 1e-20
SHRINKAGE = 0.1  # correlations are reduced by this share, as an estimate from few tokens overstates them
SPEECH_TEMPERATURE = 3  # a transcriber is so sure of most tokens that they would give no gradient
ROUNDS = 32  # a group's units are removed in about this many rounds, at least one unit in each

Importance = dict[Side, list[Tensor]]  # each sublayer's scores, [units], from the bottom up


class Curvature:
    """The two factors of a sublayer's curvature, `inputs` and `outputs`, summed over the tokens added so far."""

    def __init__(self, sublayer: Sublayer) -> None:
        weight = sublayer.output.weight
        output_width, feature_width = weight.shape
        group_count = math.ceil(feature_width / GROUP_WIDTH)
        unit_groups = torch.arange(sublayer.units).chunk(group_count)
        self.widths = [len(units) * sublayer.unit_width for units in unit_groups]
        self.inputs = [weight.new_zeros(width, width) for width in self.widths]  # a Gram matrix for each group
        self._outputs = weight.new_zeros(output_width, output_width)
        self._summed_norms = weight.new_zeros(())

    def add(self, features: Tensor, gradients: Tensor) -> None:
        """Add tokens, given the output projection's inputs and the gradients of its outputs.

        A token is weighted by its gradient's norm. With the squared norm, a few tokens would dominate the estimate.
        """
        norms = gradients.norm(dim=1, keepdim=True)
        feature_groups = (features * norms.sqrt()).split_with_sizes(self.widths, 1)
        for gram, group in zip(self.inputs, feature_groups, strict=True):
            gram.addmm_(group.T, group)
        self._outputs.addmm_(gradients.T, gradients)
        self._summed_norms += norms.sum()

    @property
    def outputs(self) -> Tensor:
        """The Gram matrix of the gradients, divided by the sum of the tokens' weights."""
        return self._outputs / self._summed_norms.clamp_min(TINY)


def curvatures(
    dense: Any, rows: Sequence[CalibrationRow], seed: int, sides: Sequence[Side]
) -> dict[Side, dict[Sublayer, Curvature]]:
    """Measure each sublayer's curvature, from the gradients of the loss on tokens sampled from the dense model."""
    stacks = {side: stack(dense, side) for side in SIDES}
    by_side = {side: {sublayer: Curvature(sublayer) for sublayer in stacks[side].sublayers} for side in sides}
    in_running_order = [curvature for side in SIDES if side in sides for curvature in by_side[side].values()]
    sampler = torch.Generator().manual_seed(seed)
    recorded: list[tuple[Tensor, Tensor]] = []  # each output projection's input and output, in running order

    def record(module: Any, args: tuple[Tensor], output: Tensor) -> None:
        recorded.append((args[0].detach(), output.requires_grad_()))

    @torch.enable_grad()
    def features_and_gradients(batch: Sequence[tuple[CalibrationRow, Tensor]]) -> list[tuple[Tensor, Tensor]]:
        """Run rows with their sampled tokens, and return each output projection's input and its output's gradient."""
        try:
            memory = stacks["encoder"].run([row.tokens for row, _ in batch])
            hidden = stacks["decoder"].run([row.text.prefix for row, _ in batch], memory)
            sampled = torch.cat([tokens for _, tokens in batch])
            sampled_log_probabilities = logits(dense, hidden.values).log_softmax(-1).gather(1, sampled)
            loss = -sampled_log_probabilities.sum()
            gradients = torch.autograd.grad(loss, [output for _, output in recorded])
            return [(features, gradient) for (features, _), gradient in zip(recorded, gradients, strict=True)]
        finally:
            recorded.clear()

    hooks = [sublayer.output.register_forward_hook(record) for side in sides for sublayer in by_side[side]]
    title = "measuring curvature"
    halving = Halving(title)
    try:
        for chunk in track(chunks(rows, BACKWARD_ROWS), title):
            rows_with_samples = list(zip(chunk, _sampled_tokens(chunk, sampler), strict=True))
            for by_sublayer in halving.parts(features_and_gradients, rows_with_samples):
                for curvature in in_running_order:
                    curvature.add(*by_sublayer.pop(0))  # popped, so that each pair is freed once it is added
    finally:
        for hook in hooks:
            hook.remove()
    return by_side


def _sampled_tokens(rows: Sequence[CalibrationRow], sampler: torch.Generator) -> Sequence[Tensor]:
    """Sample a token from the dense model's likeliest at each position, and return each row's as [length, 1].

    The draws are made on the CPU, whose generator is the same on every machine.
    """
    odds = torch.cat([row.text.top_probabilities for row in rows]).cpu()
    if speech.is_speech(rows[0].tokens):
        odds = odds ** (1 / SPEECH_TEMPERATURE)
    picks = odds.multinomial(1, generator=sampler)
    top_tokens = Packed.of([row.text.top_tokens for row in rows])
    sampled = top_tokens.values.gather(1, upload(picks, top_tokens.values.device))
    return top_tokens.holding(sampled).rows()


@torch.no_grad()
@large_products()
def importance(dense: Any, rows: Sequence[CalibrationRow], seed: int, sides: Sequence[Side] = SIDES) -> Importance:
    """Score every head and neuron of the given stacks.

    For any n, a sublayer's n highest scores mark the n units that are best kept together.
    """
    by_side = curvatures(dense, rows, seed, sides)
    scores: Importance = {}
    for side in sides:
        steps = track(list(by_side[side].items()), f"ranking the {side}")
        scores[side] = [_scores(sublayer, curvature) for sublayer, curvature in steps]
    return scores


def _scores(sublayer: Sublayer, curvature: Curvature) -> Tensor:
    """Return the cost of removing each unit of a sublayer, a group of features at a time."""
    output_scales, output_correlations = _correlations(curvature.outputs)
    # [features, outputs], in coordinates where a change's squared length is its cost
    weight = (sublayer.output.weight.T * output_scales) @ torch.linalg.cholesky(output_correlations)
    scores = []
    for gram, group_weight in zip(curvature.inputs, weight.split_with_sizes(curvature.widths), strict=True):
        input_scales, input_correlations = _correlations(gram)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(input_correlations))
        scores.append(removal_costs(group_weight * input_scales[:, None], inverse, sublayer.unit_width))
    return torch.cat(scores)


def _correlations(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Split a Gram matrix into each dimension's scale and a correlation matrix, shrunk by `SHRINKAGE`."""
    scales = gram.diagonal().sqrt()
    divisor = scales.clamp_min(TINY**0.5)
    correlations = gram / divisor / divisor[:, None] * (1 - SHRINKAGE)
    correlations.fill_diagonal_(1)
    return scales, correlations


def removal_costs(weight: Tensor, inverse: Tensor, unit_width: int) -> Tensor:
    """Return each unit's cost of removal, as Optimal Brain Surgeon finds it.

    Remove the cheapest units, let the others take over their work, and repeat. `weight` is [features, outputs], and
    `inverse` is the inverse of the features' Gram matrix.
    """
    remaining = torch.arange(len(weight) // unit_width)
    units_per_round = max(1, len(remaining) // ROUNDS)
    features_per_round = units_per_round * unit_width
    removed_by_round = []
    costs_by_round = []
    while len(remaining):
        ranking = _costs_alone(weight, inverse, unit_width).cpu().argsort(stable=True)
        ranked_features = (ranking[:, None] * unit_width + torch.arange(unit_width)).flatten()
        ranked_features = upload(ranked_features, weight.device)
        removed_features = ranked_features[:features_per_round]
        kept = ranked_features[features_per_round:]

        # Update the kept features' weights to compensate, as far as they can, for the removed features.
        factor = torch.linalg.cholesky(inverse[removed_features][:, removed_features])
        lost = torch.linalg.solve_triangular(factor, weight[removed_features], upper=False)
        shared = torch.linalg.solve_triangular(factor, inverse[removed_features][:, kept], upper=False)
        weight = weight[kept].addmm_(shared.T, lost, alpha=-1)
        inverse = inverse.index_select(0, kept).index_select(1, kept).addmm_(shared.T, shared, alpha=-1)

        removed_units = remaining[ranking[:units_per_round]]
        removed_by_round.append(removed_units)
        unit_costs = lost.square().reshape(len(removed_units), -1).sum(1)
        costs_by_round.append(unit_costs.cpu())
        remaining = remaining[ranking[units_per_round:]]

    # A unit must score above all units removed before it. So take the running maximum, times a slowly rising factor.
    costs = torch.cat([_share_equally(round_costs) for round_costs in costs_by_round])
    costs = costs.cummax(0).values
    costs = costs * torch.linspace(1, 1.001, len(costs))
    removal_order = torch.cat(removed_by_round)
    return costs[removal_order.argsort()]  # back in the units' order


def _costs_alone(weight: Tensor, inverse: Tensor, unit_width: int) -> Tensor:
    """Return what it would cost to remove each unit and no other, [units]."""
    units_and_width = (len(weight) // unit_width, unit_width)
    unit_weights = weight.unflatten(0, units_and_width)  # [units, unit_width, outputs]
    blocks = inverse.unflatten(0, units_and_width).unflatten(2, units_and_width)
    own_blocks = blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1)  # [units, unit_width, unit_width]
    terms: Tensor = torch.linalg.inv(own_blocks) * (unit_weights @ unit_weights.mT)
    return terms.sum((1, 2))


def _share_equally(costs: Tensor) -> Tensor:
    """Give the units that were removed together their mean cost, except for those that cost nothing."""
    return torch.where(costs > 0, costs.mean(), 0)
