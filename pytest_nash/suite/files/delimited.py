"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from pytest_nash.core.errors import NashError
from pytest_nash.suite.columns import matches
from pytest_nash.suite.files import compression, headed
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.files.headed import HEAD_LINES, Records
from pytest_nash.suite.files.limits import Tally
from pytest_nash.suite.files.rows import MAX_ROW, Part, Reading, Rows, too_long

DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 5_000_000
ONE_SPACE = re.compile(r" \S")
# A TSV cell that opens with a quote, but is not a properly quoted text.
BADLY_QUOTED = re.compile(r'(?:^|\t) *"(?!(?:[^"\t]|"")*+"(?:\t|$))')


@dataclass(frozen=True)
class _RecordSpan:
    """The lines that one record takes among a file's first lines."""

    start: int  # the index of its first line
    lines: int
    filled_cells: int


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    """Yield the rows of a CSV or TSV file, after finding its delimiter, its header and how it quotes."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW + 1))
    path = part.path
    with open_text(path, reading) as file:

        def lines_from(start: int) -> Iterator[str]:
            file.seek(0)
            return islice(lines_of(file, path), start, None)

        head = _head(lines_from(0))
        prefer_tabs = compression.suffix(path) != ".csv"
        delimiter, start = _find_header(head, prefer_tabs, wanted)
        dialect: dict[str, Any] = {"delimiter": delimiter, "quoting": csv.QUOTE_MINIMAL}
        if delimiter == "\t" and _quotes_are_text(lines_from(start), path, start):
            dialect["quoting"] = csv.QUOTE_NONE
        dialect["skipinitialspace"] = _is_padded(head[start:], dialect)
        remedy = f"Quote a cell that holds {delimiter!r} or a line break, and remove any line that is no row"
        yield from headed.rows(records(lines_from(start), dialect, path, start), remedy)


def _head(lines: Iterable[str]) -> list[str]:
    """Return the first lines, which hold the header: fewer of them if they are very long."""
    head = []
    size = 0
    for line in islice(lines, HEAD_LINES):
        head.append(line)
        size += len(line)
        if size > HEAD_CHARACTERS:
            break
    return head


def _is_padded(head: list[str], dialect: dict[str, Any]) -> bool:
    """Return whether a space after a delimiter is padding, as people type it, and not part of the cell."""
    try:
        with_spaces = [row for row in csv.reader(head, **dialect, skipinitialspace=False) if any(row)]
        without_spaces = [row for row in csv.reader(head, **dialect, skipinitialspace=True) if any(row)]
    except csv.Error:  # reading the file will raise the same error, and explain it
        return False
    if [len(row) for row in with_spaces] != [len(row) for row in without_spaces]:
        return True  # as when a space stands before an opening quote
    header = with_spaces[0] if with_spaces else []
    if any(name.startswith(" ") for name in header):
        return True
    rows = with_spaces[1:]
    cells_after_delimiter = [cell for row in rows for cell in row[1:] if cell]
    padded = [cell for cell in cells_after_delimiter if ONE_SPACE.match(cell)]
    return 2 * len(padded) > len(cells_after_delimiter)


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """Yield the lines of a file. A line that is too long for a row is refused before all of it is read."""
    number = 0
    while line := file.readline(MAX_ROW + 1):
        number += 1
        if len(line) > MAX_ROW:
            raise too_long(f"{path}:{number}")
        yield line


def _find_header(head: list[str], prefer_tabs: bool, wanted: Collection[str]) -> tuple[str, int]:
    """Return the delimiter, and the index of the header's line.

    The header is the line with most of the wanted columns. If no line has any, it is the first well filled line of
    the longest table. The earlier delimiter and the earlier line win a tie.
    """
    delimiters = list(DELIMITERS)
    if prefer_tabs:
        delimiters.remove("\t")
        delimiters.insert(0, "\t")

    best = (delimiters[0], 0)
    most_columns = 0
    for delimiter in delimiters:
        for start, line in enumerate(head):
            column_count = matches(set(_cells(line, delimiter)), wanted)
            if column_count > most_columns:
                most_columns = column_count
                best = (delimiter, start)
    if most_columns:
        return best

    tables = {delimiter: _longest_table(head, delimiter) for delimiter in delimiters}
    delimiter = max(delimiters, key=lambda candidate: _line_count(tables[candidate]))
    return delimiter, _first_well_filled(tables[delimiter])


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _longest_table(head: list[str], delimiter: str) -> list[_RecordSpan]:
    """Group the records by width, and return the group with most lines. A record needs two filled cells."""
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    by_width: dict[int, list[_RecordSpan]] = {}
    start = 0
    width = 0  # of the last record that counted
    with suppress(csv.Error):
        for cells in reader:
            filled_cells = sum(1 for cell in cells if cell.strip())
            span = _RecordSpan(start, reader.line_num - start, filled_cells)
            is_cut = reader.line_num == HEAD_LINES and span.lines > 1  # a cell goes on past the head
            if is_cut and width:  # its own width is unknown, so it counts with the record before it
                by_width[width].append(span)
            elif filled_cells > 1:
                width = len(cells)
                by_width.setdefault(width, []).append(span)
            start = reader.line_num
    return max(by_width.values(), key=_line_count, default=[])


def _line_count(table: list[_RecordSpan]) -> int:
    return sum(span.lines for span in table)


def _first_well_filled(table: list[_RecordSpan]) -> int:
    """Return the line index of the first record that is within one filled cell of the fullest, or else 0."""
    most = max((span.filled_cells for span in table), default=0)
    for span in table:
        if span.filled_cells >= most - 1:
            return span.start
    return 0


def _quotes_are_text(lines: Iterable[str], path: Path, start: int) -> bool:
    """Return whether a TSV file's quotation marks are text: each line is a whole row, and some quote is unpaired."""
    tab_counts = set()
    has_stray_quote = False
    tally = Tally([path])
    name = str(path)
    for number, line in enumerate(lines, start + 1):
        place = f"{name}:{number}"
        if not line.strip():
            tally.add_empty_row(place)
            continue
        tally.add_row(place)
        tab_counts.add(line.count("\t"))
        if not has_stray_quote and '"' in line:
            has_stray_quote = bool(BADLY_QUOTED.search(line.rstrip("\r\n")))
        if len(tab_counts) > 1:
            return False
    has_one_column = tab_counts == {0}
    return has_stray_quote and not has_one_column


def records(lines: Iterable[str], dialect: dict[str, Any], path: Path, start: int) -> Records:
    """Yield each non-empty record with its place. `start` is the number of lines in the file before `lines`."""
    first_line = start + 1  # of the record that is being read
    record_size = 0
    tally = Tally([path])
    name = str(path)

    def limited_lines() -> Iterator[str]:
        """Yield the lines, and raise an error as soon as one record has taken too many characters."""
        nonlocal record_size
        for line in lines:
            record_size += len(line)
            if record_size > MAX_ROW:
                raise too_long(f"{path}:{first_line}", "Shorten it, or close the quote that opens in it")
            yield line

    reader = csv.reader(limited_lines(), strict=True, **dialect)
    try:
        for cells in reader:
            place = f"{name}:{first_line}"
            next_line = start + reader.line_num + 1
            line_count = next_line - first_line
            if "".join(cells).strip():
                tally.add_row(place)
                tally.add_values(place, len(cells) + line_count)  # a line in a cell costs as much as a cell
                yield place, cells
            else:
                tally.add_empty_row(place)
                tally.add_values(place, line_count)
            first_line = next_line
            record_size = 0
    except csv.Error as error:
        raise NashError(
            f"{path}:{first_line}: {error}. Close each quote, and double a quote that is inside quotes."
        ) from None
