"""Pruning's time and retention beside those of another revision: python -m benchmarks.pruning_time DIR REVISION

The two prune at once, each on one thread, so that both meet the same machine. This revision then scores both models,
which keeps its core busy while the other still prunes.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from statistics import fmean

import torch

from benchmarks import common
from pytest_nash.gate import intervals
from pytest_nash.models import checkpoint

ROOT = Path(__file__).parents[1]


def pruned_by(source, args, out):
    """Returns its CPU seconds, which other work on the machine does not add to."""
    options = [
        f"--nash-model={args.model}",
        "--sparsity=0.6",
        "--nash-device=cpu",
        f"--nash-data={args.data.resolve()}",
    ]
    script = tomllib.loads((source / "pyproject.toml").read_text())["project"]["scripts"]["nash"]
    module = script.partition(":")[0]  # which differs between revisions
    command = [sys.executable, "-c", f"from {module} import app; app()", "prune", f"suites/{args.suite}.yaml"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [*command, *options, f"--nash-cache={out}-cache", f"--out={out}"], cwd=source, env=environment
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"pruning in {source} failed")
    return usage.ru_utime + usage.ru_stime


def main():
    parser = common.arguments(__doc__, "google/flan-t5-small", 818)
    parser.add_argument("revision")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (old := (folder := Path(scratch)) / "old").mkdir()
        archive = subprocess.run(["git", "archive", args.revision], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
        torch.set_num_threads(1)
        session, suite = common.open_suite(args, folder)
        with ThreadPoolExecutor() as pool:
            before = pool.submit(pruned_by, old, args, folder / "before")
            now = pruned_by(ROOT, args, folder / "now")
            dense, metric = common.scored(session, suite), session.data.metrics(suite)[0]
            scored = [common.scored(session, suite, checkpoint.load(folder / "now"), dense)]
        scored.insert(0, common.scored(session, suite, checkpoint.load(folder / "before"), dense))
    seconds, scores = [before.result(), now], [each.on(metric).score for each in scored]
    kept = [intervals.mean_ratio(each, dense.on(metric).score) for each in scores]
    rows = [
        [name, f"{spent:.0f} s", f"{spent / seconds[0]:.2f}", f"{found.value:.1%} ({found.low:.1%}-{found.high:.1%})"]
        for name, spent, found in zip((args.revision, "this revision"), seconds, kept, strict=True)
    ]
    common.table(["Code", "Pruning", "Share of the time", "Retention"], rows)
    change, whole = intervals.mean_difference(*scores[::-1]), fmean(dense.on(metric).score)
    print("paired change of retention: {:+.1%} ({:+.1%} to {:+.1%})".format(*(x / whole for x in astuple(change))))


if __name__ == "__main__":
    main()
