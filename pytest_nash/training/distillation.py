"""Training a pruned decoder on the dense model's probabilities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Side
from pytest_nash.hardware.halving import Halving
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import head, stack
from pytest_nash.training.loop import CHECKING, BatchPart, BestWeights, Schedule, train
from pytest_nash.training.optimizer import Group
from pytest_nash.training.precision import mixed_precision

T = TypeVar("T")
TINY = 1e-20
PEAK_RATE = 0.002  # times each tensor's RMS, as T5's tensors differ a thousandfold in scale
LONG_RUN = 384  # steps; a shorter run takes larger ones, or it would end far from the dense model
MAX_BOOST = 3
WARM_UP = 0.1
BETAS = (0.9, 0.98)
CHECKS = 4


@dataclass(frozen=True)
class SoftTargets:
    """An output, with what the dense model predicts at each of its positions."""

    prefix: Tensor  # [length]: the start token, then the output without its last token
    top_tokens: Tensor  # [length, k]
    top_probabilities: Tensor  # [length, k], summing to 1


@dataclass(frozen=True)
class DistillExample:
    memory: Tensor  # [input length, width], from the pruned encoder
    texts: tuple[SoftTargets, ...]  # as many in every example

    @property
    def length(self) -> int:
        return sum(len(text.prefix) for text in self.texts)


def loss(model: Any, examples: Sequence[DistillExample], batch: Sequence[SoftTargets] | None = None) -> Tensor:
    """As `divergence`."""
    texts = [text for some in zip(*(example.texts for example in examples), strict=True) for text in some]
    with mixed_precision(model.device):
        memory = Packed.of([example.memory for example in examples])
        hidden = stack(model, "decoder").run([text.prefix for text in texts], memory).values
    return divergence(model, hidden, texts, batch)


def divergence(model: Any, hidden: Tensor, texts: Sequence[SoftTargets], batch: Sequence[SoftTargets] | None) -> Tensor:
    """KL divergence from the dense model's likeliest tokens, per token, given the decoder's output along the texts.

    In training, `batch` has all of the step's texts, and this is the share of their loss that falls on these. A softmax
    over just the tokens that are likely somewhere in it trains as well, at a fraction of the cost.
    """
    tokens, wanted = torch.cat([text.top_tokens for text in texts]), torch.cat([t.top_probabilities for t in texts])
    among = torch.cat([text.top_tokens for text in batch]).unique() if batch else None
    with mixed_precision(model.device):
        scores = head(model)(hidden, among)
    predicted = scores.float().log_softmax(-1).gather(1, tokens if among is None else torch.searchsorted(among, tokens))
    return (torch.xlogy(wanted, wanted) - wanted * predicted).sum() / sum(len(text.prefix) for text in batch or texts)


def missed_share(found: Tensor, wanted: Tensor, batch: Tensor) -> Tensor:
    """Of the variance of a batch's states, [tokens, width], of which `wanted` are some."""
    variance = (batch - batch.mean(0)).square().mean().clamp_min(TINY)
    return (found - wanted).square().mean() / variance * (len(wanted) / len(batch))


def mean_loss(
    model: Any, rows: Sequence[T], size: int, encoded: Callable[[Sequence[T]], Sequence[DistillExample]]
) -> float:
    """Per token, over the whole vocabulary."""

    def of_batch(some: Sequence[T]) -> tuple[float, int]:
        return float(loss(model, examples := encoded(some))), sum(example.length for example in examples)

    found = list(Halving(CHECKING, size).parts(of_batch, rows))
    return sum(value * tokens for value, tokens in found) / sum(tokens for _, tokens in found)


def best_decoder(model: Any, held_out: Sequence[DistillExample], size: int) -> BestWeights:
    return BestWeights(stack_weights(model, "decoder"), lambda: mean_loss(model, held_out, size, list))


def stack_weights(model: Any, side: Side) -> list[nn.Parameter]:
    """What recovery may change. Embeddings, position tables and the output projection stay."""
    view = stack(model, side)
    modules = [module for sub in view.sublayers for module in (*sub.inputs, sub.output, sub.norm)]
    return [weight for module in (*modules, view.final_norm) for weight in module.parameters() if weight.numel()]


def step_count(effort: Effort, rows: int) -> int:
    return min(effort.steps, math.ceil(effort.epochs * rows / effort.batch))


def peak_rate(steps: int, least_boost: float = 1) -> float:
    return PEAK_RATE * min(MAX_BOOST, max(least_boost, math.cbrt(LONG_RUN / max(1, steps))))


def at_rate(weights: Sequence[nn.Parameter], rate: float) -> list[Group]:
    sizes = torch.stack([weight.detach().square().mean().sqrt() for weight in weights])
    return [Group(weights, rate, scales=sizes.tolist())]


def distil(model: Any, examples: Sequence[DistillExample], best: BestWeights, effort: Effort, seed: int) -> None:
    """Train the decoder, in one process."""

    def of_part(part: BatchPart[DistillExample]) -> Tensor:
        return loss(model, part.rows, [text for example in part.batch for text in example.texts])

    steps = step_count(effort, len(examples))
    groups = at_rate(stack_weights(model, "decoder"), peak_rate(steps))
    schedule = Schedule("distilling", steps, effort.batch, CHECKS, WARM_UP, BETAS, seed)
    train(groups, of_part, examples, best, schedule)
