"""Training a pruned decoder on the dense decoder's hidden states, as well as on its probabilities.

A token's hidden states carry far more information than its probabilities do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pytest_nash.core.effort import Effort
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import stack
from pytest_nash.training.distillation import (
    BETAS,
    CHECKS,
    WARM_UP,
    DistillExample,
    divergence,
    groups_at_rate,
    peak_rate,
    stack_weights,
    unexplained_variance,
)
from pytest_nash.training.loop import BatchPart, BestWeights, Schedule, train
from pytest_nash.training.precision import mixed_precision

STATES_WEIGHT = 10  # the weight of the hidden states' error in the loss
# The share of the usual rate to use, as a merged decoder starts near the dense one.
# A small model's decoder starts further away, so `effort.scale` raises its rate.
RATE_SHARE = 0.5


@dataclass(frozen=True)
class StatesExample:
    """An example with one text, and the dense decoder's hidden states along that text."""

    example: DistillExample
    states: Tensor  # [length, kept layers, width]


@torch.no_grad()
def dense_states(dense: Any, prefixes: Sequence[Tensor], memories: Sequence[Tensor], layers: Sequence[int]) -> Packed:
    """Return the dense decoder's states after the given layers, [tokens, layers, width].

    The final norm is applied to them, so they are as the output projection would see them.
    """
    decoder = stack(dense, "decoder")
    with mixed_precision(dense.device):
        streams = decoder.streams(prefixes, Packed.of(memories))
    states = torch.stack([streams[layer].values for layer in layers], 1)
    return streams[0].holding(decoder.final_norm(states))


def distil(
    dense: Any, model: Any, examples: Sequence[StatesExample], best: BestWeights, steps: int, effort: Effort, seed: int
) -> None:
    """Train the decoder toward the dense decoder's probabilities, and each layer toward its dense hidden state."""
    dense_norm = stack(dense, "decoder").final_norm
    decoder = stack(model, "decoder")

    def part_loss(part: BatchPart[StatesExample]) -> Tensor:
        rows = part.rows
        batch_states = torch.cat([row.states for row in part.batch])
        wanted_states = torch.cat([row.states for row in rows])
        batch_texts = [row.example.texts[0] for row in part.batch]
        texts = [row.example.texts[0] for row in rows]
        prefixes = [text.prefix for text in texts]
        memories = [row.example.memory for row in rows]
        with mixed_precision(model.device):
            streams = decoder.streams(prefixes, Packed.of(memories))
        layer_losses = [
            unexplained_variance(dense_norm(stream.values), wanted_states[:, layer], batch_states[:, layer])
            for layer, stream in enumerate(streams)
        ]
        hidden = decoder.final_norm(streams[-1].values)
        output_loss = divergence(model, hidden, texts, batch_texts)
        return output_loss + STATES_WEIGHT * torch.stack(layer_losses).mean()

    rate = RATE_SHARE * peak_rate(steps, min_boost=effort.scale)
    groups = groups_at_rate(stack_weights(model, "decoder"), rate)
    schedule = Schedule("distilling", steps, effort.batch, CHECKS, WARM_UP, BETAS, seed)
    train(groups, part_loss, examples, best, schedule)
