"""What ten times the rows cost in each form that is streamed: drawing a sample, in a process of its own.

python -m benchmarks.reading DIR    (Linux)
"""

import argparse
import gzip
import json
import lzma
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import pandas
import pyarrow

from benchmarks.common import table
from pytest_nash.suite.files.readers import read_rows

SUITE = 'nash: 1\ndata: {files: {validation: %s}}\nprompt: "{text}"\nreference: target\nmetrics: [rougeL]\n'
DRAW = """
import re, sys, time
from pathlib import Path
import pyarrow.parquet
from pytest_nash.suite.examples import validation_sample
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import declared_source
start, suite = time.perf_counter(), load_suite(Path(sys.argv[1]))
rows = validation_sample(suite, declared_source(suite, None), "t5", 128).available
print(rows, time.perf_counter() - start, re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
"""


def write(frame, folder):
    """Returns the names of the forms."""
    frame.to_csv(folder / "a.csv", index=False)
    frame.assign(target=frame.target.map(lambda text: [text, "other"])).to_csv(folder / "lists.csv", index=False)
    frame.to_json(folder / "a.jsonl", orient="records", lines=True)
    frame.to_json(folder / "a.json", orient="records")
    (folder / "a.csv.gz").write_bytes(gzip.compress((folder / "a.csv").read_bytes(), 1))
    (folder / "a.jsonl.xz").write_bytes(lzma.compress((folder / "a.jsonl").read_bytes(), preset=0))
    (folder / "a.jsonl.zst").write_bytes(pyarrow.compress((folder / "a.jsonl").read_bytes(), "zstd"))
    frame.to_parquet(folder / "a.parquet")
    datasets.Dataset.from_pandas(frame).save_to_disk(folder / "saved")
    (folder / "shards").mkdir()
    for start in range(0, len(frame), 5000):
        frame[start : start + 5000].to_parquet(folder / f"shards/part-{start:07}.parquet")
    for suffix, column in (("source", "text"), ("target", "target")):
        (folder / f"a.{suffix}").write_text("".join(f"{json.dumps(text)}\n" for text in frame[column]))
    return [
        "a.csv",
        "lists.csv",
        "a.jsonl",
        "a.json",
        "a.csv.gz",
        "a.jsonl.xz",
        "a.jsonl.zst",
        "a.parquet",
        "saved",
        "shards",
        "a.source",
    ]


def draw(folder, name, rows):
    (folder / "suite.yaml").write_text(SUITE % name)
    read, seconds, kilobytes = subprocess.check_output([sys.executable, "-c", DRAW, folder / "suite.yaml"]).split()
    if int(read) != rows:
        sys.exit(f"{name} gave {int(read)} rows, not {rows}.")
    return float(seconds), int(kilobytes) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()
    real, found = [row for _, row in read_rows(next((args.data / "samsum").glob("train.*")))], {}
    for rows in (args.rows, 10 * args.rows):
        pairs = ((f"{n} {real[n % len(real)]['dialogue']}", real[n % len(real)]["summary"]) for n in range(rows))
        with tempfile.TemporaryDirectory() as folder:
            for name in write(pandas.DataFrame(pairs, columns=["text", "target"]), Path(folder)):
                found.setdefault(name, []).append(draw(Path(folder), name, rows))
    lines = [
        [name, f"{b[0]:.1f} s", f"{b[0] / a[0]:.1f}x", f"{b[1]:.0f} MB", f"{b[1] - a[1]:+.0f} MB"]
        for name, (a, b) in found.items()
    ]
    table(["Form", "Time", "Against a tenth", "Peak memory", "Against a tenth"], lines)


if __name__ == "__main__":
    main()
