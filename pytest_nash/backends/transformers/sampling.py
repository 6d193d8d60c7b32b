"""Sampling that depends on a row's seed, and not on the other rows of its batch.

The largest of the logits plus Gumbel noise is a sample from their softmax. So any greedy search can sample, and two
similar models make similar choices from one seed. A step reads its noise from a fixed table, as drawing a number for
every token would take a fifth of a small model's time.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pytest_nash.core.digest import digest

NOISE_TABLE_SIZE = 2**21


def perturbed(scores: Tensor, temperature: float, seeds: Sequence[int], step: int) -> Tensor:
    """Return the scores, [rows, vocabulary], divided by the temperature and with noise added. Each row has a seed."""
    noise = _noise(scores.device)
    vocabulary_size = scores.shape[1]
    row_noise = []
    for seed in seeds:
        # The seed and the step choose where this row's stretch of the table starts.
        start = int(digest([seed, step]), 16) % (NOISE_TABLE_SIZE - vocabulary_size)
        row_noise.append(noise[start : start + vocabulary_size])
    return scores.float() / temperature + torch.stack(row_noise)


def processors(temperature: float, seeds: Sequence[int], start: int) -> list[Callable[[Tensor, Tensor], Tensor]]:
    """Return the logits processors that make transformers' `generate` sample, or none if there are no seeds.

    `start` is the position at which the outputs begin.
    """
    if not seeds:
        return []

    def add_noise(tokens: Tensor, scores: Tensor) -> Tensor:
        step = tokens.shape[1] - start
        return perturbed(scores, temperature, seeds, step)

    return [add_noise]


@cache
def _noise(device: torch.device) -> Tensor:
    """Return the table of Gumbel noise. numpy keeps the stream of `RandomState` the same in every release."""
    noise = np.random.RandomState(0).gumbel(size=NOISE_TABLE_SIZE).astype(np.float32)
    return torch.from_numpy(noise).to(device)
