"""Slices: drawing evenly from each, and what guessing would score in each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from pytest_nash.core.errors import NashError
from pytest_nash.suite.schema.suite import Suite

T = TypeVar("T")
MAX_SLICES = 1000
MAX_HELD_FACTOR = 1.25  # the rows held in memory, as a multiple of those wanted. Each example holds its whole row
MAX_ANSWERS = 1000  # the most distinct answers that are counted in one slice


def evenly(rows: Iterable[T], limit: int, order: Callable[[T], tuple[str, str]]) -> list[T]:
    """Draw up to `limit` rows: each slice's lowest key, then each slice's second, and so on.

    `order` returns a row's key and its slice, and the result is sorted by that pair. Only a few more than `limit` rows
    are in memory at once.
    """
    kept: list[T] = []
    for row in rows:
        kept.append(row)
        if len(kept) > MAX_HELD_FACTOR * limit:
            kept = _take_in_turns(kept, limit, order)
    return _take_in_turns(kept, limit, order)


def _take_in_turns(rows: list[T], limit: int, order: Callable[[T], tuple[str, str]]) -> list[T]:
    """Return the `limit` rows that rank best within their slices, sorted by `order`."""
    rows = sorted(rows, key=order)
    rows_per_slice = Counter[str]()
    turns = []  # for each row: its rank within its slice, that slice, and its position
    for position, row in enumerate(rows):
        _, name = order(row)
        rows_per_slice[name] += 1
        turns.append((rows_per_slice[name], name, position))
    first_turns = sorted(turns)[:limit]
    positions = sorted(position for _, _, position in first_turns)
    return [rows[position] for position in positions]


class Answers:
    """The distinct answers of each slice. A suite without slices counts as one slice with an empty name."""

    def __init__(self, suite: Suite, family: str) -> None:
        self._suite = suite
        self._labels = suite.labels(family)
        self.seen = defaultdict[str, set[int]](set)  # by slice: the hashes of its answers

    def note(self, name: str, target: str) -> None:
        """Count a target's answer in the slice `name`. Too many slices are an error."""
        if len(self.seen[name]) < MAX_ANSWERS:
            answer = self._suite.answer(target).casefold()
            self.seen[name].add(hash(answer))
        if len(self.seen) > MAX_SLICES:
            raise NashError(
                f"{self._suite.path}: the column '{self._suite.spec.slice_by}' has over {MAX_SLICES:,} values. "
                "Give `slice_by` a column that names groups of rows."
            )

    @property
    def chances(self) -> dict[str, float]:
        """The chance of a right guess in each slice: among the suite's labels, or else among the slice's answers."""
        return {name: 1 / len(self._labels or answers) for name, answers in self.seen.items()}
