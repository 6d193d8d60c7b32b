"""Excel and OpenDocument workbooks. The library holds a sheet as a full grid, so it runs in a child process."""

import json
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, first_line, suggest
from pytest_nash.store.pointers import refuse_pointer
from pytest_nash.suite.columns import matches
from pytest_nash.suite.files import child_process, headed, sheet_cells
from pytest_nash.suite.files.headed import HEAD_LINES, Records
from pytest_nash.suite.files.limits import Tally
from pytest_nash.suite.files.rows import MAX_ROW, Part, Reading, Rows, too_large, too_long

MAX_BYTES = 10**9  # of a workbook's archive, once decompressed


@dataclass(frozen=True)
class _Copy:
    """The part of a workbook that the child process has copied."""

    names: list[str]  # of all sheets
    files: dict[str, Path]  # by name and in order, for the sheets that the child has begun to copy


def sheet_names(path: Path) -> list[str]:
    with _temporary_copy(path, only=[]) as copy:
        return copy.names


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    """Yield the rows of one sheet of a workbook.

    Unless `part` names a sheet, it is the one with the wanted columns or, if none are wanted, the one with most rows.
    """
    only = None if part.sheet is None else [part.sheet]
    with _temporary_copy(part.path, only) as copy:
        if part.sheet is not None and part.sheet not in copy.names:
            raise NashError(f"{part.path} has no sheet '{part.sheet}'. {suggest(part.sheet, copy.names)}")
        sheets = {name: file for name, file in copy.files.items() if file.stat().st_size}
        if not sheets:
            return
        name = _choose_sheet(part.path, sheets, wanted)
        others = [other for other in sheets if other != name]
        if others:
            reading.notices[f"read the sheet '{name}' of {part.path.name}, and not: {', '.join(others)}"] = None
        records = _records(Part(part.path, name), sheets[name], wanted)
        yield from headed.rows(records, "Give each column a name")


def _choose_sheet(path: Path, sheets: dict[str, Path], wanted: Collection[str]) -> str:
    """Return the name of the sheet with most wanted columns or, if none are wanted, most rows. A tie is an error."""
    if len(sheets) == 1:
        return next(iter(sheets))
    scores = {}
    for name, file in sheets.items():
        if wanted:
            scores[name], _ = _find_header(file, wanted)
        else:
            scores[name] = _last_row(file)
    best_score = max(scores.values())
    best, *tied = [name for name, score in scores.items() if score == best_score]
    if tied and best_score:
        raise NashError(f"{path} has such rows in '{best}' and '{tied[0]}'. Name one, as {path.name}#{best}.")
    return best


def _last_row(file: Path) -> int:
    """Return the number of the last filled row in a sheet's copy."""
    return max(number for number, _ in sheet_cells.records(file))


def _find_header(file: Path, wanted: Collection[str]) -> tuple[int, int]:
    """Return how many wanted columns a sheet's header has, and the number of its row.

    The header is the row with most of the wanted columns. If no row has any, it is the first well filled row.
    """
    head = _head(file)
    matches_by_row = {number: matches(_column_names(cells), wanted) for number, cells in head}
    best_row = max(matches_by_row, key=lambda number: matches_by_row[number])
    if matches_by_row[best_row]:
        return matches_by_row[best_row], best_row
    filled_by_row = {number: sum(1 for name in _column_names(cells) if name) for number, cells in head}
    most = max(filled_by_row.values())
    enough = most - 1 if most > 2 else most  # a header may leave one column unnamed, but a lone cell is a title
    well_filled = [number for number, count in filled_by_row.items() if count >= enough]
    return 0, well_filled[0]


def _head(file: Path) -> list[sheet_cells.Record]:
    """Return the rows that may be a sheet's header: the first filled one, and any others among the top rows."""
    records = sheet_cells.records(file)
    head = [next(records)]
    for number, cells in records:
        if number > HEAD_LINES:
            break
        head.append((number, cells))
    return head


def _records(sheet: Part, file: Path, wanted: Collection[str]) -> Records:
    """Yield a sheet's header and the records below it, each with its place."""
    _, header_number = _find_header(file, wanted)
    for number, cells in sheet_cells.records(file):
        place = f"{sheet}, row {number}"
        characters = sum(len(cell) for cell in cells if cell and isinstance(cell, str))
        if characters > MAX_ROW:
            raise too_long(place)
        if number == header_number:
            yield place, _column_names(cells)
        elif number > header_number:
            yield place, cells


def _column_names(record: Sequence[Any]) -> list[str]:
    """Return a row's cells as names of columns, so that the number 2024.0 is named 2024."""
    return [f"{cell:.15g}" if isinstance(cell, float) else str(cell) for cell in record]


@contextmanager
def _temporary_copy(path: Path, only: list[str] | None) -> Iterator[_Copy]:
    """Copy the rows of the sheets in `only` (None for all) to a temporary folder, and yield the copy."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            refuse_pointer(path)
            tally = Tally([path])
            _check_archive(path, tally)
            child_process.run(sheet_cells, path, folder, str(tally.max_bytes), json.dumps(only))
        except child_process.TooCostlyError as error:
            begun = list(_read_copy(Path(folder)).files)
            sheet = begun[-1] if begun else None
            raise NashError(
                f"{Part(path, sheet)}: reading it needs {error}. A stray cell far from the table does that, as does a "
                "cell repeated many times. Delete what is past the table (Ctrl+End goes there), or save it as CSV."
            ) from None
        except (child_process.FailedError, zipfile.BadZipFile, OSError) as error:
            cause = first_line(error).removeprefix("python_calamine.")
            raise NashError(f"{path} is no workbook that can be read ({cause}). Save it again.") from None
        copy = _read_copy(Path(folder))
        copied_bytes = sum(file.stat().st_size for file in copy.files.values())
        tally.check_bytes(path, copied_bytes)
        yield copy


def _check_archive(path: Path, tally: Tally) -> None:
    """Refuse a workbook that is a zip archive whose declared content is too large."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_BYTES:
        raise too_large(path, MAX_BYTES)
    tally.check_bytes(path, size)


def _read_copy(folder: Path) -> _Copy:
    """Return what the child process has written to the folder, even if it was stopped."""
    listing = folder / sheet_cells.NAMES
    names = []
    if listing.exists():
        names = json.loads(listing.read_bytes() or "[]")
    files = {name: sheet_cells.sheet_file(folder, index) for index, name in enumerate(names)}
    begun = {name: file for name, file in files.items() if file.exists()}
    return _Copy(names, begun)
