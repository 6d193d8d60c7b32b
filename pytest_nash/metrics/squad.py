"""SQuAD's F1: the overlap of words with the best target, without case, punctuation and articles."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import regex

from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import legacy
from pytest_nash.metrics.text import comparable, on_prepared_text, spaced

ARTICLES = re.compile(r"\b(a|an|the)\b")
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
PUNCTUATION = regex.compile(r"\p{P}")  # of any script, where SQuAD's own scorer drops only ASCII punctuation


def make(name: str, settings: MetricSettings) -> Metric:
    row_stats = on_prepared_text(_best_f1, _without_punctuation)
    return Metric(name, row_stats, title="F1", style="points", corrections=legacy.f1_corrections(_best_f1))


def _without_punctuation(text: str) -> str:
    """Drop the punctuation of every script, and make the text comparable."""
    return comparable(PUNCTUATION.sub("", text))


def _best_f1(output: str, targets: Sequence[str]) -> Stats:
    output_words = _word_counts(output)
    return [max(_f1(output_words, _word_counts(target)) for target in targets)]


def _word_counts(text: str) -> Counter[str]:
    """Count a text's words in lower case, without ASCII punctuation and articles."""
    text = text.lower().translate(NO_PUNCTUATION)
    text = ARTICLES.sub(" ", text)
    return Counter(spaced(text).split())


def _f1(output_words: Counter[str], target_words: Counter[str]) -> float:
    """Return the F1 of two answers' words. Two answers without words agree, as in SQuAD 2.0."""
    total = output_words.total() + target_words.total()
    if total == 0:
        return 1.0
    shared = (output_words & target_words).total()
    return 2 * shared / total
