"""Rows from records of cells below a header, as CSV files and workbooks hold them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files.rows import Rows, blank

HEAD_LINES = 50  # the header is looked for among this many lines
Records = Iterator[tuple[str, Sequence[Any]]]  # the place and the cells of each record that is not empty


def rows(records: Records, remedy: str) -> Rows:
    """Yield a row for each record after the first, which is the header.

    `remedy` ends the error for a record that does not fit the header.
    """
    first = next(records, None)
    if first is None:
        return
    header_place, header_cells = first
    header = [name.strip() for name in header_cells]
    if not any(header):
        raise NashError(f"{header_place}: the header names no column. Give each column a name.")
    while not header[-1]:  # drop the unnamed columns at the end
        header.pop()
    repeated = [name for name, count in Counter(header).items() if name and count > 1]
    if repeated:
        raise NashError(f"{header_place}: two columns are named '{repeated[0]}'. Rename one.")
    for place, cells in records:
        extra_cells = cells[len(header_cells) :]
        if len(cells) < len(header) or not all(map(blank, extra_cells)):
            raise NashError(f"{place}: {len(cells)} cells under a header of {len(header)}. {remedy}.")
        if cells == header_cells:  # the header repeats in files that were joined end to end
            continue
        yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}
