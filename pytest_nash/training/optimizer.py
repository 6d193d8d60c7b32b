"""AdamW over groups of weights, in a few fused operations however many rates there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

EPSILON = 1e-8


@dataclass(frozen=True)
class Group:
    weights: Sequence[nn.Parameter]
    rate: float  # at its peak
    weight_decay: float = 0
    max_gradient_norm: float | None = None
    bound: float | None = None  # on each weight's size
    ascends: bool = False
    steady: bool = False  # at a constant rate, and with no momentum, which makes a pair of opponents swing
    scales: Sequence[float] | None = None  # each weight's factor on the rate, in a group that does not decay


class Optimizer:
    def __init__(self, groups: Sequence[Group], betas: tuple[float, float]) -> None:
        self.groups, self._betas = groups, betas
        self._state: dict[Tensor, tuple[Tensor, ...]] = {  # the steps taken, and two moments
            weight: (weight.new_zeros(()), torch.zeros_like(weight), torch.zeros_like(weight))
            for group in groups
            for weight in group.weights
        }

    @property
    def state(self) -> list[Tensor]:
        """What a checkpoint must hold."""
        return [tensor for tensors in self._state.values() for tensor in tensors]

    def drop_gradients(self) -> None:
        for weight in self._state:
            weight.grad = None

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """`pace` is the share of its peak that a rate is at."""
        for group in self.groups:
            self._step_group(group, 1 if group.steady else pace)
            if group.bound:
                for weight in group.weights:
                    weight.clamp_(-group.bound, group.bound)
        self.drop_gradients()

    def _step_group(self, group: Group, pace: float) -> None:
        scaled = zip(group.weights, group.scales or [1] * len(group.weights), strict=True)
        scales: dict[Tensor, float] = {weight: scale for weight, scale in scaled if weight.grad is not None}
        if not (weights := list(scales)):
            return
        if group.scales is None:
            self._adamw(group, weights, weights, group.rate * pace)
        elif weights[0].is_cpu:  # where a launch costs nothing, and a pass over memory does
            for weight, scale in scales.items():
                self._adamw(group, [weight], [weight], group.rate * scale * pace)
        else:  # the fused kernel takes one rate, so it writes each weight's change apart, to be scaled
            changes = list(torch._foreach_mul(weights, 0))
            self._adamw(group, weights, changes, group.rate * pace)
            torch._foreach_mul_(changes, list(scales.values()))
            torch._foreach_add_(weights, changes)

    def _adamw(self, group: Group, weights: list[Tensor], targets: list[Tensor], rate: float) -> None:
        """Move the targets by the weights' gradients."""
        steps, means, squares = map(list, zip(*(self._state[weight] for weight in weights), strict=True))
        gradients: list[Any] = [weight.grad for weight in weights]
        adamw(
            *(targets, gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            beta1=0.0 if group.steady else self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=group.weight_decay,
            eps=EPSILON,
            maximize=group.ascends,
        )
