"""Normalising a transcript, so that differences in case, punctuation and spacing do not count as errors."""

import unicodedata
from collections.abc import Callable
from functools import partial

import regex
from whisper_normalizer.english import EnglishTextNormalizer

from pytest_nash.metrics.text import SCRIPTS_WITHOUT_SPACES

Normalizer = Callable[[str], str]
TAG = regex.compile(r"\[[^\[\]]*\]|<[^<>]*>")  # marks a sound that is not speech, as in [noise] and <unk>
# A zero-width space separates words. So does a non-joiner in Persian, where people also type a space for it.
INVISIBLE_SPACE = regex.compile(r"\u200b|(?<=\p{Arabic}\p{M}*)\u200c")
# Joiners, soft hyphens, marks of direction, variation selectors, and the stroke that stretches an Arabic word.
INVISIBLE = regex.compile(r"[\p{Cf}\p{Variation_Selector}\u0640]")
SPOKEN_SIGN = regex.compile(r"[\p{Sc}%+=]|(?<!\w)[-\u2212](?=\d)")
# All punctuation and symbols, except the spoken signs and Hebrew's geresh, which changes the letter before it.
PUNCTUATION = regex.compile(r"[[\p{P}\p{S}]--[\p{Sc}%+=\u05f3\u2212]]", regex.VERSION1)
SPACE_BESIDE_UNSPACED = regex.compile(rf"(?<=[{SCRIPTS_WITHOUT_SPACES}]\p{{M}}*) | (?=[{SCRIPTS_WITHOUT_SPACES}])")
# Whisper's normaliser deletes what is in parentheses, reads an ellipsis as a number, and strips letters of their marks.
MISREAD_BY_WHISPER = regex.compile(r"[()]|\.(?!\d)|(?<=\.)\.")
NOT_ENGLISH = regex.compile(r"(\b[a-z]*+[[\p{L}\p{M}]--[a-z]][\p{L}\p{M}]*+)", regex.VERSION1)
DOTLESS_I = ("tr", "az")  # the languages in which the lower case of I has no dot


def basic(text: str, language: str | None = None) -> str:
    """Lower the case, and drop punctuation. Every letter keeps its accents, vowel signs and tone marks."""
    text = _clean_and_lower(text, language)
    text = SPOKEN_SIGN.sub(_as_word, text)
    text = PUNCTUATION.sub(" ", text)
    return " ".join(text.split())


def english() -> Normalizer:
    """Return Whisper's normaliser of numbers, contractions and spellings, wrapped to skip words it would damage."""
    return partial(_normalize_english, EnglishTextNormalizer())


def as_characters(text: str) -> str:
    """Drop the spaces in a script that needs none."""
    single_spaced = " ".join(text.split())
    return str(SPACE_BESIDE_UNSPACED.sub("", single_spaced))


def _normalize_english(whisper_normalizer: Normalizer, text: str) -> str:
    """Apply Whisper's normaliser to all of a text but the words that have letters beyond a to z."""
    text = _clean_and_lower(text, "en")
    text = text.replace("\u2019", "'")  # Whisper's normaliser knows only the straight apostrophe
    text = MISREAD_BY_WHISPER.sub(" ", text)
    pieces = []
    for index, piece in enumerate(NOT_ENGLISH.split(text)):
        is_foreign_word = index % 2 == 1  # `split` puts each match between the texts around it
        pieces.append(piece if is_foreign_word else whisper_normalizer(f"{piece} "))
    return " ".join(pieces)


def _clean_and_lower(text: str, language: str | None) -> str:
    """Return the text in lower case and in one Unicode form, without its tags and invisible characters."""
    text = TAG.sub(" ", text)
    text = INVISIBLE_SPACE.sub(" ", text)
    text = INVISIBLE.sub("", text)
    text = text.replace("\N{ACUTE ACCENT}", "'")
    text = unicodedata.normalize("NFKC", text)
    if language in DOTLESS_I:
        text = text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}")
    text = text.replace("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i").lower()
    # Use one form of sigma, as `lower` chooses the form by what follows the letter.
    return text.replace("\N{GREEK SMALL LETTER FINAL SIGMA}", "\N{GREEK SMALL LETTER SIGMA}")


def _as_word(match: regex.Match[str]) -> str:
    """Put spaces around a spoken sign. A hyphen becomes a minus sign, which is not dropped as punctuation."""
    sign = str(match[0]).replace("-", "\N{MINUS SIGN}")
    return f" {sign} "
