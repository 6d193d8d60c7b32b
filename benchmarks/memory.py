"""Peak memory of a sweep over the paper's ten suites, beside that of its largest items, each in a process of its own.

python -m benchmarks.memory    (Linux; the samples and an empty cache)

It is a pytest plugin too, which notes each item's peak.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PEAKS = "NASH_BENCHMARK_PEAKS"


def peak():
    """In MB, since the last call."""
    kilobytes = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
    Path("/proc/self/clear_refs").write_text("5")
    return kilobytes * 1024 / 1e6


def pytest_collection_finish():
    from pytest_nash.gate import rounds

    rounds.LOOKS = (2,)  # more would take time, and no more memory


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    before = peak()  # which covers the start of the run
    result = yield
    with Path(os.environ[PEAKS]).open("a") as file:
        print(json.dumps([item.nodeid, max(before, peak())]), file=file)
    return result


def peaks(selection, options):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "peaks")
        own = [f"--nash-cache={folder}/cache", f"--nash-baselines={folder}/baselines", "-p", "benchmarks.memory"]
        command = [sys.executable, "-m", "pytest", *selection, *options, *own]
        subprocess.run(command, cwd=ROOT, env=os.environ | {PEAKS: str(file)}, stdout=sys.stderr, check=False)
        return dict(map(json.loads, file.read_text().splitlines()))


def main():
    from benchmarks.common import table

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="t5-small")
    parser.add_argument("--sparsity", default="0.4,0.5,0.6")
    parser.add_argument("--alone", type=int, default=1, help="how many of the largest items to run by themselves")
    args = parser.parse_args()
    options = [f"--nash-model={args.model}", f"--sparsity={args.sparsity}", "--nash-data=sample", "--nash-device=cpu"]
    together = peaks(["suites", "-k", "not bbh and not table_claims"], options)
    print(together, file=sys.stderr)
    whole = max(together.values())
    alone = {item: peaks([item], options)[item] for item in sorted(together, key=together.get)[-args.alone :]}
    rows = [[item, f"{own:.0f}", f"{whole / own:.2f}x"] for item, own in alone.items()]
    table(["Run", "Peak MB", "All items against it"], [[f"all {len(together)} items", f"{whole:.0f}", ""], *rows])


if __name__ == "__main__":
    main()
