"""The speed gate's error rates, live and over replays of the recorded rounds, beside a plain threshold.

python -m benchmarks.error_rates.replay_speed OUT
"""

import argparse
import json
import random
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.common import table
from benchmarks.error_rates.record_speed import SLOWDOWNS
from benchmarks.error_rates.tally import shares, verdict
from pytest_nash.core.round import Round
from pytest_nash.gate.rounds import RoundPlan, time_rounds
from pytest_nash.gate.speed import SpeedContext
from pytest_nash.suite.schema.limits import Limits

PLAIN_THRESHOLD = 0.10


def rounds(entries):
    return [Round(**entry) for entry in entries]


def replay(trace, old, start=0, slowdown=0):
    """The gate on a trace, from any of its rounds and round to that one again. No round is used twice."""
    entries = (replace(entry, candidate=entry.candidate * (1 + slowdown)) for entry in trace[start:] + trace[:start])
    plan = RoundPlan({}, old, SpeedContext(Limits(), strict=True, decisive=True), for_baseline=old is None)
    return time_rounds(lambda count: islice(entries, count), plan)


def plain_is_red(trace, baseline):
    """What `--benchmark-compare-fail=median:10%` decides from the same rounds."""
    new, old = (median(entry.candidate for entry in entries) for entries in (trace, baseline))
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
    # Any stretch of a quiet trace that the gate would have stored can be the baseline of a run from another process.
    traces = [(run, rounds(run["trace"])) for run in recorded["quiet"]]
    stretches = [(run, replay(trace, None, start)) for run, trace in traces for start in range(0, len(trace), 10)]
    stored = [(run, timing) for run, timing in stretches if timing.storable]
    for machine, runs in recorded.items():
        for code, slowdown in SLOWDOWNS.items():
            live = Counter(run[code]["verdict"] for run in runs)
            plain = sum(plain_is_red(rounds(run[code]["rounds"]), rounds(first["rounds"])) for run in runs)
            counts = [live[name] for name in ("pass", "inconclusive", "fail")]
            length = median(len(run[code]["rounds"]) for run in runs)
            rows.append([machine, code, f"{len(runs)} live", f"{length:.0f}", *counts, plain])

            replayed, plain, lengths = Counter(), 0, []
            for _ in range(args.replays):
                run = rng.choice(runs)
                old = rng.choice([timing for other, timing in stored if other is not run])
                timing = replay(rounds(run["trace"]), old.speed, rng.randrange(len(run["trace"])), slowdown)
                replayed[verdict(timing.checks)] += 1
                plain += plain_is_red(timing.rounds, old.rounds)
                lengths.append(len(timing.rounds))
            figures = [f"{median(lengths):.0f}", *shares(replayed), f"{plain / args.replays:.1%}"]
            rows.append([machine, code, f"{args.replays:,} replays", *figures])
    table(["Machine", "Code", "Runs", "Rounds", "Pass", "Inconclusive", "Red", "Red by a plain 10% threshold"], rows)


if __name__ == "__main__":
    main()
