"""Recognising a file of promptfoo's tests. Columns that start with `__` are promptfoo's, and the rest are inputs."""

from collections.abc import Sequence

from pytest_nash.suite import assertions
from pytest_nash.suite.guessing.table import Table

PREFIX = "__prefix"
SUFFIX = "__suffix"
DESCRIPTION = "__description"
THRESHOLD = "__threshold"


def assertion_columns(table: Table) -> list[str]:
    """List the columns of assertions, even those that the first rows leave empty. Return [] if none has any."""
    names = dict.fromkeys(name for row in table.head for name in row)
    found = [name for name in names if assertions.COLUMN.fullmatch(name)]
    return found if any(name in table.texts for name in found) else []


def variables(table: Table, columns: Sequence[str]) -> list[str]:
    """List the columns that a prompt could show, given the `columns` of assertions.

    A column that an assertion names may hold the answer, so it is left out, unless no other column would remain.
    """
    cells = [cell for column in columns for cell in table.column(column)]
    in_assertions = {name for cell in cells for name in assertions.VARIABLE.findall(cell)}
    found = [name for name in table.texts if not name.startswith("__")]
    return [name for name in found if name not in in_assertions] or found


def wrapped(table: Table, prompt: str) -> str:
    """Return the prompt between each row's prefix and suffix, if the file has any."""
    if PREFIX in table.texts:
        prompt = "{" + PREFIX + "}" + prompt
    if SUFFIX in table.texts:
        prompt = prompt + "{" + SUFFIX + "}"
    return prompt


def must_pass(table: Table, columns: Sequence[str]) -> bool | str:
    """Return the suite's `must_pass`: True, or a column of assertions that marks the rows that have any.

    A column is returned only if some rows have no assertion, and that column is filled in all the other rows.
    """
    checked = [row for row in table.head if any(table.cell(row, column) for column in columns)]
    if len(checked) == len(table.head):
        return True
    for column in columns:
        if all(table.cell(row, column) for row in checked):
            return column
    return True


def notes(table: Table) -> list[str]:
    """Return what the user should know of the columns that mean more to promptfoo than they do here."""
    if THRESHOLD in table.texts:
        return [f"{THRESHOLD} is not read: a row passes only if all of its assertions hold"]
    return []
