"""A suite for a data file, from its columns' names and what they hold."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.suite import cells
from pytest_nash.suite.columns import folded
from pytest_nash.suite.formats import arrow
from pytest_nash.suite.readers import read_rows, reader

ROWS = 2000
SUMMARIES = ("summary", "summaries", "highlights", "abstract", "tldr", "headline")
REFERENCES = (
    *("reference", "references", "target", *SUMMARIES, "answer", "answers", "output", "response", "completion"),
    *("label", "labels", "class", "category", "sentiment"),
)
INPUTS = (
    *("instruction", "prompt", "question", "query", "input", "source", "premise", "hypothesis", "sentence"),
    *("sentence1", "sentence2", "context", "passage", "text", "dialogue", "article", "document", "body", "review"),
)
IDENTIFIER = re.compile(r"(?i:(?:.*[\W_])?(?:id|idx|qid|uuid|index|url))|.*[a-z]I[dD]|Unnamed: \d+|__index.*")
MAX_CLASSES, CLASS_WORDS = 30, 4
TOKENS_PER_WORD = 1.6


@dataclass(frozen=True)
class Guess:
    inputs: list[str]
    reference: str
    prompt: str
    metric: str
    max_new_tokens: int
    labels: list[str]
    unused: list[str]


def guess(path: Path, inputs: Sequence[str] = (), reference: str | None = None) -> Guess:
    """Whichever of `inputs` and `reference` is given is taken as it is."""
    named = (*inputs, *filter(None, [reference]))
    columns: dict[str, list[str]] = {}
    for _, row in islice(read_rows(path, named), ROWS):
        for name, text in _leaves(row):
            columns.setdefault(name, []).append(text)
    if missing := [name for name in named if name not in columns]:
        raise NashError(f"{path} has no column '{missing[0]}' with anything in it. {suggest(missing[0], columns)}")
    length = {name: fmean(len(text.split()) for text in texts) for name, texts in columns.items()}
    free = [name for name in columns if name not in named and not IDENTIFIER.fullmatch(name) and "{" not in name]
    if len(free) < (not inputs) + (reference is None):
        found = ", ".join(columns) or "none"
        raise NashError(f"{path} needs a header, and columns for an input and a reference. Found: {found}.")

    if reference is None:
        # Failing a known name, the last column, unless that is far the longest, and so the document.
        others = [name for name in free if length[name] < 0.7 * sum(length[own] for own in free)] or free
        reference = next(iter(_known(free, REFERENCES)), others[-1])
    free = [name for name in free if name != reference]
    chosen = list(inputs) or _known(free, INPUTS) or [max(free, key=length.__getitem__)]
    answers = columns[reference]
    longest = sorted(len(text.split()) for text in answers)[int(0.95 * len(answers))]
    is_class = len(set(answers)) <= min(MAX_CLASSES, len(answers) / 3) and longest <= CLASS_WORDS
    return Guess(
        chosen,
        reference,
        _prompt(chosen, reference),
        "accuracy" if is_class else "rougeL",
        8 * math.ceil((TOKENS_PER_WORD * longest + 2) / 8),
        arrow.class_names(path, reference) if reader(path) is arrow.read else [],
        [name for name in columns if name != reference and name not in chosen],
    )


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a row, under the name that a suite would give it."""
    if isinstance(value, dict):
        for key, entry in value.items():
            yield from _leaves(entry, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for entry in value:
            yield from _leaves(entry, path)
    elif text := cells.text(value).strip():
        yield path, text


def _known(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """In the order of the names. `answers.text` goes by its first part, unless that is unknown."""

    def name(column: str) -> str | None:
        return next((part for part in map(folded, column.split(".")) if part in (*REFERENCES, *INPUTS)), None)

    found = [(names.index(own), "text" not in column, column) for column in columns if (own := name(column)) in names]
    return [column for *_, column in sorted(found)]


def _prompt(inputs: Sequence[str], reference: str) -> str:
    body = " ".join(f"{name.split('.')[-1].lower()}: {{{name}}}" for name in inputs)
    body = body if len(inputs) > 1 else f"{{{inputs[0]}}}"
    return f"summarize: {body}" if folded(reference) in SUMMARIES else body
