"""Parallel text: a file for each column and a line for each row, as in val.source and val.target."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files import compression
from pytest_nash.suite.files.delimited import lines_of
from pytest_nash.suite.files.encodings import REMEDY, open_text
from pytest_nash.suite.files.rows import Part, Reading, Rows

# The suffix of a column's file: a role, or a language such as .en or .pt-BR. Suffixes such as .md are no languages.
COLUMN = re.compile(r"\.(source|target|src|tgt|ref|(?!md|py|sh|js|db)[a-z]{2}([-_][A-Za-z]{2,4})?)")
NAMES = {"src": "source", "tgt": "target", "ref": "target"}


def files(path: Path) -> list[Path]:
    """Return the set of parallel files that the path belongs to, or an empty list if there are fewer than two."""
    bare_path = compression.bare(path)
    if not COLUMN.fullmatch(bare_path.suffix) or not path.is_file():
        return []
    found = []
    for file in sorted(path.parent.iterdir()):
        bare_file = compression.bare(file)
        if bare_file.stem == bare_path.stem and COLUMN.fullmatch(bare_file.suffix):
            found.append(file)
    return found if len(found) > 1 else []


def read(part: Part, wanted: Collection[str], reading: Reading) -> Rows:
    """Yield a row for each line, with a column from each of the parallel files."""
    paths = files(part.path)
    names = [_column_name(path, wanted) for path in paths]
    if len(set(names)) < len(names):
        listed = ", ".join(path.name for path in paths)
        raise NashError(f"{part.path.parent} has two files for one column, among {listed}. Keep one.")
    with ExitStack() as stack:
        columns = []
        for path in paths:
            file = stack.enter_context(open_text(path, reading, newline="\n"))
            columns.append(lines_of(file, path))
        for number, lines in enumerate(zip_longest(*columns), 1):
            _check_lines(paths, lines, number)
            row = {name: (line or "").rstrip("\r\n") for name, line in zip(names, lines, strict=True)}
            yield f"{part.path}:{number}", row


def _column_name(path: Path, wanted: Collection[str]) -> str:
    """Return the name of a file's column, which its suffix gives. `source` becomes `text` if only that is wanted."""
    suffix = compression.bare(path).suffix.removeprefix(".")
    if suffix in wanted:
        return suffix
    name = NAMES.get(suffix, suffix)
    if name == "source" and "text" in wanted and "source" not in wanted:
        return "text"
    return name


def _check_lines(paths: Sequence[Path], lines: Sequence[str | None], number: int) -> None:
    """Refuse a row's lines if one is wrongly decoded, or if a file has ended (its line is None) before the others."""
    for path, line in zip(paths, lines, strict=True):
        # UTF-16 that has no byte order mark and starts outside ASCII is taken for UTF-8. Other formats then fail to
        # find their header, but here only the zero bytes show the mistake.
        if line and (line.startswith("\0") or line.endswith("\0\n")):
            raise NashError(f"{path}:{number}: this line ends or starts with a zero byte. {REMEDY}.")
    if None in lines and any(line and line.strip() for line in lines):
        ended = paths[lines.index(None)]
        raise NashError(f"{ended} ends at line {number - 1}, before the files beside it. Give each a line a row.")
