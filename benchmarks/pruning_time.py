"""Pruning's time and retention beside those of another revision: python -m benchmarks.pruning_time DIR REVISION

The two prune at once, each on one thread, so that both meet the same machine. This revision then scores both models.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import common
from pytest_nash.gate import intervals
from pytest_nash.models import checkpoint

ROOT = Path(__file__).parents[1]


def pruned_by(source, args, out):
    """Returns the seconds."""
    options = [
        f"--nash-model={args.model}",
        "--sparsity=0.6",
        "--nash-device=cpu",
        f"--nash-data={args.data.resolve()}",
    ]
    command = [sys.executable, "-c", "from pytest_nash.cli import app; app()", "prune", f"suites/{args.suite}.yaml"]
    start, environment = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(
        [*command, *options, f"--nash-cache={out}-cache", f"--out={out}"], cwd=source, env=environment, check=True
    )
    return time.perf_counter() - start


def main():
    parser = common.arguments(__doc__, "google/flan-t5-small", 818)
    parser.add_argument("revision")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (old := (folder := Path(scratch)) / "old").mkdir()
        archive = subprocess.run(["git", "archive", args.revision], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
        outs = {old: folder / "before", ROOT: folder / "now"}
        with ThreadPoolExecutor() as pool:
            seconds = list(pool.map(lambda source: pruned_by(source, args, outs[source]), outs))
        session, suite = common.open_suite(args, folder)
        dense, metric = common.scored(session, suite), session.data.metrics(suite)[0]
        scores = [
            common.scored(session, suite, checkpoint.load(out), dense).gated_scores(metric) for out in outs.values()
        ]
    kept = [intervals.mean_ratio(each, dense.gated_scores(metric)) for each in scores]
    rows = [
        [name, f"{spent:.0f} s", f"{spent / seconds[0]:.2f}", f"{found.value:.1%} ({found.low:.1%}-{found.high:.1%})"]
        for name, spent, found in zip((args.revision, "this revision"), seconds, kept, strict=True)
    ]
    common.table(["Code", "Pruning", "Share of the time", "Retention"], rows)


if __name__ == "__main__":
    main()
