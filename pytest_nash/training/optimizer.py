"""AdamW over groups of weights, in a few fused operations however many rates there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

EPSILON = 1e-8


@dataclass(frozen=True)
class Group:
    """Weights that the optimizer treats alike, and their settings."""

    weights: Sequence[nn.Parameter]
    rate: float  # the learning rate at its peak
    weight_decay: float = 0
    max_gradient_norm: float | None = None
    bound: float | None = None  # the limit on each weight's magnitude
    ascends: bool = False  # maximises the loss
    steady: bool = False  # a constant rate and no momentum, as momentum would make two opposed groups oscillate
    scales: Sequence[float] | None = None  # each weight's factor on the rate; only for a group without weight decay


class _WeightState(NamedTuple):
    """What AdamW remembers about one weight."""

    steps: Tensor
    gradient_mean: Tensor
    square_mean: Tensor


class Optimizer:
    """AdamW over groups of weights, each of which may have a rate of its own."""

    def __init__(self, groups: Sequence[Group], betas: tuple[float, float]) -> None:
        self.groups = groups
        self._betas = betas
        self._state: dict[Tensor, _WeightState] = {
            weight: _WeightState(weight.new_zeros(()), torch.zeros_like(weight), torch.zeros_like(weight))
            for group in groups
            for weight in group.weights
        }

    @property
    def state(self) -> list[Tensor]:
        """The optimizer's tensors, which a checkpoint must hold."""
        return [tensor for tensors in self._state.values() for tensor in tensors]

    def drop_gradients(self) -> None:
        for weight in self._state:
            weight.grad = None

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """Update the weights and drop their gradients. `pace` is the share of each peak rate to use."""
        for group in self.groups:
            self._step_group(group, 1 if group.steady else pace)
            if group.bound:
                for weight in group.weights:
                    weight.clamp_(-group.bound, group.bound)
        self.drop_gradients()

    def _step_group(self, group: Group, pace: float) -> None:
        """Update those of a group's weights that have a gradient."""
        all_scales = group.scales or [1] * len(group.weights)
        scales: dict[Tensor, float] = {
            weight: scale for weight, scale in zip(group.weights, all_scales, strict=True) if weight.grad is not None
        }
        weights = list(scales)
        if not weights:
            return
        if group.scales is None:
            self._adamw(group, weights, weights, group.rate * pace)
        elif weights[0].is_cpu:
            # On a CPU, a call for each weight is cheaper than the extra passes over memory of the branch below.
            for weight, scale in scales.items():
                self._adamw(group, [weight], [weight], group.rate * scale * pace)
        else:
            # The fused kernel takes one rate. So it writes each weight's change into zeros, which are then scaled.
            changes = list(torch._foreach_mul(weights, 0))
            self._adamw(group, weights, changes, group.rate * pace)
            torch._foreach_mul_(changes, list(scales.values()))
            torch._foreach_add_(weights, changes)

    def _adamw(self, group: Group, weights: list[Tensor], targets: list[Tensor], rate: float) -> None:
        """Take an AdamW step with the weights' gradients and state, and apply it to `targets`."""
        states = [self._state[weight] for weight in weights]
        gradients: list[Any] = [weight.grad for weight in weights]
        adamw(
            params=targets,
            grads=gradients,
            exp_avgs=[state.gradient_mean for state in states],
            exp_avg_sqs=[state.square_mean for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state.steps for state in states],
            fused=True,
            amsgrad=False,
            beta1=0.0 if group.steady else self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=group.weight_decay,
            eps=EPSILON,
            maximize=group.ascends,
        )
