"""What a pruned decoder learns from, and its loss."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pytest_nash.models.attention import Packed
from pytest_nash.models.families import head, stack
from pytest_nash.training.precision import mixed_precision

TINY = 1e-20


@dataclass(frozen=True)
class Text:
    """An output, with what the dense model predicts at each of its positions."""

    prefix: Tensor  # [length]: the start token, then the output without its last token
    top_tokens: Tensor  # [length, k]
    top_probabilities: Tensor  # [length, k], summing to 1


@dataclass(frozen=True)
class Lesson:
    memory: Tensor  # [input length, width], from the pruned encoder
    texts: tuple[Text, ...]  # as many in every lesson

    @property
    def length(self) -> int:
        return sum(len(text.prefix) for text in self.texts)


def loss(model: Any, lessons: Sequence[Lesson], whole_vocabulary: bool = True) -> Tensor:
    texts = [text for some in zip(*(lesson.texts for lesson in lessons), strict=True) for text in some]
    with mixed_precision(model.device):
        memory = Packed.of([lesson.memory for lesson in lessons])
        hidden = stack(model, "decoder").run([text.prefix for text in texts], memory).values
    return divergence(model, hidden, texts, whole_vocabulary)


def divergence(model: Any, hidden: Tensor, texts: Sequence[Text], whole_vocabulary: bool) -> Tensor:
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


def mean_loss(model: Any, batches: Iterable[Sequence[Lesson]]) -> float:
    """Per token, over all the batches."""
    found = [(float(loss(model, batch)), sum(lesson.length for lesson in batch)) for batch in batches]
    return sum(value * tokens for value, tokens in found) / sum(tokens for _, tokens in found)
