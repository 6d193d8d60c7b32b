"""A cheaper output projection: an 8-bit pass over the whole vocabulary picks a few tokens, which are scored exactly.

No token is left out beforehand, so names and rare words can win as before.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.models.operations import head, sharing_weights

TOKENS = 32
LEVELS = 63  # on either side of zero, for the input: more could overflow a CPU's 16-bit sums
WEIGHT_LEVELS = 127
TINY = 1e-12


class Shortlist(nn.Module):
    """Stands in for a float32 linear layer on a CPU. The other tokens keep their rough scores."""

    def __init__(self, linear: nn.Linear, added_later: Tensor | None = None) -> None:
        super().__init__()
        self.weight, self.bias, self._added_later = linear.weight, None, added_later
        weight = linear.weight.detach()
        self._columns = weight.square().mean(0).sqrt().clamp_min(TINY)
        balanced = weight / self._columns
        self._scales = balanced.abs().amax(1).clamp_min(TINY) / WEIGHT_LEVELS
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        rounded = balanced.div_(self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(rounded, [8, weight.shape[1]])

    def forward(self, hidden: Tensor) -> Tensor:
        x = hidden.flatten(0, -2)
        scores = self._rough(x * self._columns)
        ranked = scores if self._added_later is None else scores + self._added_later
        tokens = ranked.topk(min(TOKENS, len(self.weight)), sorted=False).indices
        exact = nn.functional.embedding(tokens, self.weight).mul_(x[:, None]).sum(-1)
        return scores.scatter_(1, tokens, exact).view(*hidden.shape[:-1], -1)

    def _rough(self, x: Tensor) -> Tensor:
        step = x.abs().amax(1, keepdim=True).clamp_min(TINY) / LEVELS
        rounded = ((x / step).round_() + LEVELS).to(torch.uint8)
        scores: Tensor = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, LEVELS, self._packed, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return scores.mul_(step)


def with_shortlist(model: Any) -> Any:
    """A second model over the same weights."""
    twin, full = copy.deepcopy(model, sharing_weights(model)), head(model)
    twin.set_output_embeddings(Shortlist(full.linear, full.bias))
    return twin
