"""Training a pruned decoder on the dense model's probabilities."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Side
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import head, stack
from pytest_nash.training.loop import BestWeights, Group, Schedule, train
from pytest_nash.training.precision import mixed_precision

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


def loss(model: Any, examples: Sequence[DistillExample], whole_vocabulary: bool = True) -> Tensor:
    texts = [text for some in zip(*(example.texts for example in examples), strict=True) for text in some]
    with mixed_precision(model.device):
        memory = Packed.of([example.memory for example in examples])
        hidden = stack(model, "decoder").run([text.prefix for text in texts], memory).values
    return divergence(model, hidden, texts, whole_vocabulary)


def divergence(model: Any, hidden: Tensor, texts: Sequence[SoftTargets], whole_vocabulary: bool) -> Tensor:
    """KL divergence from the dense model's likeliest tokens, per token, given the decoder's output along the texts.

    A softmax over just the tokens that are likely somewhere in the batch trains as well, at a fraction of the cost.
    """
    tokens, wanted = torch.cat([text.top_tokens for text in texts]), torch.cat([t.top_probabilities for t in texts])
    among, tokens = (None, tokens) if whole_vocabulary else tokens.unique(return_inverse=True)
    with mixed_precision(model.device):
        scores = head(model)(hidden, among)
    predicted = scores.float().log_softmax(-1).gather(1, tokens)
    return (torch.xlogy(wanted, wanted) - wanted * predicted).sum() / len(tokens)


def missed_share(found: Tensor, wanted: Tensor) -> Tensor:
    """Of the variance of `wanted`, [tokens, width]."""
    return (found - wanted).square().mean() / (wanted - wanted.mean(0)).square().mean().clamp_min(TINY)


def mean_loss(model: Any, batches: Iterable[Sequence[DistillExample]]) -> float:
    """Per token, over all the batches."""
    found = [(float(loss(model, batch)), sum(example.length for example in batch)) for batch in batches]
    return sum(value * tokens for value, tokens in found) / sum(tokens for _, tokens in found)


def best_decoder(model: Any, held_out: Sequence[DistillExample], size: int) -> BestWeights:
    batches = [held_out[start : start + size] for start in range(0, len(held_out), size)]
    return BestWeights(stack_weights(model, "decoder"), lambda: mean_loss(model, batches))


def stack_weights(model: Any, side: Side) -> list[nn.Parameter]:
    """What recovery may change. Embeddings, position tables and the output projection stay."""
    view = stack(model, side)
    modules = [module for sub in view.sublayers for module in (*sub.inputs, sub.output, sub.norm)]
    return [weight for module in (*modules, view.final_norm) for weight in module.parameters() if weight.numel()]


def step_count(effort: Effort, rows: int) -> int:
    return min(effort.steps, math.ceil(effort.epochs * rows / effort.batch))


def peak_rate(steps: int) -> float:
    return PEAK_RATE * min(MAX_BOOST, max(1.0, math.cbrt(LONG_RUN / max(1, steps))))


def at_rate(weights: Sequence[nn.Parameter], rate: float) -> list[Group]:
    return [Group([weight], rate * float(weight.detach().square().mean().sqrt())) for weight in weights]


def distil(model: Any, examples: Sequence[DistillExample], best: BestWeights, effort: Effort, seed: int) -> None:
    """Train the decoder, in one process and whole batches."""
    steps = step_count(effort, len(examples))
    groups = at_rate(stack_weights(model, "decoder"), peak_rate(steps))
    schedule = Schedule("distilling", steps, effort.batch, CHECKS, WARM_UP, BETAS, seed)
    train(groups, lambda part: loss(model, part.rows, whole_vocabulary=False), examples, best, schedule)
