"""Lists and mappings as pandas and `datasets` write them into a cell. They are parsed, and never evaluated."""

import ast
import re
import warnings
from typing import Any

from pytest_nash.suite.files.rows import MAX_DEPTH

STRING = r""" '(?:[^'\\\n]|\\.)*+' | "(?:[^"\\\n]|\\.)*+" """
# Commas, colons and spaces only separate the tokens, as numpy writes a list without commas.
TOKEN = re.compile(
    rf"[\s,:]*+(?:dtype=(?:{STRING}|\w+))?[\s,:]*+({STRING}|[\[\]{{}})]|[\w.+-]*+\(|[\w.+-]++)", re.VERBOSE
)
MAX_TOKENS = 1_000_000
WORDS = {"None": None, "null": None, "nan": None, "True": True, "true": True, "False": False, "false": False}
WRAPPER = re.compile(r"(array|list|np\.\w+)\(")  # a call that stands for its first argument
CLOSING = {"[": "]", "{": "}", "(": ")"}


class ShortenedError(ValueError):
    """The error for a long list that numpy wrote with '...' in place of its middle."""


class TooLongError(ValueError):
    """The error for a cell that has more entries than can be parsed in a moment."""


def parse(cell: str) -> Any:
    """Return the list or the mapping that a cell holds. Raise ValueError for any other text."""
    tokens = _tokens(cell)
    tokens.reverse()  # so that the next one can be popped
    if not tokens or tokens[-1] not in ("[", "{"):
        raise ValueError("it is no list or mapping")
    try:
        value = _pop_value(tokens, 0)
    except (IndexError, TypeError, SyntaxError):
        raise ValueError("it is no whole list or mapping") from None
    if tokens:
        raise ValueError("text follows it")
    return value


def has_python_quoting(cell: str) -> bool:
    """Return whether a literal holds strings, all of them quoted as Python would.

    JSON and lists of numbers alone do not count, as they may well be the very text that a model should write.
    """
    try:
        strings = [token for token in _tokens(cell) if token[0] in "'\""]
    except TooLongError:  # parsing the cell will report this, with its place
        return "'" in cell
    return bool(strings) and all("'" in token for token in strings)


def _tokens(cell: str) -> list[str]:
    """Split a cell into tokens. Return an empty list if any part of it is not a token."""
    cell = cell.strip()
    tokens = []
    position = 0
    while True:
        match = TOKEN.match(cell, position)
        if not match:
            break
        tokens.append(match[1])
        position = match.end()
        if len(tokens) > MAX_TOKENS:
            raise TooLongError(f"it has more than the limit of {MAX_TOKENS:,} entries")
    return tokens if position == len(cell) else []


def _pop_value(tokens: list[str], depth: int) -> Any:
    """Pop the tokens of one value from the end of `tokens`, which are in reverse order, and return the value."""
    token = tokens.pop()
    if token[0] in "'\"":
        return _string(token)
    if token == "...":
        raise ShortenedError("it was saved with '...' in place of its middle")
    if token not in CLOSING and not WRAPPER.fullmatch(token):
        return _word_or_number(token)
    if depth > MAX_DEPTH:
        raise ValueError("it is nested too deep")
    closing = CLOSING[token[-1]]
    values = []
    while tokens[-1] != closing:
        values.append(_pop_value(tokens, depth + 1))
    tokens.pop()
    if token == "{":  # keys and values alternate
        return dict(zip(values[::2], values[1::2], strict=True))
    if token in CLOSING:
        return values
    return values[0]  # of a wrapper, such as array(...)


def _string(token: str) -> Any:
    """Return the text of a quoted token, with its escapes resolved."""
    with warnings.catch_warnings(action="ignore"):  # Python warns of an unknown escape
        return ast.literal_eval(token) if "\\" in token else token[1:-1]


def _word_or_number(token: str) -> bool | int | float | None:
    """Return the value of a token such as `None`, `true`, `-3` or `1e5`. Raise ValueError for any other."""
    if token in WORDS:
        return WORDS[token]
    if token.lstrip("+-").isdecimal():
        return int(token)
    return float(token)
