"""Turning samples into distinct reasons: splitting them into sentences, and merging those that mean the same."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.model import Output
from pytest_nash.metrics.text import sentences, words

Embed = Callable[[Sequence[str]], NDArray[np.float32]]  # returns [texts, width], as unit vectors
Samples = tuple[tuple[str, ...], ...]  # each sample's reasons
LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d+[.)]|(?:step|reason) \d+:)\s+", re.IGNORECASE | re.MULTILINE)
STATED_ANSWER = re.compile(r"\banswer\b\W*(?:is\b|:)", re.IGNORECASE)
MIN_WORDS = 3


@dataclass(frozen=True)
class Reasons:
    """The distinct reasons for one question, and which samples gave each."""

    texts: list[str]
    given: NDArray[np.bool_]  # [samples, reasons]: whether that sample has that reason


def split(output: Output) -> tuple[str, ...]:
    """Return the sentences of an output that are reasons. A last sentence that was cut off is left out."""
    text = LIST_MARK.sub("", output.text)
    found = [sentence.strip() for sentence in sentences(text)]
    if output.cut_off:
        found = found[:-1]
    return tuple(sentence for sentence in found if _is_reason(sentence))


def _is_reason(sentence: str) -> bool:
    """Tell whether a sentence is long enough, and is neither a heading nor the statement of the answer."""
    if len(words(sentence)) < MIN_WORDS:
        return False
    is_heading = sentence.endswith(":")
    return not is_heading and not STATED_ANSWER.search(sentence)


def merge(embed: Embed, similarity: float, samples: Samples) -> Reasons:
    """Merge the samples' sentences into distinct reasons.

    The commonest sentences go first. Each joins the nearest reason if their cosine is above `similarity`, and
    otherwise starts a new reason. Joining every similar pair would chain unlike sentences together.
    """
    texts = _commonest_first(samples)
    vectors = embed(texts) if texts else np.zeros((0, 0), np.float32)
    leaders: list[int] = []  # for each reason, the index of the sentence that started it
    reason_of: dict[str, int] = {}
    for index, text in enumerate(texts):
        cosines = vectors[leaders] @ vectors[index]
        if leaders and cosines.max() > similarity:
            reason_of[text] = int(cosines.argmax())
        else:
            reason_of[text] = len(leaders)
            leaders.append(index)

    given = np.zeros((len(samples), len(leaders)), bool)
    for row, sample in zip(given, samples, strict=True):
        for text in sample:
            row[reason_of[text]] = True
    return Reasons([texts[index] for index in leaders], given)


def _commonest_first(samples: Samples) -> list[str]:
    """Return the distinct sentences, those in the most samples first. Ties stay in the order of appearance."""
    sample_counts = Counter[str]()
    for sample in samples:
        for text in dict.fromkeys(sample):  # each sentence once, in order
            sample_counts[text] += 1
    return [text for text, _ in sample_counts.most_common()]
