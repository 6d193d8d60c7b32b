"""Going on with smaller batches when memory runs out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from pytest_nash.core.progress import say
from pytest_nash.hardware import memory

Row = TypeVar("Row")
T = TypeVar("T")


class Halving:
    """The batch size of one pass. It is halved whenever memory runs out, and never grows again."""

    def __init__(self, title: str, most: int | None = None, warn: Callable[[str], None] | None = None) -> None:
        """Start a pass. `title` names the work in a warning, as in "out of memory while generating"."""
        self._title = title
        self.most = most  # the most rows in a batch, or None for no limit
        self._warn = warn or (lambda text: say(f"  {text}"))

    def parts(self, work: Callable[[Sequence[Row]], T], rows: Sequence[Row]) -> Iterator[T]:
        """Split the rows into parts that fit in memory, and yield the result of `work` on each part, in order.

        `work` is tried again after memory runs out, so it must leave nothing half done.
        """
        results: list[T] = []

        def work_on_part() -> None:
            results.append(work(part))

        while len(rows):
            part = rows[: self.most]
            if self.fits(work_on_part, len(part)):
                rows = rows[len(part) :]
                yield results.pop()

    def by_row(self, work: Callable[[Sequence[int]], Sequence[T]], batches: Iterable[Sequence[int]]) -> list[T]:
        """Do the work on each batch of row numbers, and return the results in the order of the rows.

        Together, the batches must hold every row number from 0 to the last.
        """
        done: dict[int, T] = {}
        for batch in batches:
            results = [result for part in self.parts(work, batch) for result in part]
            done.update(zip(batch, results, strict=True))
        return [done[row] for row in range(len(done))]

    def fits(self, work: Callable[[], object], rows: int) -> bool:
        """Run `work`, which takes this number of rows at once, and return whether it fitted in memory.

        If it did not, halve the batch size. If a single row does not fit, raise the error.
        """
        try:
            work()
            return True
        except Exception as error:
            if rows == 1 or not memory.is_exhausted(error):
                raise
        memory.release()  # after the `except` block, in which the error still held the tensors
        self.most = rows // 2
        self._warn(
            f"out of memory while {self._title} with {rows} rows at once, so the batch was halved to {self.most}"
        )
        return False
