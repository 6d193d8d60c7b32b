"""Recognising a table of English texts and their summaries, whose outputs can be checked for faithfulness."""

import re
from collections.abc import Sequence
from statistics import median

from pytest_nash.core.english import is_english
from pytest_nash.suite.columns import folded
from pytest_nash.suite.guessing import roles
from pytest_nash.suite.guessing.table import Table

MIN_SUMMARY_WORDS = 8  # a shorter text is a title or an answer, and seldom a sentence
MAX_LENGTH_SHARE = 0.5  # a summary's length over its input's, in words
MIN_SHARED_WORDS = 0.35  # the share of a summary's words that its input has too


def are_english_summaries(table: Table, inputs: Sequence[str], reference: str) -> bool:
    """Tell whether the reference column summarises the input: by its name, or as it is short and in the same words."""
    rows = []  # the words of each row's input and of its first summary
    for row in table.head:
        source = " ".join(text for name in inputs for text in table.cell(row, name))
        summaries = table.cell(row, reference)
        if summaries and _words(source) and _words(summaries[0]):
            rows.append((_words(source), _words(summaries[0])))
    if not rows or not is_english(" ".join(source) for source, _ in rows):
        return False
    if is_english(" ".join(summary) for _, summary in rows) is False:  # None means too short to tell
        return False
    if median(len(summary) for _, summary in rows) < MIN_SUMMARY_WORDS:
        return False
    if folded(reference) in roles.SUMMARIES:
        return True
    length_share = median(len(summary) / len(source) for source, summary in rows)
    shared_words = median(len(set(summary) & set(source)) / len(set(summary)) for source, summary in rows)
    return len(inputs) == 1 and length_share <= MAX_LENGTH_SHARE and shared_words >= MIN_SHARED_WORDS


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
