"""`nash compare` on other tools' logs: how often its pooled test is right, and its time and memory on large logs.

python -m benchmarks.logs    (writes about 1 GB to the temporary folder)
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import table
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.measurement import MetricRows, Scores
from pytest_nash.logs import verdicts
from pytest_nash.logs.inspect_ai import zipfile
from pytest_nash.logs.pairing import PairedScores
from tests.logs import writing

FIXTURES = Path(__file__).parents[1] / "tests/logs/fixtures"
RUNS = 4000
TASKS = 20
ROWS = 500
FLIPPING = 0.03
ACCURACY = 0.7


def draw(rng, rows, fall):
    """Return old and new scores, of which 3% differ, and so many more of those fall that the mean does by `fall`."""
    lost, gained = (FLIPPING + fall) / 2, (FLIPPING - fall) / 2
    kinds = rng.choice(4, rows, p=[ACCURACY - lost, lost, gained, 1 - ACCURACY - gained])
    return np.isin(kinds, (0, 1)).astype(float).tolist(), np.isin(kinds, (0, 2)).astype(float).tolist()


def paired(old, new):
    sides = [Scores({"acc": MetricRows(scores)}, [], {}, scores) for scores in (old, new)]
    return PairedScores(MetricScale("acc"), [], *sides, unscored=0)


def error_rates(fall):
    """Return how often the pooled test, and how often any one task's, fails at --max-drop=0."""
    rng = np.random.default_rng(0)
    rule = verdicts.Rule(0, strict=False, tests=TASKS)
    pooled = 0
    any_task = 0
    for _ in range(RUNS):
        old, new = draw(rng, TASKS * ROWS, fall)
        pooled += verdicts.pooled_notice(paired(old, new)) is not None
        changes = np.subtract(new, old).reshape(TASKS, ROWS)
        any_task += np.any(-changes.sum(1) > rule.errors * np.sqrt(np.abs(changes).sum(1)))
    return [f"{100 * fall:g} points", f"{pooled / RUNS:.1%}", f"{any_task / RUNS:.1%}"]


def write_lm_eval(folder, scores):
    writing.write(folder, {"task": scores})
    [file] = folder.iterdir()
    return file


def write_promptfoo(folder, scores):
    with gzip.open(FIXTURES / "promptfoo/new/results.jsonl.gz") as opened:
        result = json.loads(opened.readline())
    with (folder / "results.jsonl").open("w") as file:
        for number, score in enumerate(scores):
            test = result["testCase"] | {"description": str(number), "vars": {"question": f"{number} plus 1"}}
            print(
                json.dumps(result | {"testIdx": number, "testCase": test, "success": bool(score), "score": score}),
                file=file,
            )
    return folder / "results.jsonl"


def write_inspect(folder, scores):
    """Write the fixture's sample without its events, which would only add to the time of `json.loads`."""
    with zipfile.ZipFile(next(FIXTURES.glob("inspect/old/*sums*"))) as fixture:
        header = json.loads(fixture.read("header.json"))
        sample = json.loads(fixture.read("samples/plus-0_epoch_1.json")) | {"events": []}
    header["results"] = {"total_samples": len(scores), "scores": [{"name": "match", "metrics": {}}]}
    with zipfile.ZipFile(folder / "log.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps(header))
        for number, score in enumerate(scores):
            own = {"id": number, "input": f"What is {number} plus 1?", "scores": {"match": {"value": "IC"[int(score)]}}}
            archive.writestr(f"samples/{number}_epoch_1.json", json.dumps(sample | own))
    return folder / "log.eval"


def load(file):
    if file.suffix == ".eval":
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                json.loads(archive.read(name))
    else:
        with file.open() as opened:
            for line in opened:
                json.loads(line)


def cost(write, rows):
    """Return the seconds of `json.loads` on both logs, and the seconds and bytes of the whole command."""
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, side) for side in ("old", "new")]
        for folder in folders:
            folder.mkdir()
        files = [write(*side) for side in zip(folders, draw(np.random.default_rng(0), rows, 0), strict=True)]
        start = time.perf_counter()
        for file in files:
            load(file)
        loaded = time.perf_counter()
        # The command starts from a small process, as a child's peak memory includes what it was forked from.
        measured = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        )
        measured += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        command = [Path(sys.executable).with_name("nash"), "compare", *files, "--max-drop=1%", "--no-strict"]
        peak = subprocess.check_output([sys.executable, "-S", "-c", measured, *command], env=os.environ)
        return loaded - start, time.perf_counter() - loaded, 1024 * int(peak)


def main():
    table(
        ["True fall", "The pooled test finds a fall", "Some task's test does"],
        [error_rates(fall) for fall in (0, 0.005)],
    )
    rows = []
    for title, write in {
        "lm-evaluation-harness": write_lm_eval,
        "Inspect AI": write_inspect,
        "promptfoo": write_promptfoo,
    }.items():
        _, tenth, _ = cost(write, 10_000)
        loading, seconds, peak = cost(write, 100_000)
        rows.append([title, f"{tenth:.1f} s", f"{seconds:.1f} s", f"{seconds / loading:.1f}", f"{peak / 1e6:.0f} MB"])
    table(["Logs", "10,000 rows", "100,000 rows", "Times `json.loads`", "Memory"], rows)


if __name__ == "__main__":
    main()
