"""Parsing text cells into the lists and numbers that they would be in a typed format. The first rows decide the type.

Only the columns that a suite names are changed, as baselines are stored under hashes of whole rows.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import INDEXED
from pytest_nash.suite.files import literals
from pytest_nash.suite.files.limits import Tally
from pytest_nash.suite.files.rows import Reading, Row, Rows, blank, count_values

HEAD_ROWS = 1000
HEAD_CHARACTERS = 500_000
PARSED_VALUES = 20  # a value that is parsed from a cell counts as this many towards the limit, as it is slower
Converter = Callable[[str, str], Any]  # takes a cell and its place, and returns the cell's value


def parse_columns(
    rows: Rows, wanted: Collection[str], reading: Reading, path: Path, text_types: Collection[type], tally: Tally
) -> Rows:
    """Yield the rows, with the wanted columns parsed where their text stands for lists, mappings or numbers.

    If `wanted` is empty, every column is wanted. `text_types` says which of `list` and `float` the file's format can
    only write as text.
    """
    head = _head(rows)
    header = dict.fromkeys(column for _, row in head for column in row)
    # For a path such as `answers.text`, the column to parse is `answers`.
    outer_names = {name if name in header else name.partition(".")[0] for name in wanted or header}
    columns = [column for column in header if column in outer_names]
    must_be_nested = _nested_columns(wanted, header) if list in text_types else set()

    converters: dict[str, Converter] = {}
    for column in columns:
        setting = reading.literals.get(column)  # True: parse it. False: keep the text. None: guess
        cells = [row[column] for _, row in head if not blank(row.get(column))]
        if setting is False or not cells or not all(isinstance(cell, str) for cell in cells):
            continue
        if setting or column in must_be_nested:
            converters[column] = _literal_converter(column)
            continue
        guessed = _guessed_converter(column, cells, bool(wanted), text_types, reading, path)
        if guessed:
            converters[column] = guessed

    required = set(columns)
    for place, row in chain(head, rows):
        if not required <= row.keys():  # Spark, among others, writes no key for a missing value
            row = dict.fromkeys(columns) | row
        for column, convert in converters.items():
            cell = row[column]
            if isinstance(cell, str):
                row[column] = None if blank(cell) else convert(cell, place)
                tally.add_values(place, PARSED_VALUES * count_values(row[column], place))
        yield place, row


def _head(rows: Rows) -> list[tuple[str, Row]]:
    """Take the first rows from the iterator: fewer of them if they are very long."""
    head = []
    size = 0
    for place, row in rows:
        head.append((place, row))
        if len(head) == HEAD_ROWS:
            break
        size += len(str(row))
        if size > HEAD_CHARACTERS:
            break
    return head


def _nested_columns(wanted: Collection[str], header: Collection[str]) -> set[str]:
    """Return the columns that the wanted names need parsed: `a` for `a.b`, and both `a` and `b` for `a[b]`."""
    columns = set()
    for name in wanted:
        if name not in header:
            columns.add(name.partition(".")[0])
        indexed = INDEXED.fullmatch(name)
        if indexed:
            columns.update(indexed.groups())
    return columns


def _guessed_converter(
    column: str, cells: Sequence[str], is_named: bool, text_types: Collection[type], reading: Reading, path: Path
) -> Converter | None:
    """Return the converter that a column's first cells call for, or None if the column stays text.

    `is_named` tells whether the caller asked for the column by name. A notice tells the user what was converted.
    """
    advice = _how_to_keep(column)
    # A column of mappings that the suite names directly stays text, as a prompt or a target cannot be a mapping.
    openings = "[" if is_named else "[{"
    if list in text_types and all(_is_literal(cell, openings) for cell in cells):
        filled = [cell for cell in cells if cell.strip() != "[]"]
        if filled and all(literals.has_python_quoting(cell) for cell in filled):
            reading.notices[f"read the column '{column}' of {path.name} as lists; {advice}"] = None
            return _literal_converter(column)
    if float in text_types and column not in reading.labelled and all(_is_float(cell) for cell in cells):
        if any(cell.endswith(".0") for cell in cells):
            reading.notices[f"read the column '{column}' of {path.name} as numbers, so 1.0 is 1; {advice}"] = None
        return _float_or_text
    return None


def _is_literal(cell: str, openings: str) -> bool:
    """Return whether a cell is a list or a mapping that starts with one of the `openings`.

    A literal that is shortened or too long counts too, so that converting it reports the fault.
    """
    if cell.lstrip()[0] not in openings:
        return False
    try:
        literals.parse(cell)
    except (literals.ShortenedError, literals.TooLongError):
        return True
    except ValueError:
        return False
    return True


def _is_float(cell: str) -> bool:
    """Return whether a cell is a float exactly as Python writes one, so that 007 and 1.50 stay text."""
    try:
        return repr(float(cell)) == cell and cell[-1].isdigit()
    except ValueError:
        return False


def _float_or_text(cell: str, place: str) -> float | str:
    return float(cell) if _is_float(cell) else cell


def _literal_converter(column: str) -> Converter:
    """Return a converter that parses a cell as a list, a mapping or a whole number, and refuses any other text."""

    def convert(cell: str, place: str) -> Any:
        try:
            return int(cell) if cell.isdecimal() else literals.parse(cell)
        except ValueError as error:
            raise NashError(
                f"{place}: the column '{column}' holds lists or mappings, but {error}. Mend it; {_how_to_keep(column)}."
            ) from None

    return convert


def _how_to_keep(column: str) -> str:
    """Return the advice on how to keep a column as text."""
    return f"`data.literals: {{{column}: false}}` keeps the text"
