"""The speed gate's error rates, live and over replays of the recorded rounds, beside a plain threshold.

python -m benchmarks.error_rates.replay_speed OUT
"""

import argparse
import json
import random
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from benchmarks.error_rates.tally import shares, table, verdict
from pytest_nash.core.results import Round
from pytest_nash.gate.rounds import Plan, time_rounds
from pytest_nash.suite.schema import Limits

PLAIN_THRESHOLD = 0.10


def rounds(record):
    return [Round(**entry) for entry in record["rounds"]]


def replay(trace, old, start=0):
    entries = islice(cycle(trace), start, None)
    return time_rounds(lambda count: islice(entries, count), Plan({}, old, Limits(), every_round=old is None))


def plain_is_red(trace, baseline):
    """What `--benchmark-compare-fail=median:10%` decides from the same rounds."""
    new, old = (median(entry.pruned for entry in entries) for entries in (trace, baseline))
    return new > (1 + PLAIN_THRESHOLD) * old


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--replays", type=int, default=1000)
    args = parser.parse_args()

    def read(pattern):
        return [json.loads(file.read_bytes()) for file in sorted(args.out.glob(f"speed/{pattern}.json"))]

    [first], rng, rows = read("baseline"), random.Random(0), []
    recorded = {machine: read(f"{machine}-*") for machine in ("quiet", "loaded")}
    # Any quiet, unchanged run that the gate would have stored can be the baseline of a run from another process.
    traces = [(run, rounds(run["unchanged"])) for run in recorded["quiet"]]
    stored = [(run, trace, t.speed) for run, trace in traces if (t := replay(trace, None)).storable]
    for machine, runs in recorded.items():
        for code in ("unchanged", "slowed"):
            live = Counter(run[code]["verdict"] for run in runs)
            plain = sum(plain_is_red(rounds(run[code]), rounds(first)) for run in runs)
            counts = [live[name] for name in ("pass", "inconclusive", "fail")]
            rows.append([machine, code, f"{len(runs)} live", *counts, plain])

            replayed, plain = Counter(), 0
            for _ in range(args.replays):
                run = rng.choice(runs)
                _, baseline, old = rng.choice([entry for entry in stored if entry[0] is not run])
                trace = rounds(run[code])
                replayed[verdict(replay(trace, old, rng.randrange(len(trace))).checks)] += 1
                plain += plain_is_red(trace, baseline)
            rows.append([machine, code, f"{args.replays:,} replays", *shares(replayed), f"{plain / args.replays:.1%}"])
    table(["Machine", "Code", "Runs", "Pass", "Inconclusive", "Red", "Red by a plain 10% threshold"], rows)


if __name__ == "__main__":
    main()
