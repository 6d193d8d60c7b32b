"""Training a merged decoder on the dense one's hidden states too, which say far more a token than its probabilities."""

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
    at_rate,
    divergence,
    missed_share,
    peak_rate,
    stack_weights,
    step_count,
)
from pytest_nash.training.loop import BatchPart, BestWeights, Schedule, train
from pytest_nash.training.precision import mixed_precision

STATES_WEIGHT = 10  # on the share of the dense states' variance that is missed
RATE_SHARE = 0.5  # of the usual rate, as a merged decoder starts near the dense one. A small model's starts further


@dataclass(frozen=True)
class StatesExample:
    example: DistillExample  # of one text
    states: Tensor  # [length, kept layers, width]


@torch.no_grad()
def dense_states(dense: Any, prefixes: Sequence[Tensor], memories: Sequence[Tensor], layers: Sequence[int]) -> Packed:
    """After each of those layers, as the output projection would see them."""
    decoder = stack(dense, "decoder")
    with mixed_precision(dense.device):
        streams = decoder.streams(prefixes, Packed.of(memories))
    return streams[0].holding(decoder.final_norm(torch.stack([streams[layer].values for layer in layers], 1)))


def distil(
    dense: Any, model: Any, examples: Sequence[StatesExample], best: BestWeights, effort: Effort, seed: int
) -> None:
    dense_norm, decoder = stack(dense, "decoder").final_norm, stack(model, "decoder")

    def loss(part: BatchPart[StatesExample]) -> Tensor:
        rows, batch = part.rows, torch.cat([row.states for row in part.batch])
        texts, wanted = [row.example.texts[0] for row in rows], torch.cat([row.states for row in rows])
        with mixed_precision(model.device):
            streams = decoder.streams([text.prefix for text in texts], Packed.of([row.example.memory for row in rows]))
        missed = [
            missed_share(dense_norm(stream.values), wanted[:, layer], batch[:, layer])
            for layer, stream in enumerate(streams)
        ]
        hidden = decoder.final_norm(streams[-1].values)
        outputs = divergence(model, hidden, texts, [row.example.texts[0] for row in part.batch])
        return outputs + STATES_WEIGHT * torch.stack(missed).mean()

    steps = step_count(effort, len(examples))
    groups = at_rate(stack_weights(model, "decoder"), RATE_SHARE * peak_rate(steps, effort.scale))
    schedule = Schedule("distilling", steps, effort.batch, CHECKS, WARM_UP, BETAS, seed)
    train(groups, loss, examples, best, schedule)
