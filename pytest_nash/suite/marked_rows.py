"""Reading the rows that a suite's `must_pass` marks. They are all read, however few rows the looks draw."""

from dataclasses import dataclass, replace
from pathlib import Path

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.example import Example
from pytest_nash.core.text import clipped
from pytest_nash.suite import assertion_checks, cells, known_rows, preprocess, splitting
from pytest_nash.suite.columns import dig
from pytest_nash.suite.examples import NAMED_ROWS, ExampleSet, find_preambles, make_example, with_length
from pytest_nash.suite.files.rows import Row
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source

UNMARKED = ("", "false", "no", "n", "f", "off", "0", "0.0", "-")  # any other cell marks its row
INPUT_LENGTH = 40  # characters of its input in the name of a row that has no id


@dataclass(frozen=True)
class MarkedRows:
    """The rows that must pass."""

    sample: ExampleSet
    names: list[str]  # what a failure calls each example
    is_every_row: bool  # no other row can be scored


def read(suite: Suite, source: Source, family: str) -> MarkedRows:
    """Return every marked row. Raise if no row is marked, or if a marked row cannot be scored."""
    examples = []
    names = []
    unusable_places = []
    problems: list[str] = []
    columns: dict[str, None] = {}  # used as an ordered set
    is_every_row = True
    for entry in preprocess.entries_of(suite, splitting.undivided_rows(suite, source)):
        columns |= dict.fromkeys(entry.row)
        if not _is_marked(suite, entry.row, entry.place):
            is_every_row = is_every_row and make_example(suite, family, entry) is None
            continue
        example = make_example(suite, family, entry)
        if example is None:
            unusable_places.append(entry.place)
            continue
        if suite.has_assertions:
            problems += assertion_checks.problems(suite, example, entry.place)
        examples.append(with_length(example))
        names.append(_name(example, entry.place))

    assertion_checks.refuse(problems)
    if unusable_places:
        raise _unusable_error(suite, unusable_places)
    if not examples:
        raise _none_marked_error(suite, list(columns))
    keys = known_rows.numbered(example.key for example in examples)
    examples = [replace(example, key=key) for example, key in zip(examples, keys, strict=True)]
    preambles = find_preambles(suite, source, family, examples)
    sample = ExampleSet(examples, notices=[], preambles=preambles, available=len(examples))
    return MarkedRows(sample, names, is_every_row)


def _name(example: Example, place: str) -> str:
    """Return a row's id or, if it has none, its file's name, its line, and the start of its input."""
    if example.id != example.key:
        return example.id
    return f"{Path(place).name} ({clipped(example.input, INPUT_LENGTH)!r})"


def _is_marked(suite: Suite, row: Row, place: str) -> bool:
    """Tell whether `must_pass` marks a row. A row that lacks its column is not marked.

    If that column is also a `reference` column, any text marks the row, even "no" or "0".
    """
    column = suite.spec.must_pass
    if isinstance(column, bool):
        return column
    try:
        dig(row, column, place)
    except NashError:
        return False
    written = cells.texts(row, column, place)
    unmarked = ("",) if column in suite.spec.reference else UNMARKED
    return any(text.strip().casefold() not in unmarked for text in written)


def _unusable_error(suite: Suite, places: list[str]) -> NashError:
    listed = "; ".join(places[:NAMED_ROWS])
    if len(places) > NAMED_ROWS:
        listed += "; ..."
    missing = "reference" if suite.spec.reference else "input"
    return NashError(
        f"{len(places):,} row(s) must pass, but have no {missing}: {listed}. "
        f"Give each one, or name under `must_pass` in {suite.path} a column that does not mark them."
    )


def _none_marked_error(suite: Suite, columns: list[str]) -> NashError:
    column = str(suite.spec.must_pass)
    if columns and column.partition(".")[0] not in columns:
        return NashError(f"{suite.path}: must_pass: the data has no column '{column}'. {suggest(column, columns)}")
    return NashError(f"{suite.path}: must_pass: '{column}' marks no row. Write true in some rows, or remove the key.")
