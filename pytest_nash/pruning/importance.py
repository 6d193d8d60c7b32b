"""What it costs to lose each head and neuron, once the rest of its sublayer has made up for it.

A change `d` of a sublayer's output projection adds about `trace(outputs @ d @ inputs @ d.T)` to the divergence from
the dense model. That is its curvature: a Kronecker-factored Fisher matrix.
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
Importance = dict[Side, list[Tensor]]  # for every unit of every sublayer, from the bottom up
SHRINKAGE = 0.1  # of correlations, which few tokens overstate
SPEECH_TEMPERATURE = 3  # a transcriber is so sure of most tokens that they would give no gradient
ROUNDS = 32  # of removal, at most


class Curvature:
    def __init__(self, sublayer: Sublayer) -> None:
        weight = sublayer.output.weight
        groups = math.ceil(weight.shape[1] / GROUP_WIDTH)
        self.widths = [len(units) * sublayer.unit_width for units in torch.arange(sublayer.units).chunk(groups)]
        self.inputs = [weight.new_zeros(width, width) for width in self.widths]
        self._outputs, self._total = weight.new_zeros(len(weight), len(weight)), weight.new_zeros(())

    def add(self, features: Tensor, gradients: Tensor) -> None:
        """A token counts by its gradient's size. By the square of that, a handful would be the whole estimate."""
        sizes = gradients.norm(dim=1, keepdim=True)
        for gram, group in zip(self.inputs, (features * sizes.sqrt()).split_with_sizes(self.widths, 1), strict=True):
            gram.addmm_(group.T, group)
        self._outputs.addmm_(gradients.T, gradients)
        self._total += sizes.sum()

    @property
    def outputs(self) -> Tensor:
        return self._outputs / self._total.clamp_min(TINY)


def curvatures(
    dense: Any, rows: Sequence[CalibrationRow], seed: int, sides: Sequence[Side]
) -> dict[Side, dict[Sublayer, Curvature]]:
    """The gradients are of the loss on tokens sampled from the dense model."""
    stacks = {side: stack(dense, side) for side in SIDES}
    found = {side: {sublayer: Curvature(sublayer) for sublayer in stacks[side].sublayers} for side in sides}
    in_order = [curvature for side in SIDES if side in sides for curvature in found[side].values()]
    sampler = torch.Generator().manual_seed(seed)
    seen: list[tuple[Tensor, Tensor]] = []

    def watch(module: Any, args: tuple[Tensor], output: Tensor) -> None:
        seen.append((args[0].detach(), output.requires_grad_()))

    @torch.enable_grad()
    def features_and_gradients(some: Sequence[tuple[CalibrationRow, Tensor]]) -> list[tuple[Tensor, Tensor]]:
        try:
            memory = stacks["encoder"].run([row.tokens for row, _ in some])
            hidden = stacks["decoder"].run([row.text.prefix for row, _ in some], memory)
            sampled = torch.cat([tokens for _, tokens in some])
            loss = -logits(dense, hidden.values).log_softmax(-1).gather(1, sampled).sum()
            gradients = torch.autograd.grad(loss, [output for _, output in seen])
            return [(features, gradient) for (features, _), gradient in zip(seen, gradients, strict=True)]
        finally:
            seen.clear()

    hooks = [sublayer.output.register_forward_hook(watch) for side in sides for sublayer in found[side]]
    halving = Halving(title := "measuring curvature")
    try:
        for chunk in track(chunks(rows, BACKWARD_ROWS), title):
            sampled = list(zip(chunk, _sampled_tokens(chunk, sampler), strict=True))
            for part in halving.parts(features_and_gradients, sampled):
                for curvature in in_order:
                    curvature.add(*part.pop(0))
    finally:
        for hook in hooks:
            hook.remove()
    return found


def _sampled_tokens(rows: Sequence[CalibrationRow], sampler: torch.Generator) -> Sequence[Tensor]:
    """Each row's [length, 1]. They are drawn on the CPU, whose generator is the same on every machine."""
    odds = torch.cat([row.text.top_probabilities for row in rows]).cpu()
    if speech.is_speech(rows[0].tokens):
        odds = odds ** (1 / SPEECH_TEMPERATURE)
    picks = odds.multinomial(1, generator=sampler)
    tokens = Packed.of([row.text.top_tokens for row in rows])
    return tokens.holding(tokens.values.gather(1, upload(picks, tokens.values.device))).rows()


@torch.no_grad()
@large_products()
def importance(dense: Any, rows: Sequence[CalibrationRow], seed: int, sides: Sequence[Side] = SIDES) -> Importance:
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
        features = upload((ranking[:, None] * unit_width + torch.arange(unit_width)).flatten(), weight.device)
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
