"""METEOR by nltk, against the best reference."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nltk.tokenize import word_tokenize
from nltk.translate.meteor_score import meteor_score

from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import Metric, Stats
from pytest_nash.metrics import wordnet
from pytest_nash.metrics.text import sentences


def make(name: str, strict: bool) -> Metric:
    if (synonyms := wordnet.find()) is not None:
        return Metric(name, partial(_meteor, synonyms), title="METEOR", libraries=("nltk",))
    if strict:
        raise NashError(f"METEOR needs WordNet, and none was found. {wordnet.REMEDY}.")
    notice = f"no WordNet was found, so METEOR ran without synonyms, as meteor-nosyn. {wordnet.REMEDY}"
    return Metric("meteor-nosyn", partial(_meteor, NoSynonyms()), libraries=("nltk",), notice=notice)


class NoSynonyms:
    def synsets(self, word: str) -> list[Any]:
        return []


def _meteor(synonyms: Any, output: str, references: Sequence[str]) -> Stats:
    def tokens(text: str) -> list[str]:
        return [token for sentence in sentences(text) for token in word_tokenize(sentence, preserve_line=True)]

    return [float(meteor_score([tokens(text) for text in references], tokens(output), wordnet=synonyms))]
