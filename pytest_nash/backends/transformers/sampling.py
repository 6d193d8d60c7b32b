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

TABLE = 2**21


def perturbed(scores: Tensor, temperature: float, seeds: Sequence[int], step: int) -> Tensor:
    """[rows, vocabulary], with a seed for each row."""
    noise, size = _noise(scores.device), scores.shape[1]
    starts = (int(digest([seed, step]), 16) % (TABLE - size) for seed in seeds)
    return scores.float() / temperature + torch.stack([noise[start : start + size] for start in starts])


def processors(temperature: float, seeds: Sequence[int], start: int) -> list[Callable[[Tensor, Tensor], Tensor]]:
    """For transformers' `generate`, whose outputs begin at `start`. There is none without seeds."""
    return [lambda tokens, scores: perturbed(scores, temperature, seeds, tokens.shape[1] - start)] if seeds else []


@cache
def _noise(device: torch.device) -> Tensor:
    """numpy keeps this generator's stream the same in every release."""
    return torch.from_numpy(np.random.RandomState(0).gumbel(size=TABLE).astype(np.float32)).to(device)
