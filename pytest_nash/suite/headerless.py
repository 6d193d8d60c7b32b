"""Rows from a CSV or TSV file that has no header, such as MMLU's, under the names that a suite gives."""

import csv
from collections.abc import Sequence
from itertools import chain

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files import compression, delimited, headed
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.files.headed import Records
from pytest_nash.suite.files.readers import reader
from pytest_nash.suite.files.rows import MAX_ROW, Part, Reading, Rows


def read(part: Part, header: Sequence[str], reading: Reading) -> Rows:
    """Read every line as a row, with `header` for the names of its columns. The cells stay text."""
    if reader(part.path) is not delimited.read:
        raise NashError(f"{part}: `data.header` is for CSV and TSV files. Remove it.")
    header_record = ("`data.header`", list(header))
    with_header: Records = chain([header_record], records(part, reading))
    return headed.rows(with_header, "Give `data.header` a name for each cell")


def records(part: Part, reading: Reading) -> Records:
    """Yield the place and the cells of each record that is not empty."""
    path = part.path
    delimiter = "," if compression.suffix(path) == ".csv" else "\t"
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW + 1))
    try:
        with open_text(path, reading) as file:
            lines = delimited.lines_of(file, path)
            yield from delimited.records(lines, {"delimiter": delimiter}, path, start=0)
    except OSError as error:
        raise NashError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
