"""How fast the divergence from the dense model grows as a sublayer's output projection changes.

A change `d` of that matrix costs about `trace(outputs @ d @ inputs @ d.T)`: a Kronecker-factored Fisher matrix.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_nash.core.progress import track
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.models.families import logits, stack
from pytest_nash.models.layers import Sublayer
from pytest_nash.pruning.calibration import Row, chunks

BACKWARD_ROWS = 4  # bounds the activations held for the backward pass
GROUP_WIDTH = 2048  # features are compared within a group only, as memory grows with the square of its width
TINY = 1e-20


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
    dense: Any, rows: Sequence[Row], seed: int, sides: Sequence[Side]
) -> dict[Side, dict[Sublayer, Curvature]]:
    """The gradients are of the loss on tokens sampled from the dense model."""
    stacks = {side: stack(dense, side) for side in SIDES}
    found = {side: {sublayer: Curvature(sublayer) for sublayer in stacks[side].sublayers} for side in sides}
    in_order = [curvature for side in SIDES if side in sides for curvature in found[side].values()]
    sampler = torch.Generator().manual_seed(seed)
    seen: list[tuple[Tensor, Tensor]] = []

    def watch(module: Any, args: tuple[Tensor], output: Tensor) -> None:
        seen.append((args[0].detach(), output.requires_grad_()))

    hooks = [sublayer.output.register_forward_hook(watch) for side in sides for sublayer in found[side]]
    try:
        for chunk in track(chunks(rows, BACKWARD_ROWS), "measuring curvature"):
            # Sampled on the CPU, whose generator is the same on every machine.
            picks = torch.cat([row.text.top_probabilities for row in chunk]).cpu().multinomial(1, generator=sampler)
            sampled = torch.cat([row.text.top_tokens for row in chunk]).gather(1, picks.to(dense.device))
            with torch.enable_grad():
                memory = stacks["encoder"].run([row.tokens for row in chunk])
                hidden = stacks["decoder"].run([row.text.prefix for row in chunk], memory)
                loss = -logits(dense, hidden.values).log_softmax(-1).gather(1, sampled).sum()
            gradients = torch.autograd.grad(loss, [output for _, output in seen])
            for curvature, (features, _), gradient in zip(in_order, seen, gradients, strict=True):
                curvature.add(features, gradient)
            seen.clear()
    finally:
        for hook in hooks:
            hook.remove()
    return found
