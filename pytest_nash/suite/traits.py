"""The traits by which rows can be grouped with nothing configured: their columns, and the shape of their input."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.example import Example
from pytest_nash.suite import cells
from pytest_nash.suite.files.rows import blank

MAX_VALUES = 60  # of a column that groups rows
MIN_ROWS_PER_VALUE = 4  # on average; a column with fewer holds ids
MAX_VALUE_LENGTH = 60  # in characters; a column with longer values holds free text
CUTS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)  # the quantiles at which a count splits the rows
SPEAKER = re.compile(r"^[ \t]*([^\s:：][^:：\n]{0,29})[:：](?![/\d])", re.MULTILINE)  # not in a URL or a time

Levels = NDArray[np.intp]


@dataclass(frozen=True)
class Trait:
    """One way to tell rows apart. Each row is at one level, and a group is a set of levels."""

    levels: Levels  # [rows]
    names: list[str]  # of the groups
    groups: NDArray[np.bool_]  # [groups, levels]

    def members(self, group: int) -> NDArray[np.bool_]:
        """Return for each row whether it is in the group."""
        has_level: NDArray[np.bool_] = self.groups[group]
        return has_level[self.levels]


def of(examples: Sequence[Example], asked_columns: Sequence[str]) -> list[Trait]:
    """Return the traits in which the examples differ, the most telling first.

    The input is measured on `asked_columns`, so that the prompt's instruction and shots do not count.
    """
    texts = [_asked_text(example, asked_columns) for example in examples]
    rows = [example.row for example in examples]
    traits = [_by_value(column, values) for column, values in _columns(rows)]
    traits.append(_by_count("chats with {} speakers", _speaker_counts(texts)))
    traits.append(_by_count("inputs of {} characters", [len(text) for text in texts]))
    traits.append(_by_count("inputs of {} lines", [_line_count(text) for text in texts]))
    return [trait for trait in traits if trait]


def _asked_text(example: Example, asked_columns: Sequence[str]) -> str:
    """Return the cells that the prompt names, each on lines of its own, or the whole input if it names none."""
    if not asked_columns:
        return example.input
    return cells.joined(example, asked_columns)


def _columns(rows: Sequence[Mapping[str, Any]], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield each column's name and values. The fields of a nested column are named as in `meta.topic`.

    Only one level of nesting is opened. A column that too few rows have is left out.
    """
    counts = Counter(column for row in rows for column in row)
    for column, count in counts.items():
        if count < MIN_ROWS_PER_VALUE:
            continue
        values = [row.get(column) for row in rows]
        if not prefix and any(isinstance(value, dict) for value in values):
            nested_rows = [value if isinstance(value, dict) else {} for value in values]
            yield from _columns(nested_rows, prefix=f"{column}.")
        else:
            yield f"{prefix}{column}", values


def _by_value(column: str, values: Sequence[Any]) -> Trait | None:
    """Group the rows by a column's value. Return None for a column of ids, of free text or of one value."""
    most_values = min(MAX_VALUES, len(values) // MIN_ROWS_PER_VALUE)
    level_of: dict[str, int] = {}
    levels = []
    for value in values:
        if not isinstance(value, str | int | float | None):
            return None
        text = "" if blank(value) else cells.text(value).strip()
        levels.append(level_of.setdefault(text, len(level_of)))
        is_free_text = len(text) > MAX_VALUE_LENGTH or "\n" in text
        if len(level_of) > most_values or is_free_text:
            return None
    if len(level_of) < 2:
        return None
    shown = [f'"{text}"' if text else "empty" for text in level_of]
    names = [f"rows where {column} is {value}" for value in shown]
    groups = np.eye(len(shown), dtype=bool)
    if len(shown) > 2:
        # Add groups of "all but this value". Among more than three values, such a group would take in rows that have
        # no fault, so it is added only for a value that at least half of the rows have.
        negated = [level for level, count in Counter(levels).items() if len(shown) == 3 or 2 * count >= len(levels)]
        names += [f"rows where {column} is not {shown[level]}" for level in negated]
        groups = np.vstack([groups, ~groups[negated]])
    return Trait(np.array(levels), names, groups)


def _by_count(wording: str, counts: Sequence[int]) -> Trait | None:
    """Make two groups for each of several thresholds: the rows whose count reaches it, and the rows below it.

    `wording` names a group, with `{}` for its range. A count of 0 is in no group. Return None if all others are equal.
    """
    known = [count for count in counts if count]
    cuts = sorted(set(known))
    if len(cuts) < 2:
        return None
    fewest = cuts[0]
    if len(cuts) > len(CUTS):
        cuts = sorted({fewest, *np.quantile(known, CUTS, method="higher").tolist()})
    levels = np.searchsorted(cuts, counts, side="right")  # level 0 is a count of 0, and level 1 starts at `fewest`
    all_levels = np.arange(len(cuts) + 1)
    names = []
    groups = []
    for level, cut in enumerate(cuts[1:], start=2):
        names += [wording.format(f"{cut:,} or more"), wording.format(f"fewer than {cut:,}")]
        at_or_above = all_levels >= level
        below = (all_levels > 0) & (all_levels < level)
        groups += [at_or_above, below]
    return Trait(levels, names, np.array(groups)) if names else None


def _line_count(text: str) -> int:
    return sum(1 for line in text.split("\n") if line.strip())


def _speaker_counts(texts: Sequence[str]) -> list[int]:
    """Count the speakers of each text that is mostly `Name: text` lines. Any other text has 0.

    A filled-in form has such lines too. So all counts are 0, unless most of those texts have a name that speaks twice.
    """
    counts = []
    with_second_turn = 0
    for text in texts:
        turns = SPEAKER.findall(text)
        is_chat = len(turns) >= 2 and 2 * len(turns) > _line_count(text)
        speakers = {name.strip().casefold() for name in turns} if is_chat else set()
        counts.append(len(speakers))
        if is_chat and len(speakers) < len(turns):
            with_second_turn += 1
    are_chats = 2 * with_second_turn > np.count_nonzero(counts)
    return counts if are_chats else [0] * len(texts)
