"""JSON and JSON Lines, whatever the suffix says: rows one after another, in a list, or in one object."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TextIO

from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import matches
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.files.limits import Tally
from pytest_nash.suite.files.rows import MAX_ROW, Part, Reading, Row, Rows, count_values, too_long

BLOCK = 2**18
MAX_TOKEN_LENGTH = 10  # characters; enough for -Infinity, the longest token other than a string or a number
FILLER = re.compile(r"[\s,:\ufeff]*")  # what may stand between two values
DECODER = json.JSONDecoder(strict=False)  # line breaks inside strings are text


class _Cursor:
    """A position in a JSON file, which is read a value at a time.

    ijson is not used, as it refuses NaN and raw line breaks, which real files hold.
    """

    def __init__(self, file: TextIO, path: Path) -> None:
        file.seek(0)
        self._file = file
        self._path = str(path)
        self._buffer = ""
        self._position = 0  # in the buffer
        self._line = 1

    @property
    def place(self) -> str:
        return f"{self._path}:{self._line}"

    def peek(self) -> str:
        """Move past any separators, and return the next character. At the end of the file, return an empty string."""
        while True:
            filler = FILLER.match(self._buffer, self._position)
            self._move(filler.end())  # type: ignore[union-attr]
            if self._position < len(self._buffer):
                return self._buffer[self._position]
            if not self._fill():
                return ""

    def step_through(self, closing: str) -> Iterator[None]:
        """Enter the list or object at the cursor, and yield once before each entry, which the caller must read."""
        opened = self.place
        self._position += 1
        while True:
            ahead = self.peek()
            if ahead == closing:
                break
            if not ahead:
                raise NashError(f"{opened}: what opens here never closes, so the file is cut off. Save it again.")
            yield
        self._position += 1

    def value(self) -> Any:
        """Read the next value. Raise OverflowError if it is longer than the limit on a row."""
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._position)
                if end - self._position > MAX_ROW:
                    raise OverflowError
                # A number near the end of the buffer may go on in the next block.
                is_near_end = end + MAX_TOKEN_LENGTH >= len(self._buffer)
                if is_near_end and self._fill():
                    continue
                self._move(end)
                return value
            except json.JSONDecodeError as error:
                is_unfinished = error.msg.startswith("Unterminated") or error.pos + MAX_TOKEN_LENGTH > len(self._buffer)
                if is_unfinished and len(self._buffer) - self._position > MAX_ROW:
                    raise OverflowError from None
                if is_unfinished and self._fill():
                    continue
                raise self._invalid_json_error(error) from None
            except (RecursionError, ValueError):
                raise NashError(f"{self.place}: a value is too deep or a number too long. Mend that row.") from None

    def _invalid_json_error(self, error: json.JSONDecodeError) -> NashError:
        """Return the error for a value that is not valid JSON, with the line to mend."""
        valid_text = self._buffer[self._position : error.pos]
        lines_below = valid_text.rstrip().count("\n")
        where = f"line {self._line + lines_below}" if lines_below else "that line"
        return NashError(f"{self.place}: not valid JSON ({error.msg}). Mend {where}.")

    def _move(self, position: int) -> None:
        """Move forward in the buffer, and count the lines that are passed."""
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _fill(self) -> bool:
        """Read more of the file into the buffer, and drop what was passed. Return False at the end of the file."""
        unread = len(self._buffer) - self._position
        more = self._file.read(max(BLOCK, unread))
        if not more:
            return False
        self._buffer = self._buffer[self._position :] + more
        self._position = 0
        return True


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    """Yield the rows of a JSON or JSON Lines file, each with its place."""
    path = part.path
    with open_text(path, reading) as file:
        cursor = _Cursor(file, path)
        if cursor.peek() == "{":  # the first of many rows, or one object that is the whole file
            try:
                first = cursor.value()
                if not cursor.peek():
                    yield from _rows_of_lone_object(first, path, wanted)
                    return
            except OverflowError:
                yield from _rows_of_large_object(_Cursor(file, path), path, wanted)
                return
            cursor = _Cursor(file, path)  # start again
        while True:
            ahead = cursor.peek()
            if not ahead:
                return
            if ahead == "[":
                # Each list counts as an empty row, so that the limit on empty rows also ends a file of empty lists.
                yield cursor.place, {}
                yield from _list_entries(cursor)
            else:
                yield cursor.place, _read_value(cursor)


def _read_value(cursor: _Cursor) -> Any:
    """Read the next value, and refuse one that is longer than the limit on a row."""
    try:
        return cursor.value()
    except OverflowError:
        raise too_long(cursor.place) from None


def _list_entries(cursor: _Cursor) -> Rows:
    """Yield each entry of the list that opens at the cursor, with its place."""
    for number, _ in enumerate(cursor.step_through("]"), 1):
        yield f"{cursor.place}, row {number}", _read_value(cursor)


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


def _rows_of_large_object(cursor: _Cursor, path: Path, wanted: Collection[str]) -> Rows:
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
        key = str(_read_value(cursor))
        if matches([key], wanted):  # the object is itself a row, and is too long
            break
        skip(key)
        if cursor.peek() != "[":
            skip(_read_value(cursor))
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
