"""Kinds of broken output that an overlap score can miss."""

from collections.abc import Sequence
from itertools import zip_longest

from pytest_nash.core.model import Output
from pytest_nash.metrics.text import words

NGRAM = 3
MIN_REPEATS = 3
MIN_REPEATED_SHARE = 0.25
STUTTER_REPEATS = 6  # how often a short string must repeat in a row, as in "lalala..." or "- - - -"


def is_looping(text: str) -> bool:
    """Return whether a quarter of the word trigrams, and at least 3, are repeats, or the text ends in a stutter."""
    tokens = words(text)
    ngrams = [tuple(tokens[start : start + NGRAM]) for start in range(len(tokens) - NGRAM + 1)]
    repeats = len(ngrams) - len(set(ngrams))
    if repeats >= max(MIN_REPEATS, MIN_REPEATED_SHARE * len(ngrams)):
        return True
    return _ends_in_stutter(text)


def _ends_in_stutter(text: str) -> bool:
    """Return whether the text ends by repeating a string of 2 to 11 characters. A run of zeros does not count."""
    for size in range(2, 12):
        ending = text[-size:]
        if ending.strip("0") and text.endswith(ending * STUTTER_REPEATS):
            return True
    return False


def defects(outputs: Sequence[Output], silent: Sequence[bool] = ()) -> dict[str, list[int]]:
    """Return a 0 or 1 for each output, by kind of defect. `cut_off` is left out unless every output reports it.

    `silent` says, for each output, whether it may be empty without that counting as a defect.
    """
    flags = {
        "empty": [int(not output.text and not is_silent) for output, is_silent in zip_longest(outputs, silent)],
        "looping": [int(is_looping(output.text)) for output in outputs],
    }
    cut_off = [int(output.cut_off) for output in outputs if output.cut_off is not None]
    if len(cut_off) == len(outputs):
        flags["cut_off"] = cut_off
    return flags
