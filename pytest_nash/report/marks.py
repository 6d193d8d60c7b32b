"""An example's outputs in pieces, so that a page can mark the changed words and the parts that a metric quotes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby

import regex

from pytest_nash.core.results import WorstExample
from pytest_nash.core.secrets import masked

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"  # scripts without spaces
# A word, any white space but a single space, or else one character with its accents.
TOKEN = regex.compile(rf"[\w--[{UNSPACED}]]+|\s{{2,}}|(?! )\X", regex.VERSION1)
WINDOW = 1000  # the tokens of each text that are compared at a time, as difflib's time grows faster than its input
MIN_ANCHOR = 4  # an anchor is a run of at least this many equal tokens: there, two long texts are in step

Span = tuple[int, int]


@dataclass(frozen=True)
class Piece:
    """A stretch of plain text, with the marks that all of it has."""

    text: str
    change: str = ""  # "del" or "ins", if the other output lacks it
    is_quoted: bool = False


def outputs(example: WorstExample) -> dict[str, list[Piece]]:
    """Return the pieces of each output, by its key in the example.

    The candidate's is compared with the baseline's, if that is stored and differs, and otherwise with the reference's.
    """
    # Mask first, as a secret that a mark has split would not be recognised.
    texts = {"dense": masked(example["dense"]), "pruned": masked(example["pruned"])}
    old_key = "dense"
    if "stored" in example:
        texts["stored"] = masked(example["stored"])
        if texts["stored"] != texts["pruned"]:
            old_key = "stored"
    removed, added = changed_spans(texts[old_key], texts["pruned"])
    quotes = [masked(quote) for quote in example.get("quotes", {}).values()]
    pieces = {key: [Piece(text)] for key, text in texts.items()}
    pieces[old_key] = _pieces(texts[old_key], "del", removed, [])
    pieces["pruned"] = _pieces(texts["pruned"], "ins", added, quotes)
    return pieces


def explained_metrics(example: WorstExample) -> list[str]:
    """Return the metrics that gave an explanation, a quote or evidence for the example."""
    return list(example.get("explanations", {}) | example.get("quotes", {}) | example.get("evidence", {}))


def changed_spans(old: str, new: str) -> tuple[list[Span], list[Span]]:
    """Return the character spans of the words removed from the old text, and of the words added in the new one."""
    old_tokens = list(TOKEN.finditer(old))
    new_tokens = list(TOKEN.finditer(new))
    removed = []
    added = []
    differences = _differences([token[0] for token in old_tokens], [token[0] for token in new_tokens])
    for old_places, new_places in differences:
        if old_places:
            removed.append((old_tokens[old_places[0]].start(), old_tokens[old_places[-1]].end()))
        if new_places:
            added.append((new_tokens[new_places[0]].start(), new_tokens[new_places[-1]].end()))
    return removed, added


def _differences(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Yield the places of each run of tokens that differs, in the old text and in the new one."""
    old_start = 0
    new_start = 0
    while old_start < len(old) or new_start < len(new):
        old_window = old[old_start : old_start + WINDOW]
        new_window = new[new_start : new_start + WINDOW]
        steps = SequenceMatcher(None, old_window, new_window).get_opcodes()
        if old_start + WINDOW < len(old) or new_start + WINDOW < len(new):
            # The windows' ends may differ only because they were cut, so the next ones start after the last anchor.
            anchors = [place for place, step in enumerate(steps) if _is_anchor(*step[:3])]
            steps = steps[: anchors[-1] + 1] if anchors else steps
        for tag, old_from, old_to, new_from, new_to in steps:
            if tag != "equal":
                yield range(old_start + old_from, old_start + old_to), range(new_start + new_from, new_start + new_to)
        # The next windows start where the last step ended.
        old_start += old_to
        new_start += new_to


def _is_anchor(tag: str, start: int, end: int) -> bool:
    return tag == "equal" and end - start >= MIN_ANCHOR


def _pieces(text: str, change: str, changed: Sequence[Span], quotes: Sequence[str]) -> list[Piece]:
    """Cut a text wherever a changed span or a quote starts or ends. A quote that the text lacks marks nothing."""
    changes = [""] * len(text)
    for start, end in changed:
        changes[start:end] = [change] * (end - start)
    quoted = [False] * len(text)
    for quote in quotes:
        start = text.find(quote)
        if start >= 0:
            quoted[start : start + len(quote)] = [True] * len(quote)
    pieces = []
    start = 0
    for marks, characters in groupby(zip(changes, quoted, strict=True)):
        end = start + len(list(characters))
        pieces.append(Piece(text[start:end], *marks))
        start = end
    return pieces
