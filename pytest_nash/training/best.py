"""The weights that did best on held-out rows, as training can do harm."""

from collections.abc import Callable, Sequence

import torch
from torch import nn


class Best:
    def __init__(self, weights: Sequence[nn.Parameter], measure: Callable[[], float]) -> None:
        """`measure` gives the present weights' loss. Of two states that tie, the later is kept."""
        self._weights, self._measure = weights, torch.no_grad()(measure)
        self.weights = [weight.detach().clone() for weight in weights]
        self.loss = torch.tensor(self._measure(), device=weights[0].device)

    @torch.no_grad()
    def keep_if_better(self) -> None:
        if (measured := self._measure()) <= self.loss:
            self.loss.fill_(measured)
            for kept, weight in zip(self.weights, self._weights, strict=True):
                kept.copy_(weight)

    @torch.no_grad()
    def restore(self) -> None:
        for weight, kept in zip(self._weights, self.weights, strict=True):
            weight.copy_(kept)
