"""Refusing, before any model runs, a suite whose assertions cannot all be checked."""

from collections.abc import Iterator, Sequence

from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.text import clipped
from pytest_nash.suite import assertions, cells
from pytest_nash.suite.schema.suite import Suite

NAMED_PROBLEMS = 10  # the most problems that an error lists


def check_keys(suite: Suite) -> None:
    """Raise if the suite has no assertions to read, or a key that would take them for right outputs."""
    spec = suite.spec
    if not spec.reference:
        raise NashError(f"{suite.path}: `assertions` needs `reference`, the columns that hold them. Add it.")
    has_labels = any(vars(spec.labels).values())  # for any family
    if has_labels:
        raise NashError(f"{suite.path}: `labels` does not go with `assertions`, which are no classes. Remove it.")
    has_shots_from_rows = any(strategy.shots and not strategy.shots.file for strategy in spec.strategies)
    if has_shots_from_rows:
        raise NashError(f"{suite.path}: assertions are no answers to show as `shots`. Give `shots` a `file`.")


def problems(suite: Suite, example: Example, place: str) -> Iterator[str]:
    """Yield a line for each of a row's assertions that cannot be checked, or that `reference` leaves out."""
    for cell in example.targets:
        try:
            assertions.parse(cell, example.row)
        except NashError as error:
            yield f"{place}: {clipped(cell, assertions.SHOWN_LENGTH)!r}: {error}"
    reference = suite.spec.reference
    if not any(assertions.COLUMN.fullmatch(column) for column in reference):
        return
    for column, value in example.row.items():
        if assertions.COLUMN.fullmatch(str(column)) and column not in reference and cells.text(value).strip():
            yield f"{place}: the column '{column}' is not under `reference` in {suite.path}, so add it there"


def refuse(found: Sequence[str]) -> None:
    """Raise an error that lists these problems, if there are any."""
    if not found:
        return
    lines = [f"{len(found):,} assertion(s) cannot be checked:"]
    lines += [f"  {problem}" for problem in found[:NAMED_PROBLEMS]]
    if len(found) > NAMED_PROBLEMS:
        lines.append(f"  and {len(found) - NAMED_PROBLEMS:,} more")
    lines.append(f"Rewrite or delete each. The kinds are {', '.join(assertions.TESTS)}, and each with not- before it.")
    raise NashError("\n".join(lines))
