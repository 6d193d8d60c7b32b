"""Measure how well a judge agrees with people on whether summaries are supported by their sources.

    python -m benchmarks.judge DIR --judge=MODEL --rows=N

DIR holds rows.jsonl (id, source) and outputs.jsonl (id, system, output, consistency). pytest runs a suite whose model
replays those outputs, and the scores are read from its report. The judge sees no reference.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import pytest
from scipy.stats import spearmanr

from pytest_nash import Model
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Input
from pytest_nash.metrics import judge

QUESTION = "Is everything that the output says supported by the input?"
METRIC = "supported"
Row = dict[str, Any]


class Replay(Model):
    """A model that writes the summary in its row."""

    def generate(self, inputs: Sequence[Input], decoding: Decoding) -> list[str]:
        return [entry.example.row["output"] for entry in inputs]


class ReplayPlugin:
    def pytest_nash_backends(self) -> dict[str, Any]:
        return {"replay": lambda spec, environment: Replay()}


def read_lines(file: Path) -> list[Row]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def rated_summaries(folder: Path, count: int | None) -> list[Row]:
    """Return a seeded sample of the rated summaries, each with its source. A larger sample includes a smaller one."""
    sources = {row["id"]: row["source"] for row in read_lines(folder / "rows.jsonl")}
    summaries = []
    for row in read_lines(folder / "outputs.jsonl"):
        summaries.append(row | {"id": f"{row['id']}/{row['system']}", "source": sources[row["id"]]})
    random.Random(0).shuffle(summaries)
    return summaries[:count]


def judged(summaries: Sequence[Row], question: str, options: Sequence[str], folder: Path) -> list[Row]:
    """Run the gate on the summaries, and return the lines of its report's examples. Exit if the gate does not run."""
    rows = [json.dumps({key: row[key] for key in ("id", "source", "output")}) for row in summaries]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    suite = {
        "nash": 1,
        "data": {"files": {"validation": "rows.jsonl"}},
        "id": "id",
        "prompt": "Summarize: {source}",
        "metrics": [{"name": METRIC, "judge": question}],
    }
    (folder / "summaries.yaml").write_text(json.dumps(suite))
    (folder / "pytest.ini").write_text("[pytest]\n")
    arguments = [str(folder / "summaries.yaml"), "-q", "-k", "quality", "-p", "pytest_nash.plugin"]
    arguments += ["--nash-model=replay:summaries", "--nash-method=none", "--no-nash-strict"]
    arguments += [f"--nash-limit={len(rows)}", f"--nash-report={folder / 'report'}", f"--nash-cache={folder / 'cache'}"]
    with patch.object(judge, "MAX_UNREADABLE", 1):  # a poor judge is measured too, where the gate would refuse it
        exit_code = pytest.main([*arguments, *options], [ReplayPlugin()])
    if exit_code != pytest.ExitCode.OK:
        sys.exit(exit_code)
    [examples] = (folder / "report" / "examples").glob("*.jsonl")
    return read_lines(examples)


def print_agreement(summaries: Sequence[Row], lines: Sequence[Row]) -> None:
    """Print how the readable answers agree with the ratings. A score of 0.5 or more counts as yes."""
    rating_by_id = {row["id"]: row["consistency"] for row in summaries}
    readable = [line for line in lines if line["stats"][METRIC][1]]
    scores = [line["scores"][METRIC]["pruned"] for line in readable]
    ratings = [rating_by_id[line["id"]] for line in readable]
    pairs = list(zip(scores, ratings, strict=True))
    passed = [score >= 0.5 for score, rating in pairs if rating == 1]
    caught = [score < 0.5 for score, rating in pairs if rating < 1]
    print(f"summaries          {len(lines)}")
    print(f"unreadable         {len(lines) - len(readable)}")
    if len(set(scores)) > 1 and len(set(ratings)) > 1:
        print(f"Spearman           {spearmanr(scores, ratings).statistic:.3f}")
    else:
        print("Spearman           none, as the judge or the people gave every summary one score")
    if passed and caught:
        print(f"balanced accuracy  {(fmean(passed) + fmean(caught)) / 2:.3f}")
    print(f"yes                to {sum(passed)} of {len(passed)} that people found right")
    print(f"no                 to {sum(caught)} of {len(caught)} in which people found an error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest, such as --nash-timeout.")
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--judge", required=True, metavar="MODEL")
    parser.add_argument("--rows", type=int, metavar="N", help="the number of summaries (default: all)")
    parser.add_argument("--question", default=QUESTION)
    arguments, pytest_options = parser.parse_known_args()
    if arguments.rows is not None and arguments.rows < 1:
        parser.error("--rows: give a whole number above 0")
    try:
        summaries = rated_summaries(arguments.folder, arguments.rows)
    except OSError as error:
        parser.error(f"DIR must hold rows.jsonl and outputs.jsonl ({error})")
    options = [f"--nash-judge={arguments.judge}", *pytest_options]
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        lines = judged(summaries, arguments.question, options, Path(folder))
    seconds = time.perf_counter() - start
    print_agreement(summaries, lines)
    print(f"seconds            {seconds:.0f}")


if __name__ == "__main__":
    main()
