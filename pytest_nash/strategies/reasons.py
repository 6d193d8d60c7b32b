"""From samples to distinct reasons: splitting them into sentences, and merging those that mean the same."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.model import Output
from pytest_nash.metrics.text import sentences, words

Embed = Callable[[Sequence[str]], NDArray[np.float32]]  # to [texts, width], each of length 1
Samples = tuple[tuple[str, ...], ...]  # each sample's reasons
LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d+[.)]|(?:step|reason) \d+:)\s+", re.IGNORECASE | re.MULTILINE)
VERDICT = re.compile(r"\banswer\b\W*(?:is\b|:)", re.IGNORECASE)
FEWEST_WORDS = 3


@dataclass(frozen=True)
class Reasons:
    texts: list[str]
    given: NDArray[np.bool_]  # [samples, reasons]: whether that sample has that reason


def split(output: Output) -> tuple[str, ...]:
    """Its sentences, without headings, the statement of the answer, and a last one that was cut off."""
    found = [sentence.strip() for sentence in sentences(LIST_MARK.sub("", output.text))][
        : -1 if output.cut_off else None
    ]
    return tuple(
        text for text in found if len(words(text)) >= FEWEST_WORDS and not (text.endswith(":") or VERDICT.search(text))
    )


def merge(embed: Embed, similarity: float, samples: Samples) -> Reasons:
    """Commonest first, a sentence joins the nearest reason whose cosine with it is above `similarity`, or starts one.

    Joining every similar pair would chain unlike sentences together.
    """
    texts = [text for text, _ in Counter(chain(*map(dict.fromkeys, samples))).most_common()]
    vectors = embed(texts) if texts else np.zeros((0, 0), np.float32)
    leaders: list[int] = []
    reason_of: dict[str, int] = {}
    for place, text in enumerate(texts):
        cosines = vectors[leaders] @ vectors[place]
        if leaders and cosines.max() > similarity:
            reason_of[text] = int(cosines.argmax())
        else:
            reason_of[text] = len(leaders)
            leaders.append(place)
    given = np.zeros((len(samples), len(leaders)), bool)
    for row, sample in zip(given, samples, strict=True):
        row[[reason_of[text] for text in sample]] = True
    return Reasons([texts[place] for place in leaders], given)
