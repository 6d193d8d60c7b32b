"""What the size of a data file, and the number of rows scored, cost a whole `quality` item.

python -m benchmarks.large_files DIR    (writes 1.1 GB for each format to the temporary folder)
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import count, islice
from pathlib import Path

import pyarrow
import pyarrow.parquet

from benchmarks.common import arguments, table
from pytest_nash.suite.files.readers import read_rows

SIZES = {"100 MB": 10**8, "1 GB": 10**9}
SUITE = """\
nash: 1
data:
  files: {validation: %s}
prompt: "summarize: {dialogue}"
reference: summary
metrics: [rougeL]
generation: {max_input_tokens: 32, max_new_tokens: 4}
"""


def write(path, real, size):
    """The real rows over and over, each made distinct, until the file has that size."""
    rows = ({key: f"{i} {real[i % len(real)][key]}" for key in ("dialogue", "summary")} for i in count())
    batches = iter(lambda: list(islice(rows, 10_000)), None)
    if path.suffix == ".parquet":
        schema = pyarrow.Table.from_pylist(next(batches)).schema
        with pyarrow.parquet.ParquetWriter(path, schema, compression="none") as writer:
            while path.stat().st_size < size:
                writer.write_table(pyarrow.Table.from_pylist(next(batches)))
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("dialogue,summary\n" if path.suffix == ".csv" else "")
        while file.tell() < size:
            if path.suffix == ".csv":
                csv.writer(file).writerows(map(dict.values, next(batches)))
            else:
                file.writelines(json.dumps(row) + "\n" for row in next(batches))


def score(file, model, rows):
    """The seconds and the peak megabytes of a run with an empty cache."""
    (file.parent / "suite.yaml").write_text(SUITE % file.name)
    options = [f"--nash-model={model}", f"--nash-candidate={model}", f"--nash-limit={rows}", "--no-nash-strict"]
    command = [sys.executable, "-m", "pytest", "suite.yaml", "-k", "quality", f"--nash-cache={file.name}-{rows}"]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*command, *options], cwd=file.parent, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit(f"Scoring {file} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def main():
    parser = arguments(__doc__, "t5-small", rows=500)
    parser.add_argument("--formats", nargs="+", default=["csv", "jsonl", "parquet"])
    args = parser.parse_args()
    real = [row for _, row in read_rows(next((args.data / "samsum").glob("train.*")))]
    lines = []
    for suffix in args.formats:
        with tempfile.TemporaryDirectory() as folder:
            files = {title: Path(folder, f"{size}.{suffix}") for title, size in SIZES.items()}
            for title, file in files.items():
                write(file, real, SIZES[title])
            runs = [("100 MB", args.rows), ("1 GB", args.rows), ("100 MB", 10 * args.rows)]
            found = [score(files[title], args.model, rows) for title, rows in runs]
        for (title, rows), (seconds, peak) in zip(runs, found, strict=True):
            more = f"{seconds / found[0][0]:.1f}x", f"{peak - found[0][1]:+.0f} MB"
            lines.append([suffix, title, rows, f"{seconds:.0f} s", f"{peak:.0f} MB", *more])
    table(["Format", "File", "Rows scored", "Time", "Peak memory", "Time against the first", "More memory"], lines)


if __name__ == "__main__":
    main()
