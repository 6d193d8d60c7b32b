"""Training a pruned decoder on the dense model's probabilities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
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
PEAK_RATE = 0.002  # multiplied by each tensor's RMS, as T5's tensors differ a thousandfold in scale
LONG_RUN = 384  # steps; a shorter run gets a higher rate, or it would end far from the dense model
MAX_BOOST = 3  # the largest factor by which PEAK_RATE is raised
WARM_UP = 0.1  # as a share of the steps
BETAS = (0.9, 0.98)
CHECKS = 4  # how often a run measures its loss on the held-out rows


@dataclass(frozen=True)
class SoftTargets:
    """An output, with what the dense model predicts at each of its positions."""

    prefix: Tensor  # [length]: the start token, then the output without its last token
    top_tokens: Tensor  # [length, k]
    top_probabilities: Tensor  # [length, k], summing to 1

    def at_temperature(self, temperature: float) -> "SoftTargets":
        """Return the targets at a temperature. Below 1, the likeliest tokens gain."""
        weights = self.top_probabilities ** (1 / temperature)
        return replace(self, top_probabilities=weights / weights.sum(-1, keepdim=True))


@dataclass(frozen=True)
class DistillExample:
    """An encoded input, and the outputs that the decoder is trained on for that input."""

    memory: Tensor  # [input length, width], from the pruned encoder
    texts: tuple[SoftTargets, ...]  # every example has the same number

    @property
    def length(self) -> int:
        """The number of output tokens in all of the texts."""
        return sum(len(text.prefix) for text in self.texts)


def loss(
    model: Any, examples: Sequence[DistillExample], batch: Sequence[SoftTargets] | None = None, temperature: float = 1
) -> Tensor:
    """Run the decoder along the examples' texts, and return its `divergence` from the dense model."""
    # Every example's first text, then every second text, as attention cycles through the memories in that order.
    texts_by_number = zip(*(example.texts for example in examples), strict=True)
    texts = list(chain.from_iterable(texts_by_number))
    with mixed_precision(model.device):
        memory = Packed.of([example.memory for example in examples])
        prefixes = [text.prefix for text in texts]
        hidden = stack(model, "decoder").run(prefixes, memory).values
    return divergence(model, hidden, texts, batch, temperature)


def divergence(
    model: Any,
    hidden: Tensor,
    texts: Sequence[SoftTargets],
    batch: Sequence[SoftTargets] | None,
    temperature: float = 1,
) -> Tensor:
    """Return the KL divergence per token from the dense model's likeliest tokens.

    `hidden` is the decoder's output along the texts. In training, `batch` has all of the step's texts, and the result
    is the share of the batch's loss that falls on `texts`. The softmax then covers just the tokens that are likely
    somewhere in the batch, which trains as well at a fraction of the cost.
    `temperature` is that of the targets. The model's scores get it too, so that the model stays calibrated.
    """
    top_tokens = torch.cat([text.top_tokens for text in texts])
    dense_probabilities = torch.cat([text.top_probabilities for text in texts])
    scored_tokens = None  # the whole vocabulary
    if batch:
        scored_tokens = torch.cat([text.top_tokens for text in batch]).unique()
    with mixed_precision(model.device):
        scores = head(model)(hidden, scored_tokens)
    columns = top_tokens if scored_tokens is None else torch.searchsorted(scored_tokens, top_tokens)
    log_probabilities = (scores.float() / temperature).log_softmax(-1).gather(1, columns)
    total = (torch.xlogy(dense_probabilities, dense_probabilities) - dense_probabilities * log_probabilities).sum()
    token_count = sum(len(text.prefix) for text in batch or texts)
    return total / token_count


def unexplained_variance(found: Tensor, wanted: Tensor, batch: Tensor) -> Tensor:
    """Return the squared error of the states `found` from the states `wanted`, as a share of the batch's variance.

    All three are [tokens, width]. `wanted` is a part of `batch`, and the parts' results sum to the whole batch's.
    """
    variance = (batch - batch.mean(0)).square().mean().clamp_min(TINY)
    error = (found - wanted).square().mean()
    share_of_batch = len(wanted) / len(batch)
    return error / variance * share_of_batch


def mean_loss(
    model: Any,
    rows: Sequence[T],
    size: int,
    encoded: Callable[[Sequence[T]], Sequence[DistillExample]],
    temperature: float = 1,
) -> float:
    """Return the loss per token over the whole vocabulary. `encoded` turns up to `size` rows into examples."""

    def loss_and_tokens(part: Sequence[T]) -> tuple[float, int]:
        examples = encoded(part)
        part_loss = float(loss(model, examples, temperature=temperature))
        return part_loss, sum(example.length for example in examples)

    parts = list(Halving(CHECKING, size).parts(loss_and_tokens, rows))
    total = sum(part_loss * tokens for part_loss, tokens in parts)
    token_count = sum(tokens for _, tokens in parts)
    return total / token_count


def best_decoder(model: Any, held_out: Sequence[DistillExample], size: int) -> BestWeights:
    """Start tracking the decoder weights that do best on the held-out examples, in batches of `size`."""

    def held_out_loss() -> float:
        return mean_loss(model, held_out, size, encoded=list)  # the examples are encoded already

    return BestWeights(stack_weights(model, "decoder"), held_out_loss)


def stack_weights(model: Any, side: Side) -> list[nn.Parameter]:
    """Return the weights that recovery may change: not the embeddings, position tables or output projection."""
    view = stack(model, side)
    modules: list[nn.Module] = []
    for sublayer in view.sublayers:
        modules += [*sublayer.inputs, sublayer.output, sublayer.norm]
    modules.append(view.final_norm)
    return [weight for module in modules for weight in module.parameters() if weight.numel()]


def step_count(effort: Effort, rows: int) -> int:
    """Return how many steps to train for: `effort.steps`, or fewer if `effort.epochs` over the rows end first."""
    return min(effort.steps, math.ceil(effort.epochs * rows / effort.batch))


def peak_rate(steps: int, min_boost: float = 1) -> float:
    """Return the peak learning rate for a run of `steps` steps. A short run gets a higher rate."""
    boost = math.cbrt(LONG_RUN / max(1, steps))
    return PEAK_RATE * min(MAX_BOOST, max(min_boost, boost))


def groups_at_rate(weights: Sequence[nn.Parameter], rate: float) -> list[Group]:
    """Return the optimizer groups that train each weight at `rate` times its RMS."""
    rms = torch.stack([weight.detach().square().mean().sqrt() for weight in weights])
    return [Group(weights, rate, scales=rms.tolist())]


def distil(model: Any, examples: Sequence[DistillExample], best: BestWeights, effort: Effort, seed: int) -> None:
    """Train the decoder on the dense model's probabilities in one process, and leave it in the best state seen."""

    def part_loss(part: BatchPart[DistillExample]) -> Tensor:
        batch_texts = [text for example in part.batch for text in example.texts]
        return loss(model, part.rows, batch_texts)

    steps = step_count(effort, len(examples))
    groups = groups_at_rate(stack_weights(model, "decoder"), peak_rate(steps))
    schedule = Schedule("distilling", steps, effort.batch, CHECKS, WARM_UP, BETAS, seed)
    train(groups, part_loss, examples, best, schedule)
