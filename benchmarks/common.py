"""What the benchmarks share: real rows, paired timing, and Markdown tables."""

import argparse
import time
from functools import partial
from pathlib import Path

import torch

from pytest_nash.core.settings import Settings
from pytest_nash.gate import intervals
from pytest_nash.hardware import latency
from pytest_nash.runner.session import Session
from pytest_nash.suite.loader import load_suite

SUITES = Path(__file__).parents[1] / "suites"
SETTLE_S = 0.05  # idle OpenMP threads spin for a while, and each library has its own


def arguments(description, model, rows):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of real rows, as for --nash-data")
    parser.add_argument("--model", default=model)
    parser.add_argument("--suite", default="samsum")
    parser.add_argument("--rows", type=int, default=rows)
    return parser


def open_suite(args, folder, **settings):
    """A session on the CPU that keeps its files in `folder`, and the suite."""
    settings = {"device": "cpu", "data": args.data, "limit": args.rows} | settings
    session = Session(Settings(folder, folder / "baselines", folder / "cache", args.model, **settings), args.model)
    return session, load_suite(SUITES / f"{args.suite}.yaml")


def in_turn(contenders, pieces):
    """Each contender's seconds and result on each piece of work. They take turns, as a machine's speed drifts."""
    seconds, results = ({name: [] for name in contenders} for _ in range(2))

    def record(name, run, piece):
        results[name].append(run(piece))

    for piece in pieces:
        for name, run in contenders.items():
            time.sleep(SETTLE_S)
            seconds[name].append(latency.seconds(partial(record, name, run, piece), torch.device("cpu")))
    return seconds, results


def ratio(top, bottom):
    found = intervals.mean_ratio(top, bottom)
    return f"{found.value:.2f}x ({found.low:.2f}-{found.high:.2f})"


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
