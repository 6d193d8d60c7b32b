"""A cheaper output projection: an 8-bit pass over the whole vocabulary picks a few tokens, which are scored exactly.

No token is left out beforehand, so names and rare words can still win.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.models.operations import head, sharing_weights

TOKENS = 32  # the length of the shortlist
INPUT_LEVELS = 63  # int8 levels on either side of zero: more could overflow a CPU's 16-bit sums
WEIGHT_LEVELS = 127
TINY = 1e-12


class Shortlist(nn.Module):
    """A stand-in for a float32 linear layer with no bias, on a CPU. Tokens off the shortlist keep their rough scores.

    `added_later` is a bias that the caller adds to the scores. Here it only helps to choose the shortlist.
    """

    def __init__(self, linear: nn.Linear, added_later: Tensor | None = None) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = None
        self._added_later = added_later
        weight = linear.weight.detach()
        # The columns are brought to one size before rounding, and `forward` scales its input to match.
        self._column_sizes = weight.square().mean(0).sqrt().clamp_min(TINY)
        balanced_weight = weight / self._column_sizes
        self._row_scales = balanced_weight.abs().amax(1).clamp_min(TINY) / WEIGHT_LEVELS
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        int8_weight = balanced_weight.div_(self._row_scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(int8_weight, [8, weight.shape[1]])

    def forward(self, hidden: Tensor) -> Tensor:
        x = hidden.flatten(0, -2)  # [rows, width]
        scores = self._rough_scores(x * self._column_sizes)  # [rows, vocabulary]
        final_scores = scores if self._added_later is None else scores + self._added_later
        count = min(TOKENS, len(self.weight))
        tokens = final_scores.topk(count, sorted=False).indices  # [rows, count]
        token_weights = nn.functional.embedding(tokens, self.weight)  # [rows, count, width]
        exact_scores = token_weights.mul_(x[:, None]).sum(-1)
        scores.scatter_(1, tokens, exact_scores)
        return scores.view(*hidden.shape[:-1], -1)

    def _rough_scores(self, x: Tensor) -> Tensor:
        """Return every token's score, from a product in 8 bits."""
        step = x.abs().amax(1, keepdim=True).clamp_min(TINY) / INPUT_LEVELS
        rounded = ((x / step).round_() + INPUT_LEVELS).to(torch.uint8)
        scores: Tensor = torch.ops.onednn.qlinear_pointwise(
            rounded,
            1.0,  # the input's scale: each row's step is applied below
            INPUT_LEVELS,  # the input's zero point
            self._packed,
            self._row_scales,
            self._zero_points,
            None,  # no bias
            1.0,  # the output's scale
            0,  # the output's zero point
            torch.float32,
            "none",  # no activation follows, so the last two arguments are empty
            [],
            "",
        )
        return scores.mul_(step)


def with_shortlist(model: Any) -> Any:
    """Return a second model that shares the first one's weights, and has a shortlist as its output projection."""
    twin = copy.deepcopy(model, sharing_weights(model))
    projection = head(model)
    twin.set_output_embeddings(Shortlist(projection.linear, projection.bias))
    return twin
