"""Splitting text into words and sentences, in any script."""

import unicodedata
from collections.abc import Callable

import regex

from pytest_nash.core.metric import RowStats

# Scripts written without spaces count a character as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+", regex.VERSION1)
UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")
SENTENCE_END = regex.compile(r"""(?<=[.!?]["')\]]?)\s+|(?<=[。！？])|\n""")
MORE_UNSPACED = r"\p{Lao}\p{Khmer}\p{Myanmar}"
MORE_UNSPACED_CHARACTER = regex.compile(rf"[{MORE_UNSPACED}]\p{{M}}*")
SCRIPTS_WITHOUT_SPACES = rf"{UNSPACED}{MORE_UNSPACED}\u30fc"  # with the mark that lengthens a Japanese vowel
WITHOUT_SPACES = regex.compile(rf"[{SCRIPTS_WITHOUT_SPACES}]\p{{M}}*")  # a character with its marks


def spaced(text: str) -> str:
    """With spaces around each character that counts as a word."""
    return str(UNSPACED_CHARACTER.sub(r" \g<0> ", text))


def as_words(text: str) -> str:
    """Make each character a word, with its marks, in any script that has no spaces between its words."""
    return str(WITHOUT_SPACES.sub(r" \g<0> ", text))


def words(text: str) -> list[str]:
    return list(WORD.findall(text.lower()))


def sentences(text: str) -> list[str]:
    return [sentence for sentence in SENTENCE_END.split(text) if sentence.strip()]


def comparable(text: str) -> str:
    """Encode every accent in one way, and put spaces around each character of Lao, Khmer and Burmese."""
    return str(MORE_UNSPACED_CHARACTER.sub(r" \g<0> ", unicodedata.normalize("NFC", text)))


def on_prepared_text(row_stats: RowStats, prepare: Callable[[str], str] = comparable) -> RowStats:
    """Return a metric's function that first prepares the output and the references."""
    return lambda output, references: row_stats(prepare(output), list(map(prepare, references)))
