"""SQuAD's F1: the overlap of words with the best reference, without case, punctuation and articles."""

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
PUNCTUATION = regex.compile(r"\p{P}")  # SQuAD's own script knows only ASCII's


def make(name: str, settings: MetricSettings) -> Metric:
    corrections = legacy.f1_corrections(_best_f1)
    score = on_prepared_text(_best_f1, lambda text: comparable(PUNCTUATION.sub("", text)))
    return Metric(name, score, title="F1", style="points", corrections=corrections)


def _best_f1(output: str, references: Sequence[str]) -> Stats:
    return [max(_f1(_words(output), _words(reference)) for reference in references)]


def _words(text: str) -> Counter[str]:
    return Counter(spaced(ARTICLES.sub(" ", text.lower().translate(NO_PUNCTUATION))).split())


def _f1(found: Counter[str], wanted: Counter[str]) -> float:
    """Two answers without words agree, as in SQuAD 2.0."""
    return 2 * (found & wanted).total() / total if (total := found.total() + wanted.total()) else 1.0
