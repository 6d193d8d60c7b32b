"""What a pruned decoder learns from, and its loss."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pytest_nash.models.attention import Packed
from pytest_nash.models.families import head, stack
from pytest_nash.training.precision import mixed_precision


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
    """KL divergence from the dense model's likeliest tokens, per token.

    A softmax over just the tokens that are likely somewhere in the batch trains as well, at a fraction of the cost.
    """
    texts = [text for some in zip(*(lesson.texts for lesson in lessons), strict=True) for text in some]
    tokens, wanted = torch.cat([text.top_tokens for text in texts]), torch.cat([t.top_probabilities for t in texts])
    among, tokens = (None, tokens) if whole_vocabulary else tokens.unique(return_inverse=True)
    with mixed_precision(model.device):
        memory = Packed.of([lesson.memory for lesson in lessons])
        scores = head(model)(stack(model, "decoder").run([text.prefix for text in texts], memory).values, among)
    predicted = scores.float().log_softmax(-1).gather(1, tokens)
    return (torch.xlogy(wanted, wanted) - wanted * predicted).sum() / len(tokens)


def mean_loss(model: Any, batches: Iterable[Sequence[Lesson]]) -> float:
    """Per token, over all the batches."""
    found = [(float(loss(model, batch)), sum(lesson.length for lesson in batch)) for batch in batches]
    return sum(value * tokens for value, tokens in found) / sum(tokens for _, tokens in found)
