"""Slices: drawing evenly from each, and what guessing would score in each."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from pytest_nash.core.errors import NashError
from pytest_nash.suite.schema.suite import Suite

T = TypeVar("T")
MAX_SLICES = 1000
MAX_ANSWERS = 1000


def evenly(rows: Iterable[T], limit: int, order: Callable[[T], tuple[str, str]]) -> list[T]:
    """Each slice's lowest key, then each one's second, and so on. `order` gives a row's key and its slice."""

    def best(held: list[T]) -> list[T]:
        ranks, ranked = Counter[str](), []
        for place, row in enumerate(held := sorted(held, key=order)):
            ranks[name := order(row)[1]] += 1
            ranked.append((ranks[name], name, place))
        return [held[place] for place in sorted(place for *_, place in sorted(ranked)[:limit])]

    kept: list[T] = []
    for row in rows:
        kept.append(row)
        if len(kept) > 2 * limit:
            kept = best(kept)
    return best(kept)


class Answers:
    """The distinct answers of each slice. A suite with no slices has one, whose name is empty."""

    def __init__(self, suite: Suite, family: str) -> None:
        self._suite, self._labels = suite, suite.labels(family)
        self.seen = defaultdict[str, set[int]](set)

    def note(self, name: str, reference: str) -> None:
        if len(self.seen[name]) < MAX_ANSWERS:
            self.seen[name].add(hash(self._suite.answer(reference).casefold()))
        if len(self.seen) > MAX_SLICES:
            raise NashError(
                f"{self._suite.path}: the column '{self._suite.spec.slice_by}' has over {MAX_SLICES:,} values. "
                "Give `slice_by` a column that names groups of rows."
            )

    @property
    def chances(self) -> dict[str, float]:
        """Of a guess among the labels, or else among those answers."""
        return {name: 1 / len(self._labels or answers) for name, answers in self.seen.items()}
