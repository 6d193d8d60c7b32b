"""Finding a column by the name that a suite gives it: in any letter case or spacing, and inside nested values."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.suite.files.rows import Row

SEPARATORS = re.compile(r"[\W_]+")
INDEXED = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]")


def folded(name: str) -> str:
    return SEPARATORS.sub("", name.casefold()) or name


def read_by(name: str) -> tuple[str, ...]:
    """The columns that a name may need."""
    return (name, *match.groups()) if (match := INDEXED.fullmatch(name)) else (name,)


def matches(header: Iterable[str], wanted: Collection[str]) -> int:
    """How many of the wanted columns a header has."""
    names = set(map(folded, header))
    return sum(folded(name) in names or folded(name.partition(".")[0]) in names for name in wanted)


def respelled(row: Row, wanted: tuple[str, ...], place: str) -> Row:
    """The row with its columns as the suite spells them, so that it hashes as the row of a clean file."""
    try:
        names = _spelling(tuple(row), wanted)
    except ValueError as error:
        raise NashError(f"{place}: {error}. Rename one.") from None
    return row if names is None else dict(zip(names, row.values(), strict=True))


@lru_cache(maxsize=256)
def _spelling(header: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[str, ...] | None:
    exact = {part for name in wanted for part in (name, name.partition(".")[0]) if part in header}
    renamed: dict[str, str] = {}
    for name in wanted:
        for part in () if {name, name.partition(".")[0]} & exact else (name.partition(".")[0], name):
            found = [column for column in header if column not in exact and folded(column) == folded(part)]
            if len(found) > 1:
                raise ValueError(f"both '{found[0]}' and '{found[1]}' could be the column '{part}'")
            renamed |= dict.fromkeys(found, part)
    if not renamed:
        return None

    def plain(column: str) -> str:
        simple = SEPARATORS.sub("_", column.strip().lower())
        return column if column in exact or simple in header or simple in renamed.values() else simple

    return tuple(renamed.get(column) or plain(column) for column in header)


def dig(row: Row, path: str, place: str) -> Any:
    """A column, or the value at a path such as `instances.0.input`. A name after a list is taken from each entry."""
    if path in row:
        return row[path]
    if match := INDEXED.fullmatch(path):
        return _picked(dig(row, match[1], place), dig(row, match[2], place), path, place)
    first, *parts = path.split(".")
    if first not in row:
        raise NashError(f"{place}: no column '{path}', which the suite names. {suggest(path, row)}")
    value = row[first]
    for part in parts:
        try:
            value = _step(value, part)
        except (LookupError, TypeError):
            raise NashError(f"{place}: no '{path}', as there is no '{part}' in it. Check the suite's path.") from None
    return value


def _picked(values: Any, positions: Any, path: str, place: str) -> Any:
    """`sentences[ids]`: the entries of one column at the positions, from 0, that another gives."""
    wanted = [str(position).strip() for position in (positions if isinstance(positions, list) else [positions])]
    count = len(values) if isinstance(values, list) else 0
    if not wanted or not all(position.isdecimal() and int(position) < count for position in wanted):
        raise NashError(f"{place}: no '{path}', as {positions!r} is not within a list of {count}. Mend that row.")
    return [values[int(position)] for position in wanted]


def _step(value: Any, part: str) -> Any:
    if isinstance(value, list):
        return value[int(part)] if part.removeprefix("-").isdecimal() else [_step(entry, part) for entry in value]
    return None if value is None else value[part]
