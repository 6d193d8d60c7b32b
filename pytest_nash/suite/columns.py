"""Finding a column by the name that a suite gives it: in any letter case or spacing, and inside nested values."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.suite.files.rows import Row

SEPARATORS = re.compile(r"[\W_]+")
INDEXED = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]")  # as in sentences[ids]


def folded(name: str) -> str:
    """Return a name in lower case and without separators. A name made only of separators stays as it is."""
    return SEPARATORS.sub("", name.casefold()) or name


def read_by(name: str) -> tuple[str, ...]:
    """Return the columns that a name may refer to: the name itself and, for `sentences[ids]`, both of its parts."""
    indexed = INDEXED.fullmatch(name)
    if indexed:
        return (name, *indexed.groups())
    return (name,)


def matches(header: Iterable[str], wanted: Collection[str]) -> int:
    """Count the wanted columns that a header has, in any letter case or spacing."""
    names = {folded(column) for column in header}
    return sum(folded(name) in names or folded(_outermost(name)) in names for name in wanted)


def _outermost(path: str) -> str:
    """Return the column that a path starts from, such as `instances` for `instances.0.input`."""
    return path.partition(".")[0]


def respell_columns(row: Row, wanted: tuple[str, ...], place: str) -> Row:
    """Rename a row's columns to the suite's spelling, so that its hash does not depend on the file's."""
    try:
        names = _respelled_header(tuple(row), wanted)
    except ValueError as error:
        raise NashError(f"{place}: {error}. Rename one.") from None
    if names is None:
        return row
    return dict(zip(names, row.values(), strict=True))


@lru_cache(maxsize=256)
def _respelled_header(header: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the header as the suite spells it, or None if no wanted column needs renaming.

    In a header that is respelled, the other columns are put in snake case, unless that name is taken.
    """
    exact = {spelling for name in wanted for spelling in (name, _outermost(name)) if spelling in header}
    renamed = _renamings(header, wanted, exact)
    if not renamed:
        return None

    def snake_case(column: str) -> str:
        simple = SEPARATORS.sub("_", column.strip().lower())
        is_taken = simple in header or simple in renamed.values()
        return column if column in exact or is_taken else simple

    return tuple(renamed.get(column) or snake_case(column) for column in header)


def _renamings(header: tuple[str, ...], wanted: tuple[str, ...], exact: set[str]) -> dict[str, str]:
    """Map each loosely matching column to the suite's spelling. Raise ValueError if two columns match one name.

    `exact` has the columns that the header already spells as the suite does.
    """
    renamed: dict[str, str] = {}
    for name in wanted:
        if name in exact or _outermost(name) in exact:
            continue
        for spelling in (_outermost(name), name):
            found = [column for column in header if column not in exact and folded(column) == folded(spelling)]
            if len(found) > 1:
                raise ValueError(f"both '{found[0]}' and '{found[1]}' could be the column '{spelling}'")
            if found:
                renamed[found[0]] = spelling
    return renamed


def dig(row: Row, path: str, place: str) -> Any:
    """Return a column's cell, or the value at a path such as `instances.0.input` or `sentences[ids]`.

    Raise NashError if the row has no such column or value.
    """
    if path in row:
        return row[path]
    indexed = INDEXED.fullmatch(path)
    if indexed:
        values_path, positions_path = indexed.groups()
        values = dig(row, values_path, place)
        positions = dig(row, positions_path, place)
        return _pick_entries(values, positions, path, place)

    column, *parts = path.split(".")
    if column not in row:
        raise NashError(f"{place}: no column '{path}', which the suite names. {suggest(path, row)}")
    value = row[column]
    for part in parts:
        try:
            value = _step(value, part)
        except (LookupError, TypeError):
            raise NashError(f"{place}: no '{path}', as there is no '{part}' in it. Check the suite's path.") from None
    return value


def _pick_entries(values: Any, positions: Any, path: str, place: str) -> Any:
    """Return the entries of a list at the given positions, which count from 0, for a path like `sentences[ids]`."""
    listed = positions if isinstance(positions, list) else [positions]
    wanted = [str(position).strip() for position in listed]
    count = len(values) if isinstance(values, list) else 0
    in_range = all(position.isdecimal() and int(position) < count for position in wanted)
    if not wanted or not in_range:
        raise NashError(f"{place}: no '{path}', as {positions!r} is not within a list of {count}. Mend that row.")
    return [values[int(position)] for position in wanted]


def _step(value: Any, part: str) -> Any:
    """Follow one part of a path. In a list, a number picks one entry, and a name is looked up in every entry."""
    if value is None:
        return None
    if not isinstance(value, list):
        return value[part]
    if part.removeprefix("-").isdecimal():
        return value[int(part)]
    return [_step(entry, part) for entry in value]
