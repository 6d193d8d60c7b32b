"""Matching a table of saved outputs with a suite's rows: by id, and by the columns that the prompt names."""

import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from pytest_nash.core import json_values
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.model import Output
from pytest_nash.core.text import clipped
from pytest_nash.suite import cells, chats, columns, examples, known_rows, preprocess, splitting
from pytest_nash.suite.files.rows import Reading, Row, Rows, blank
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import Source, files_by_split

MANY = 0.05  # more than this share of missing, extra or repeated rows, and more than one, is an error
HEAD_ROWS = 1000  # which show the table's columns
Key = tuple[str, ...]


@dataclass(frozen=True)
class Recording:
    """A column's outputs for a suite's rows, and the rows that did not match."""

    outputs: dict[str, Output]  # by the example's key
    missing: dict[str, str]  # the place of each of the suite's rows that has none, by its key
    extra: list[str]  # the places of the table's rows that the suite lacks
    repeated: list[str]  # the places of those that give a row a further output

    def notices(self, is_reference: bool) -> Iterator[str]:
        if self.missing:
            effect = "are left out" if is_reference else "count as empty"
            yield f"has no output for {len(self.missing):,} row(s), which {effect}: {_named([*self.missing.values()])}"
        if self.extra:
            yield f"has {len(self.extra):,} row(s) that the suite lacks: {_named(self.extra)}"
        if self.repeated:
            yield f"repeats {len(self.repeated):,} row(s), whose first output counts: {_named(self.repeated)}"


@dataclass(frozen=True)
class _Matching:
    """The columns by which a row is known in both tables."""

    id_column: str | None
    asked: Sequence[str]
    chat_column: str | None

    @property
    def columns(self) -> list[str]:
        return [self.id_column, *self.asked] if self.id_column else list(self.asked)

    def key(self, row: Row, place: str) -> Key:
        texts = [" ".join(cells.asked_texts(row, column, place, self.chat_column)) for column in self.columns]
        return tuple(" ".join(unicodedata.normalize("NFC", text).split()) for text in texts)


def read(suite: Suite, source: Source, family: str, path: Path, column: str, is_reference: bool) -> Recording:
    """Match a table's outputs with the suite's rows. Raise if many rows are missing, extra or repeated.

    A blank cell of the reference model is missing. As an output it would score 0, and so flatter the candidate.
    """
    entries = preprocess.entries_of(suite, splitting.undivided_rows(suite, source))
    first = next(entries, None)
    id_column = examples.id_column(suite, first.row) if first else None
    asked = examples.asked_columns(suite, family)
    rows = _rows(suite, source, path, (*suite.columns, *filter(None, [id_column]), column), column)
    head = list(islice(rows, HEAD_ROWS))
    matching = _matching(suite, path, head, column, id_column, asked)

    saved: dict[Key, deque[tuple[str, Output]]] = defaultdict(deque)
    for place, row in chain(head, rows):
        saved[matching.key(row, place)].append((place, _output(row, column, place)))
    table_rows = sum(len(found) for found in saved.values())

    outputs: dict[str, Output] = {}
    latest: dict[Key, Output] = {}
    occurrences = Counter[str]()
    for entry in chain([first] if first else [], entries):
        key = matching.key(entry.row if entry.suffix else entry.record, entry.place)
        if key in latest and not matching.asked:
            raise NashError(
                f"{entry.place}: another row has this {id_column}, so it cannot tell which output is whose. "
                f"Give {path} the prompt's columns too."
            )
        if saved.get(key):  # rows that are asked alike take the table's outputs in turn, or share its last
            _, latest[key] = saved[key].popleft()
        if key in latest:
            example_key = known_rows.next_number(entry.key, occurrences)
            if not is_reference or latest[key].text or latest[key].tool_calls:
                outputs[example_key] = latest[key]

    missing, scored_rows = _missing(suite, source, family, outputs)
    extra = [place for key, left in saved.items() if key not in latest for place, _ in left]
    repeated = [place for key, left in saved.items() if key in latest for place, _ in left]
    known_by = f"Rows are matched by {' and '.join(matching.columns)}"
    for found, total, problem, remedy in (
        ([*missing.values()], scored_rows, f"of the suite's rows have no output in {path}", "Add them"),
        (extra, table_rows, f"rows of {path} are not in the suite", "Remove them"),
        (repeated, table_rows, f"rows of {path} repeat an earlier one", "Keep one output for each row"),
    ):
        if len(found) > max(1, MANY * total):
            raise NashError(f"{len(found):,} {problem}: {_named(found)}. {known_by}. {remedy}, or mend those columns.")
    return Recording(outputs, missing, extra, repeated)


def _rows(suite: Suite, source: Source, path: Path, wanted: tuple[str, ...], column: str) -> Rows:
    """Read the table as the suite's own files are read, but with the outputs left as text."""
    if not path.exists():
        raise NashError(f"{path} does not exist. Name the table of saved outputs, as recorded:FILE#COLUMN.")
    own_files = [part.path.resolve() for parts in source.files.values() for part in parts]
    is_own = path.resolve() in own_files
    literals = {**source.reading.literals, column: False} if "." not in column else source.reading.literals
    reading = Reading(source.reading.encoding if is_own else None, literals, source.reading.labelled)
    files = files_by_split({"validation": path}, reading)
    return Source("files", str(path), files, reading, header=source.header if is_own else ()).rows("validation", wanted)


def _matching(
    suite: Suite, path: Path, head: Sequence[tuple[str, Row]], column: str, id_column: str | None, asked: Sequence[str]
) -> _Matching:
    """Choose the columns to match by: the id and the prompt's, as far as the table has them."""
    if not head:
        raise NashError(f"{path} has no rows. Save the outputs again.")
    header = dict.fromkeys(name for _, row in head for name in row)

    def has(name: str) -> bool:
        return name in header or columns.read_by(name)[-1].partition(".")[0] in header

    if not has(column):
        raise NashError(f"{path} has no column '{column}'. {suggest(column, header)}")
    if column in suite.spec.reference:
        raise NashError(f"'{column}' is the suite's reference, so it would score itself. Name the column of outputs.")
    # An id alone would pair the wrong rows of a table that was numbered anew, so the prompt's columns count too.
    has_id = id_column is not None and has(id_column)
    has_prompt = bool(asked) and all(map(has, asked))
    if not has_id and not has_prompt:
        wanted = " or ".join(filter(None, [id_column, " and ".join(asked)])) or "an id, which the suite names as `id`"
        raise NashError(f"{path} has nothing to match its rows by. Give it the suite's {wanted}.")
    return _Matching(id_column if has_id else None, [name for name in asked if has(name)], suite.spec.messages)


def _output(row: Row, column: str, place: str) -> Output:
    """Read a cell as an output: a text, a logged reply with its tool calls, or a JSON value."""
    cell: Any = columns.dig(row, column, place)
    if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], str):
        [cell] = cell
    if isinstance(cell, dict) and cell.get("role") == "assistant":
        reply = chats.response(row, column, place)
        return Output(reply.content, tool_calls=reply.tool_calls) if reply else Output("")
    if isinstance(cell, dict | list):
        return Output(json_values.written(cell))
    return Output("" if blank(cell) else cells.texts({column: cell}, column, place)[0].strip())


def _missing(suite: Suite, source: Source, family: str, outputs: dict[str, Output]) -> tuple[dict[str, str], int]:
    """Return the place of each row that is scored and has no output, by its key, and the number of all rows."""
    missing = {}
    occurrences = Counter[str]()
    for entry in preprocess.entries(suite, source, "validation"):
        key = known_rows.next_number(entry.key, occurrences)
        example = None if key in outputs else examples.make_example(suite, family, entry)
        if example:
            has_id = example.id != example.key
            missing[key] = clipped(example.id, 60) if has_id else entry.place
    return missing, occurrences.total()


def _named(places: Sequence[str]) -> str:
    more = "; ..." if len(places) > examples.NAMED_ROWS else ""
    return "; ".join(places[: examples.NAMED_ROWS]) + more
