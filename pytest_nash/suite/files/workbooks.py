"""Excel and OpenDocument workbooks. A sheet is read whole."""

import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from pytest_nash.core.errors import NashError, first_line, suggest
from pytest_nash.suite.columns import matches
from pytest_nash.suite.files import headed
from pytest_nash.suite.files.headed import HEAD_LINES
from pytest_nash.suite.files.rows import Part, Reading, Rows, blank, too_large

MAX_BYTES = 10**9
Cells = Sequence[Sequence[Any]]


def sheet_names(path: Path) -> list[str]:
    with _opened(path) as workbook:
        return list(workbook.sheet_names)


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    """Unless a sheet is named: the one that has the wanted columns or, if none are, the one with most rows."""
    with _opened(part.path) as workbook:
        if part.sheet is not None and part.sheet not in workbook.sheet_names:
            raise NashError(f"{part.path} has no sheet '{part.sheet}'. {suggest(part.sheet, workbook.sheet_names)}")
        names = workbook.sheet_names if part.sheet is None else [part.sheet]
        sheets = {name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    if not (sheets := {name: cells for name, cells in sheets.items() if cells}):
        return
    fits = {name: _header(cells, wanted)[0] if wanted else len(cells) for name, cells in sheets.items()}
    [name, *equals] = (name for name in fits if fits[name] == max(fits.values()))
    if equals and fits[name]:
        raise NashError(
            f"{part.path} has such rows in '{name}' and '{equals[0]}'. Name one, as {part.path.name}#{name}."
        )
    if others := [other for other in sheets if other != name]:
        reading.notices[f"read the sheet '{name}' of {part.path.name}, and not: {', '.join(others)}"] = None
    cells, start = sheets[name], _header(sheets[name], wanted)[1]
    records = (
        (f"{part.path}#{name}, row {number}", _names(record) if number == start + 1 else record)
        for number, record in enumerate(cells[start:], start + 1)
        if not all(map(blank, record))
    )
    yield from headed.rows(records, "Give each column a name")


def _header(cells: Cells, wanted: Collection[str]) -> tuple[int, int]:
    """How many wanted columns it has, and its row. Failing those, it is the first row that is well filled."""
    head = list(map(_names, cells[:HEAD_LINES]))
    found, filled = [matches(row, wanted) for row in head], [sum(map(bool, row)) for row in head]
    enough = max(filled) - (max(filled) > 2)
    return max(found), found.index(max(found)) if max(found) else next(n for n, c in enumerate(filled) if c >= enough)


def _names(record: Sequence[Any]) -> list[str]:
    return [f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in record]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise too_large(path, MAX_BYTES)
        with CalamineWorkbook.from_path(str(path)) as workbook:
            yield workbook
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise NashError(f"{path} is no workbook that can be read ({first_line(error)}). Save it again.") from None
