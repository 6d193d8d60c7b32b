"""Splitting text into words and sentences, in any script."""

import unicodedata
from collections.abc import Callable, Sequence

import regex

from pytest_nash.core.metric import RowStats, Stats

# Scripts written without spaces count a character as a word.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = regex.compile(rf"[{UNSPACED}]|[[\p{{L}}\p{{N}}][\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+", regex.VERSION1)
UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")
SENTENCE_END = regex.compile(r"""(?<=[.!?]["')\]]?)\s+|(?<=[。！？])|\n""")
# Three more scripts without spaces. `comparable` spaces them in a separate step, which `legacy.py` can skip.
MORE_UNSPACED = r"\p{Lao}\p{Khmer}\p{Myanmar}"
MORE_UNSPACED_CHARACTER = regex.compile(rf"[{MORE_UNSPACED}]\p{{M}}*")
SCRIPTS_WITHOUT_SPACES = rf"{UNSPACED}{MORE_UNSPACED}\u30fc"  # with the mark that lengthens a Japanese vowel
WITHOUT_SPACES = regex.compile(rf"[{SCRIPTS_WITHOUT_SPACES}]\p{{M}}*")  # a character with its marks


def spaced(text: str) -> str:
    """Put spaces around each character of Chinese, Japanese and Thai, so that it counts as a word."""
    return str(UNSPACED_CHARACTER.sub(r" \g<0> ", text))


def as_words(text: str) -> str:
    """Put spaces around each character, with its marks, of any script that has no spaces between its words."""
    return str(WITHOUT_SPACES.sub(r" \g<0> ", text))


def words(text: str) -> list[str]:
    """Return the words of a text in lower case, without its punctuation."""
    return list(WORD.findall(text.lower()))


def sentences(text: str) -> list[str]:
    return [sentence for sentence in SENTENCE_END.split(text) if sentence.strip()]


def comparable(text: str) -> str:
    """Normalise a text to NFC, and put spaces around each character of Lao, Khmer and Burmese."""
    composed = unicodedata.normalize("NFC", text)
    return str(MORE_UNSPACED_CHARACTER.sub(r" \g<0> ", composed))


def on_prepared_text(row_stats: RowStats, prepare: Callable[[str], str] = comparable) -> RowStats:
    """Wrap a metric's per-row function, so that the output and the targets pass through `prepare` first."""

    def prepared_row_stats(output: str, targets: Sequence[str]) -> Stats:
        return row_stats(prepare(output), [prepare(target) for target in targets])

    return prepared_row_stats
