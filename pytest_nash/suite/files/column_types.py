"""Giving a column the values that it would have in any other format. Its first rows decide.

Only the columns that a suite names are changed. Baselines are stored under hashes of whole rows.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import INDEXED
from pytest_nash.suite.files import literals
from pytest_nash.suite.files.limits import Tally
from pytest_nash.suite.files.rows import Reading, Row, Rows, blank, count_values

HEAD_ROWS, HEAD_CHARACTERS = 1000, 500_000
PARSED_VALUES = 20  # a value that is parsed from a cell takes as long as that many others
Converter = Callable[[str, str], Any]  # of a cell and its place


def typed(
    rows: Rows, wanted: Collection[str], reading: Reading, path: Path, holds: Collection[type], tally: Tally
) -> Rows:
    """`holds` are those of `list` and `float` that the format can only write as text. With none wanted, all are."""
    head: list[tuple[str, Row]] = []
    size = 0
    for entry in rows:
        head.append(entry)
        if len(head) == HEAD_ROWS or (size := size + len(str(entry[1]))) > HEAD_CHARACTERS:
            break
    known = dict.fromkeys(column for _, row in head for column in row)
    roots = {name if name in known else name.partition(".")[0] for name in wanted or known}
    entered = {name.partition(".")[0] for name in wanted if name not in known}
    entered |= {part for name in wanted if (match := INDEXED.fullmatch(name)) for part in match.groups()}
    columns, converters = [column for column in known if column in roots], dict[str, Converter]()
    for column in columns:
        cells = [row[column] for _, row in head if not blank(row.get(column))]
        asked = reading.literals.get(column, (column in entered and list in holds) or None)
        if asked is not False and cells and all(isinstance(cell, str) for cell in cells):
            converters |= _converter(column, cells, bool(asked), bool(wanted), holds, reading, path)
    for place, row in chain(head, rows):
        # Spark, among others, writes no key for a missing value.
        row = row if all(map(row.__contains__, columns)) else dict.fromkeys(columns) | row
        for column, convert in converters.items():
            if isinstance(row[column], str):
                row[column] = None if blank(row[column]) else convert(row[column], place)
                tally.add_values(place, PARSED_VALUES * count_values(row[column], place))
        yield place, row


def _converter(
    column: str, cells: Sequence[str], asked: bool, named: bool, holds: Collection[type], reading: Reading, path: Path
) -> dict[str, Converter]:
    """A mapping that a suite names whole is the text of one, as it can be nothing else."""
    keep = f"`data.literals: {{{column}: false}}` keeps the text"
    if asked:
        return {column: partial(_literal, column, keep)}
    if list in holds and all(_is_literal(cell, "[" if named else "[{") for cell in cells):
        filled = [cell for cell in cells if cell.strip() != "[]"]
        if filled and all(map(literals.is_pythons, filled)):
            reading.notices[f"read the column '{column}' of {path.name} as lists; {keep}"] = None
            return {column: partial(_literal, column, keep)}
    if float in holds and column not in reading.labelled and all(map(_is_float, cells)):
        if any(cell.endswith(".0") for cell in cells):
            reading.notices[f"read the column '{column}' of {path.name} as numbers, so 1.0 is 1; {keep}"] = None
        return {column: lambda cell, place: float(cell) if _is_float(cell) else cell}
    return {}


def _is_literal(cell: str, openings: str) -> bool:
    try:
        return cell.lstrip()[0] in openings and literals.parse(cell) is not None
    except ValueError as error:
        return isinstance(error, literals.ShortenedError | literals.TooLongError)


def _is_float(cell: str) -> bool:
    """As Python writes one, so that 007 and 1.50 stay text."""
    try:
        return repr(float(cell)) == cell and cell[-1].isdigit()
    except ValueError:
        return False


def _literal(column: str, keep: str, cell: str, place: str) -> Any:
    try:
        return int(cell) if cell.isdecimal() else literals.parse(cell)
    except ValueError as error:
        raise NashError(
            f"{place}: the column '{column}' holds lists or mappings, but {error}. Mend it; {keep}."
        ) from None
