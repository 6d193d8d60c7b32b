"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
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
BADLY_QUOTED = re.compile(r'(?:^|\t) *"(?!(?:[^"\t]|"")*+"(?:\t|$))')


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW + 1))
    with open_text(path := part.path, reading) as file:

        def lines(start: int = 0) -> Iterator[str]:
            file.seek(0)
            return islice(lines_of(file, path), start, None)

        head = _head(lines())
        delimiter, start = _header(head, compression.suffix(path) != ".csv", wanted)
        quoted = delimiter != "\t" or not _never_quoted(lines(start), path, start)
        dialect: dict[str, Any] = {"delimiter": delimiter, "quoting": csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE}
        dialect["skipinitialspace"] = _is_padded(head[start:], dialect)
        remedy = f"Quote a cell that holds {delimiter!r} or a line break, and remove any line that is no row"
        yield from headed.rows(records(lines(start), dialect, path, start), remedy)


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
    """Whether a space after a delimiter is there for the eye, as people type it, and is no part of the cell."""
    try:
        tight, loose = ([*filter(any, csv.reader(head, **dialect, skipinitialspace=skip))] for skip in (False, True))
    except csv.Error:  # which reading the file will explain
        return False
    if list(map(len, tight)) != list(map(len, loose)) or any(cell.startswith(" ") for row in tight[:1] for cell in row):
        return True
    cells = [cell for row in tight[1:] for cell in row[1:] if cell]
    return 2 * sum(bool(ONE_SPACE.match(cell)) for cell in cells) > len(cells)


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_ROW + 1), ""), 1):
        if len(line) > MAX_ROW:
            raise too_long(f"{path}:{number}")
        yield line


def _header(head: list[str], tabs: bool, wanted: Collection[str]) -> tuple[str, int]:
    """The delimiter and the line with most of the wanted columns. Failing that, the first of the table's width."""
    options, delimiters = [], dict.fromkeys("\t" * tabs + DELIMITERS)
    for delimiter in delimiters:
        records = (set(_cells(line, delimiter)) for line in head)
        options += [(matches(cells, wanted), delimiter, start) for start, cells in enumerate(records)]
    found, delimiter, start = max(options, key=lambda option: option[0], default=(0, ",", 0))
    if found:
        return delimiter, start
    return max((_table(head, each) for each in delimiters), key=lambda t: t[0])[1:]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _table(head: list[str], delimiter: str) -> tuple[int, str, int]:
    """How many lines the records of the commonest width above one take, and where the first well filled one starts."""
    reader, start, width = csv.reader(head, delimiter=delimiter, skipinitialspace=True), 0, 0
    by_width: dict[int, list[tuple[int, int, int]]] = {}
    with suppress(csv.Error):
        for cells in reader:
            lines, filled = reader.line_num - start, sum(bool(cell.strip()) for cell in cells)
            is_cut = reader.line_num == HEAD_LINES and lines > 1  # a cell goes on past the head
            if filled > 1 or (is_cut and width):
                width = width if is_cut and width else len(cells)
                by_width.setdefault(width, []).append((start, filled, lines))
            start = reader.line_num
    records = max(by_width.values(), key=lambda found: sum(lines for *_, lines in found), default=[])
    most = max((filled for _, filled, _ in records), default=0)
    first = next((start for start, filled, _ in records if filled >= most - 1), 0)
    return sum(lines for *_, lines in records), delimiter, first


def _never_quoted(lines: Iterable[str], path: Path, start: int) -> bool:
    """Whether a TSV file's quotation marks are text: each line is a whole row, and some quote does not pair up."""
    widths, stray = set(), False
    tally = Tally([path])
    name = str(path)
    for number, line in enumerate(lines, start + 1):
        if not line.strip():
            tally.add_empty_row(f"{name}:{number}")
        else:
            tally.add_row(f"{name}:{number}")
            widths.add(line.count("\t"))
            stray = stray or ('"' in line and bool(BADLY_QUOTED.search(line.rstrip("\r\n"))))
        if len(widths) > 1:
            return False
    return stray and widths != {0}


def records(lines: Iterable[str], dialect: dict[str, Any], path: Path, start: int) -> Records:
    """Those that are not empty, each with the line that it starts on."""
    line, size = start + 1, 0
    tally = Tally([path])
    name = str(path)

    def counted() -> Iterator[str]:
        nonlocal size
        for text in lines:
            if (size := size + len(text)) > MAX_ROW:
                raise too_long(f"{path}:{line}", "Shorten it, or close the quote that opens in it")
            yield text

    reader = csv.reader(counted(), strict=True, **dialect)
    try:
        for cells in reader:
            place = f"{name}:{line}"
            following = start + reader.line_num + 1
            if "".join(cells).strip():
                tally.add_row(place)
                tally.add_values(place, len(cells) + following - line)  # a line in a cell costs as much as a cell
                yield place, cells
            else:
                tally.add_empty_row(place)
                tally.add_values(place, following - line)
            line = following
            size = 0
    except csv.Error as error:
        raise NashError(
            f"{path}:{line}: {error}. Close each quote, and double a quote that is inside quotes."
        ) from None
