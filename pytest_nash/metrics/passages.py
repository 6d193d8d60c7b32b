"""Cutting an output into claims, and finding the passage of an input that bears on each."""

import math
import re
from collections import Counter

from pytest_nash.metrics.text import sentences, words

MAX_SENTENCE_WORDS = 60  # a longer one is cut into parts, so that any pair fits the model
WHOLE_WORDS = 200  # an input of no more is the passage for every claim
CHOSEN_SENTENCES = 2  # of a longer input, besides its first
FOUND_ALREADY = 0.2  # the weight that a word keeps once a chosen sentence has it
# A full stop after one of these ends no sentence.
ABBREVIATION = re.compile(r"(?:^|\s)(?:mr|mrs|ms|dr|prof|st|vs|e\.g|i\.e|[a-z](?:\.[a-z])*)\.$", re.IGNORECASE)


def claims(text: str) -> list[str]:
    """Return a text's sentences that have a word, with each long one cut into parts."""
    joined: list[str] = []
    for sentence in sentences(text):
        if joined and ABBREVIATION.search(joined[-1][-12:]):
            joined[-1] += f" {sentence.strip()}"
        else:
            joined.append(sentence.strip())
    return [part for sentence in joined for part in _parts(sentence) if words(part)]


def _parts(sentence: str) -> list[str]:
    """Cut a sentence into the fewest equal parts that are short enough."""
    tokens = sentence.split()
    if len(tokens) <= MAX_SENTENCE_WORDS:
        return [sentence]
    size = math.ceil(len(tokens) / math.ceil(len(tokens) / MAX_SENTENCE_WORDS))
    return [" ".join(tokens[start : start + size]) for start in range(0, len(tokens), size)]


class Passages:
    """A text of any length, from which a short passage is taken for each claim."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._sentences = claims(text) if len(text.split()) > WHOLE_WORDS else []
        self._words = [set(words(sentence)) for sentence in self._sentences]
        self._sentence_counts = Counter(word for each in self._words for word in each)

    def about(self, claim: str) -> str:
        """Return a short text whole. Of a long one, return its first sentence and those most like the claim.

        A rare word counts for more, and each sentence is chosen for the words that the earlier ones lack.
        """
        if not self._sentences:
            return self._text
        count = len(self._sentences)
        claimed = [word for word in dict.fromkeys(words(claim)) if word in self._sentence_counts]
        weights = {word: math.log(1 + count / self._sentence_counts[word]) for word in claimed}
        lacking = set(claimed)
        chosen: set[int] = set()

        def likeness(place: int) -> float:
            shared = [word for word in claimed if word in self._words[place]]
            return sum(weights[word] * (1 if word in lacking else FOUND_ALREADY) for word in shared)

        for _ in range(min(CHOSEN_SENTENCES, count)):
            best = max((place for place in range(count) if place not in chosen), key=likeness)
            chosen.add(best)
            lacking -= self._words[best]
        return " ".join(self._sentences[place] for place in sorted({0, *chosen}))
