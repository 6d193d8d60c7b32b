"""Copying a workbook's rows into files of JSON lines. It runs as a script, so it imports nothing of this package."""

import json
import sys
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

NAMES = "names.json"
DATE_AND_TIME_TYPES: dict[str, Any] = {"date": date, "datetime": datetime, "time": time}
Record = tuple[int, list[Any]]  # a row's number, from 1, and its cells from the first column on


def sheet_file(folder: Path, index: int) -> Path:
    """Return the path of the copy of the sheet at an index."""
    return folder / f"{index}.jsonl"


def records(file: Path) -> Iterator[Record]:
    """Yield the rows in a sheet's copy. Empty rows were not copied."""
    decoder = json.JSONDecoder(object_hook=_from_json)
    with file.open(encoding="utf-8", newline="\n") as lines:
        for line in lines:
            number, cells = decoder.decode(line)
            yield number, cells


def _to_json(cell: date | time | timedelta) -> dict[str, Any]:
    """Encode a cell of a type that JSON lacks: a date, a time or a duration."""
    if isinstance(cell, timedelta):
        return {"kind": "timedelta", "value": [cell.days, cell.seconds, cell.microseconds]}
    return {"kind": type(cell).__name__, "value": cell.isoformat()}


def _from_json(cell: dict[str, Any]) -> Any:
    """Decode a cell that `_to_json` encoded."""
    if cell["kind"] == "timedelta":
        return timedelta(*cell["value"])
    return DATE_AND_TIME_TYPES[cell["kind"]].fromisoformat(cell["value"])


def _filled_rows(sheet: Any) -> Iterator[Record]:
    """Yield the rows of a sheet that are not empty."""
    if sheet.start is None:
        return
    empty_columns = sheet.start[1]  # to the left of the first filled cell
    margin = [""] * empty_columns
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if cells.count("") == len(cells):  # far quicker than the test below
            continue
        if any(str(cell).strip() for cell in cells):
            yield number, margin + cells[-sheet.width :]


def _copy(path: str, folder: Path, max_bytes: int, only: list[str] | None) -> None:
    """Write the sheets' names, and the rows of the sheets in `only` (None for all). Stop once past `max_bytes`."""
    from python_calamine import CalamineWorkbook

    workbook = CalamineWorkbook.from_path(path)
    (folder / NAMES).write_text(json.dumps(workbook.sheet_names), encoding="utf-8")
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_to_json)
    written = 0
    for index, name in enumerate(workbook.sheet_names):
        if only is not None and name not in only:
            continue
        with sheet_file(folder, index).open("wb") as file:
            for record in _filled_rows(workbook.get_sheet_by_name(name)):
                line = encoder.encode(record) + "\n"
                written += file.write(line.encode())
                if written > max_bytes:
                    return


if __name__ == "__main__":
    _copy(path=sys.argv[1], folder=Path(sys.argv[2]), max_bytes=int(sys.argv[3]), only=json.loads(sys.argv[4]))
