"""Reading a JSON file of any size, a value at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files.rows import MAX_ROW, too_long

BLOCK = 2**18
MAX_TOKEN_LENGTH = 10  # characters; enough for -Infinity, the longest token other than a string or a number
FILLER = re.compile(r"[\s,:\ufeff]*")  # what may stand between two values
DECODER = json.JSONDecoder(strict=False)  # line breaks inside strings are text


class Cursor:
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

    def keys(self) -> Iterator[str]:
        """Enter the object at the cursor, and yield each key. The caller must then read its value."""
        if self.peek() != "{":
            raise NashError(f"{self.place}: an object should start here. Mend that line.")
        for _ in self.step_through("}"):
            yield str(self.row())

    def rows(self) -> Iterator[Any]:
        """Enter the list at the cursor, and yield each entry."""
        self.peek()
        for _ in self.step_through("]"):
            yield self.row()

    def row(self) -> Any:
        """Read the next value, and refuse one that is longer than the limit on a row."""
        try:
            return self.value()
        except OverflowError:
            raise too_long(self.place) from None

    def skip(self) -> None:
        """Move past the next value. A list or an object is read an entry at a time, so it may be of any length."""
        closing = {"[": "]", "{": "}"}.get(self.peek())
        for _ in self.step_through(closing) if closing else [None]:
            self.row()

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
