"""Going on with smaller batches when memory runs out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from pytest_nash.core.progress import say
from pytest_nash.hardware import memory

Row = TypeVar("Row")
T = TypeVar("T")


class Halving:
    """The batch size of one pass. A batch that does not fit is halved, and no later one is larger."""

    def __init__(self, title: str, most: int | None = None, warn: Callable[[str], None] | None = None) -> None:
        self._title, self.most, self._warn = title, most, warn or (lambda text: say(f"  {text}"))

    def parts(self, work: Callable[[Sequence[Row]], T], rows: Sequence[Row]) -> Iterator[T]:
        """The result on each part of the rows, in order. Work that fails must leave nothing half done."""
        while some := rows[: self.most]:
            results: list[T] = []
            if self.fits(lambda: results.append(work(some)), len(some)):  # noqa: B023
                rows = rows[len(some) :]
                yield results.pop()

    def by_row(self, work: Callable[[Sequence[int]], Sequence[T]], batches: Iterable[Sequence[int]]) -> list[T]:
        """Each row's result, by row number."""
        done: dict[int, T] = {}
        for batch in batches:
            done.update(zip(batch, (result for part in self.parts(work, batch) for result in part), strict=True))
        return [done[row] for row in range(len(done))]

    def fits(self, work: Callable[[], object], rows: int) -> bool:
        """Do work on so many rows at once. If memory runs out, halve the size. For a single row that is an error."""
        try:
            work()
            return True
        except Exception as error:
            if rows == 1 or not memory.is_exhausted(error):
                raise
        memory.release()  # only here, as the error held the tensors
        self.most = rows // 2
        self._warn(
            f"out of memory while {self._title} with {rows} rows at once, so the batch was halved to {self.most}"
        )
        return False
