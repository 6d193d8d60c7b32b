"""Kinds of broken output that an overlap score can miss."""

from collections.abc import Sequence
from itertools import zip_longest

from pytest_nash.core.model import REFUSED, Output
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
    """Return a 0 or 1 for each output, by kind of defect. A kind that no output reports is left out.

    `silent` says, for each output, whether it may be empty without that counting as a defect.
    """
    refused = [int(output.finish_reason in REFUSED) for output in outputs]
    may_be_empty = [is_refused or is_silent for is_refused, is_silent in zip_longest(refused, silent)]
    flags = {
        "empty": [int(not output.written and not may) for output, may in zip(outputs, may_be_empty, strict=True)],
        "looping": [int(is_looping(output.text)) for output in outputs],
    }
    if any(output.cut_off is not None for output in outputs):
        flags["cut_off"] = [int(bool(output.cut_off)) for output in outputs]
    rare = {
        "refused": refused,
        "shortened": [int(output.turns_dropped > 0) for output in outputs],
        "unparsed": [int(output.is_unparsed) for output in outputs],
    }
    return flags | {name: rows for name, rows in rare.items() if any(rows)}
