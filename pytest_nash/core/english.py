"""Telling English from other languages, by its commonest words."""

import re
from collections.abc import Iterable

# Words that are frequent in English, and rare in other languages that use its alphabet.
COMMON_WORDS = frozenset(
    ["the", "and", "you", "that", "with", "this", "have", "are", "for", "not", "it", "be", "they", "she", "what", "at"]
)
MIN_SHARE = 0.04  # of all words. English chats and news have 10% to 17%, and German 0.1%
MIN_LETTERS = 500  # with fewer, there is too little to tell by


def is_english(texts: Iterable[str]) -> bool | None:
    """Tell whether the texts, taken together, are English. Return None if they are too short to tell."""
    words = re.findall(r"[^\W\d_]+", " ".join(texts).lower())
    if sum(len(word) for word in words) < MIN_LETTERS:
        return None
    common_count = sum(word in COMMON_WORDS for word in words)
    return common_count >= MIN_SHARE * len(words)
