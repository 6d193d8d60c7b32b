"""What ten times the rows cost in time and in the baseline's size, when every row is scored.

python -m benchmarks.baselines

The model is a program that copies its input, so nearly all the time is the plugin's own.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import table

SUITE = 'nash: 1\ndata: {files: {validation: rows.jsonl}}\nprompt: "{text}"\nreference: target\nmetrics: [f1]\n'
PROGRAM = """\
import json, sys
for line in sys.stdin:
    outputs = [" ".join(text.split()[: int(sys.argv[1]) + len(text) % 2]) for text in json.loads(line)["inputs"]]
    print(json.dumps({"outputs": outputs}), flush=True)
"""


def write_rows(file, count):
    rng = random.Random(0)
    texts = (" ".join(f"w{rng.randrange(2000)}" for _ in range(10)) for _ in range(count))
    file.write_text("".join(json.dumps({"id": n, "text": text, "target": text}) + "\n" for n, text in enumerate(texts)))


def gate(project, rows, words, exit_code, *options):
    """Return the seconds of one quality run."""
    command = [sys.executable, "-m", "pytest", "suite.yaml", "-k", "quality", "--nash-method=none", "--nash-strict"]
    command += [f"--nash-model=command:{sys.executable} copy_text.py {words}", "--nash-name=copy"]
    command += [f"--nash-limit={rows}", "--nash-cache=cache", *options]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if done.returncode != exit_code:
        raise SystemExit(done.stdout)
    return time.perf_counter() - start


def measure(rows):
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "suite.yaml").write_text(SUITE)
        (project / "copy_text.py").write_text(PROGRAM)
        write_rows(project / "rows.jsonl", rows)
        storing = gate(project, rows, 8, 0, "--nash-update")
        [baseline] = project.glob("baselines/*/*/*")
        write_rows(project / "rows.jsonl", rows + rows // 100)
        return storing, gate(project, rows, 7, 1), baseline.stat().st_size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000, 100_000])
    lines = []
    before = None
    for rows in parser.parse_args().rows:
        figures = measure(rows)
        cells = [f"{figure:.2f}" for figure in figures]
        if before:
            cells = [f"{cell} ({now / then:.1f}x)" for cell, now, then in zip(cells, figures, before, strict=True)]
        lines.append([f"{rows:,}", *cells])
        before = figures
    table(["Rows", "Storing, s", "Failing on edited data, s", "Baseline, MB"], lines)


if __name__ == "__main__":
    main()
