"""JSON and JSON Lines, whatever the suffix says: rows one after another, in a list, or in one object."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import matches
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.files.json_cursor import Cursor
from pytest_nash.suite.files.limits import Tally
from pytest_nash.suite.files.rows import Part, Reading, Row, Rows, count_values, too_long


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    """Yield the rows of a JSON or JSON Lines file, each with its place."""
    path = part.path
    with open_text(path, reading) as file:
        cursor = Cursor(file, path)
        if cursor.peek() == "{":  # the first of many rows, or one object that is the whole file
            try:
                first = cursor.value()
                if not cursor.peek():
                    yield from _rows_of_lone_object(first, path, wanted)
                    return
            except OverflowError:
                yield from _rows_of_large_object(Cursor(file, path), path, wanted)
                return
            cursor = Cursor(file, path)  # start again
        while True:
            ahead = cursor.peek()
            if not ahead:
                return
            if ahead == "[":
                # Each list counts as an empty row, so that the limit on empty rows also ends a file of empty lists.
                yield cursor.place, {}
                yield from _list_entries(cursor)
            else:
                yield cursor.place, cursor.row()


def values(path: Path) -> Iterator[Any]:
    """Yield each value of a file of JSON Lines, as it is."""
    with open_text(path) as file:
        cursor = Cursor(file, path)
        while cursor.peek():
            yield cursor.row()


def _list_entries(cursor: Cursor) -> Rows:
    """Yield each entry of the list that opens at the cursor, with its place."""
    for number, _ in enumerate(cursor.step_through("]"), 1):
        yield f"{cursor.place}, row {number}", cursor.row()


def _rows_of_lone_object(content: Row, path: Path, wanted: Collection[str]) -> Rows:
    """Yield the rows of a file that is one object, each with its place."""
    for number, row in enumerate(_rows_in(content, path, wanted), 1):
        place = f"{path}:1" if row is content else f"{path}, row {number}"
        yield place, row


def _rows_in(content: Row, path: Path, wanted: Collection[str]) -> list[Any]:
    """Return the rows in an object: a table by columns, rows by id, a wrapper around a list of rows, or one row."""
    values = list(content.values())
    keys_of_rows = [key for key, value in content.items() if _holds_rows(value, wanted)]
    has_wanted_column = matches(content, wanted) > 0

    # {"columns": ["a", "b"], "data": [[1, 2], [3, 4]]}
    has_columns_and_data = content.keys() - {"index"} == {"columns", "data"}
    if has_columns_and_data and not has_wanted_column:
        try:
            return [dict(zip(map(str, content["columns"]), cells, strict=True)) for cells in content["data"]]
        except (TypeError, ValueError):
            raise NashError(f"{path}: not every row of its 'data' is as long as its 'columns'. Mend it.") from None

    # {"a": [1, 3], "b": [2, 4]}
    if not keys_of_rows and _are_lists_of_one_length(values):
        return [dict(zip(content, cells, strict=True)) for cells in zip(*values, strict=True)]

    if values and all(isinstance(value, dict) for value in values):
        # {"a": {"0": 1, "1": 3}, "b": {"0": 2, "1": 4}}
        indices = values[0].keys()
        if all(value.keys() == indices for value in values) and all(index.isdecimal() for index in indices):
            return [{name: column[index] for name, column in content.items()} for index in indices]
        # {"first": {"a": 1, "b": 2}, "second": {"a": 3, "b": 4}}
        if not has_wanted_column:
            return values

    # {"version": 1, "rows": [{"a": 1, "b": 2}, {"a": 3, "b": 4}]}
    if keys_of_rows and not has_wanted_column:
        if len(keys_of_rows) > 1:
            raise _two_lists_error(path, keys_of_rows)
        rows: list[Any] = content[keys_of_rows[0]]
        return rows

    return [content]


def _are_lists_of_one_length(values: list[Any]) -> bool:
    if not all(isinstance(value, list) for value in values):
        return False
    lengths = {len(value) for value in values}
    return len(lengths) == 1


def _holds_rows(value: Any, wanted: Collection[str]) -> bool:
    """Return whether a value is a list whose first entry is an object with a wanted column.

    If no column is wanted, any object will do.
    """
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return False
    return not wanted or matches(value[0], wanted) > 0


def _rows_of_large_object(cursor: Cursor, path: Path, wanted: Collection[str]) -> Rows:
    """Yield the rows in an object that is too large to be a row, and so must hold a list of them."""
    cursor.peek()
    place = cursor.place
    keys_of_rows: list[str] = []
    skipped = Tally([path])

    def skip(value: Any) -> None:
        """Count a value that is not a row, so that the limits apply to it too."""
        skipped.add_row(cursor.place)
        skipped.add_values(cursor.place, count_values(value, cursor.place))

    for _ in cursor.step_through("}"):
        key = str(cursor.row())
        if matches([key], wanted):  # the object is itself a row, and is too long
            break
        skip(key)
        if cursor.peek() != "[":
            skip(cursor.row())
            continue
        for index, (row_place, row) in enumerate(_list_entries(cursor)):
            if index == 0 and _holds_rows([row], wanted):
                keys_of_rows.append(key)
            if len(keys_of_rows) > 1:
                raise _two_lists_error(path, keys_of_rows)
            if key in keys_of_rows:
                yield row_place, row
            else:
                skip(row)
    if not keys_of_rows or cursor.peek():
        raise too_long(place, "Shorten it or, if this is a whole table, save it as JSON Lines")


def _two_lists_error(path: Path, keys: list[str]) -> NashError:
    """Return the error for an object that has rows under several keys."""
    return NashError(f"{path} has rows under both '{keys[0]}' and '{keys[1]}'. Save each list as a file of its own.")
