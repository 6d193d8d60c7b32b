"""Per-example scores on a 0-1 scale, against the best reference. A metric imports its own libraries."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import regex

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.hooks import call

BUILT_IN = ("rougeL", "rouge1", "rouge2", "rougeLsum", "meteor", "accuracy")
# Scripts written without spaces count a character as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+", regex.VERSION1)
SENTENCE_END = regex.compile(r"""(?<=[.!?]["')\]]?)\s+|(?<=[。！？])|\n""")


@dataclass(frozen=True)
class Metric:
    name: str
    score: Callable[[str, Sequence[str]], float]  # output, references
    libraries: tuple[str, ...] = ()
    notice: str | None = None
    code: str | None = None  # a hash of a project's own function


def words(text: str) -> list[str]:
    return list(WORD.findall(text.lower()))


def sentences(text: str) -> list[str]:
    return [sentence for sentence in SENTENCE_END.split(text) if sentence.strip()]


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    from nltk.stem.porter import PorterStemmer

    return str(PorterStemmer().stem(word))


class UnicodeTokenizer:
    """`rouge-score`'s tokens on ASCII text. Its own tokenizer would drop every other letter."""

    def tokenize(self, text: str) -> list[str]:
        return [_stem(word) if len(word) > 3 and word.isascii() else word for word in words(text)]


class NoSynonyms:
    def synsets(self, word: str) -> list[Any]:
        return []


def rouge(name: str, output: str, references: Sequence[str]) -> float:
    from rouge_score.rouge_scorer import RougeScorer

    if name == "rougeLsum":  # reads a line as a sentence
        output, *references = ("\n".join(sentences(text)) for text in (output, *references))
    return float(RougeScorer([name], tokenizer=UnicodeTokenizer()).score_multi(references, output)[name].fmeasure)


def meteor(synonyms: Any, output: str, references: Sequence[str]) -> float:
    from nltk.tokenize import word_tokenize
    from nltk.translate.meteor_score import meteor_score

    def tokens(text: str) -> list[str]:
        return [token for sentence in sentences(text) for token in word_tokenize(sentence, preserve_line=True)]

    return float(meteor_score([tokens(text) for text in references], tokens(output), wordnet=synonyms))


def accuracy(output: str, references: Sequence[str]) -> float:
    """Exact match, apart from letter case and spacing."""
    return float(any(output.casefold().split() == text.casefold().split() for text in references))


@dataclass(frozen=True)
class BuiltIn:
    """As its hook registers it. What it needs is looked for only when a suite uses it."""

    name: str

    def __call__(self, output: str, references: Sequence[str]) -> float:
        return resolve(self.name, strict=True).score(output, references)


def registered(name: str, entry: Callable[[str, Sequence[str]], Any], strict: bool) -> Metric:
    if isinstance(entry, BuiltIn):
        return resolve(entry.name, strict)

    def score(output: str, references: Sequence[str]) -> float:
        value = call(f"the metric '{name}'", entry, output, references)
        with suppress(TypeError, ValueError):
            if 0 <= value <= 1:
                return float(value)
        raise NashError(f"the metric '{name}' gave {value!r} for {output!r}. Return a number from 0 to 1, the best.")

    try:
        return Metric(name, score, code=digest(inspect.getsource(entry), 12))
    except (OSError, TypeError):
        return Metric(name, score)


def resolve(name: str, strict: bool) -> Metric:
    if name == "accuracy":
        return Metric(name, accuracy)
    if name != "meteor":
        return Metric(name, partial(rouge, name), ("rouge-score", "nltk"))
    from pytest_nash.metrics import wordnet

    if (synonyms := wordnet.find()) is not None:
        return Metric(name, partial(meteor, synonyms), ("nltk",))
    if strict:
        raise NashError(f"METEOR needs WordNet, and none was found. {wordnet.REMEDY}.")
    notice = f"no WordNet was found, so METEOR ran without synonyms, as meteor-nosyn. {wordnet.REMEDY}"
    return Metric("meteor-nosyn", partial(meteor, NoSynonyms()), ("nltk",), notice)
