"""METEOR by nltk, against the best reference."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nltk.tokenize import word_tokenize
from nltk.translate.meteor_score import meteor_score

from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import Metric, MetricSettings, Stats
from pytest_nash.metrics import legacy, wordnet
from pytest_nash.metrics.text import on_prepared_text, sentences, spaced

TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Sr|Jr|Gen|Gov|Sen|Rep|Lt|Col|Sgt|Inc|Corp|Co|Ltd|vs|Jan|Feb|Aug|Sept|Oct|Nov|Dec"
ABBREVIATION = re.compile(rf"(?<![\w.'’])((?i:{TITLES})|([A-Za-z]\.)+[A-Za-z]|[A-HJ-Z])\.\Z")


def make(name: str, settings: MetricSettings) -> Metric:
    if (synonyms := wordnet.find()) is not None:
        return replace(_metric(name, synonyms), title="METEOR")
    if settings.strict:
        raise NashError(f"METEOR needs WordNet, and none was found. {wordnet.REMEDY}.")
    notice = f"no WordNet was found, so METEOR ran without synonyms, as meteor-nosyn. {wordnet.REMEDY}"
    return replace(_metric("meteor-nosyn", NoSynonyms()), notice=notice)


def _metric(name: str, synonyms: Any) -> Metric:
    score = partial(_meteor, synonyms, _sentences)
    corrections = legacy.meteor_corrections(partial(_meteor, synonyms), score)
    return Metric(name, on_prepared_text(score), libraries=("nltk",), corrections=corrections)


def _sentences(text: str) -> list[str]:
    """Only the full stop that ends one becomes a token. nltk's own splitter would need a download."""
    found: list[str] = []
    for piece in sentences(text):
        if found and ABBREVIATION.search(found[-1][-20:]):
            found[-1] += f" {piece}"
        else:
            found.append(piece)
    return list(map(spaced, found))


class NoSynonyms:
    def synsets(self, word: str) -> list[Any]:
        return []


def _meteor(synonyms: Any, split: Callable[[str], list[str]], output: str, references: Sequence[str]) -> Stats:
    def tokens(text: str) -> list[str]:
        return [token for sentence in split(text) for token in word_tokenize(sentence, preserve_line=True)]

    return [float(meteor_score([tokens(text) for text in references], tokens(output), wordnet=synonyms))]
