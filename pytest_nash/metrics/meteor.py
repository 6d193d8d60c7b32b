"""METEOR by nltk, against the best target."""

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
# A text's ending such as Mr., U.S. or an initial other than I.
ABBREVIATION = re.compile(rf"(?<![\w.'’])((?i:{TITLES})|([A-Za-z]\.)+[A-Za-z]|[A-HJ-Z])\.\Z")
ABBREVIATION_WINDOW = 20  # how many of a sentence's last characters are searched for one


def make(name: str, settings: MetricSettings) -> Metric:
    """Return METEOR. Without WordNet it runs without synonyms, under another name, unless the run is strict."""
    synonyms = wordnet.find()
    if synonyms is not None:
        return replace(_metric(name, synonyms), title="METEOR")
    if settings.strict:
        raise NashError(f"METEOR needs WordNet, and none was found. {wordnet.REMEDY}.")
    notice = f"no WordNet was found, so METEOR ran without synonyms, as meteor-nosyn. {wordnet.REMEDY}"
    return replace(_metric("meteor-nosyn", NoSynonyms()), notice=notice)


def _metric(name: str, synonyms: Any) -> Metric:
    meteor = partial(_meteor, synonyms)
    row_stats = partial(meteor, _split_sentences)
    corrections = legacy.meteor_corrections(meteor, row_stats)
    return Metric(name, on_prepared_text(row_stats), libraries=("nltk",), corrections=corrections)


def _split_sentences(text: str) -> list[str]:
    """Split a text into sentences, none of which ends at an abbreviation.

    The split matters because nltk makes a token only of a sentence's last full stop. Its own sentence splitter is not
    used, as that needs a download.
    """
    found: list[str] = []
    for piece in sentences(text):
        follows_abbreviation = found and ABBREVIATION.search(found[-1][-ABBREVIATION_WINDOW:])
        if follows_abbreviation:
            found[-1] += f" {piece}"
        else:
            found.append(piece)
    return [spaced(sentence) for sentence in found]


class NoSynonyms:
    """A stand-in for WordNet, in which no word has a synonym."""

    def synsets(self, word: str) -> list[Any]:
        return []


def _meteor(synonyms: Any, split_sentences: Callable[[str], list[str]], output: str, targets: Sequence[str]) -> Stats:
    """Return one output's METEOR score against its best target."""

    def tokenize(text: str) -> list[str]:
        tokens: list[str] = []
        for sentence in split_sentences(text):
            tokens += word_tokenize(sentence, preserve_line=True)
        return tokens

    target_tokens = [tokenize(target) for target in targets]
    score = meteor_score(target_tokens, tokenize(output), wordnet=synonyms)
    return [float(score)]
