"""The error rates of `max_p95_latency` and `min_throughput`, in replays of real timings. Leave the machine idle.

python -m benchmarks.error_rates.limits DIR OUT

Every row is timed in each of a few passes. A replay draws rows in a new order from one pass, and its limit is set
from all passes together, so a pass in which the machine ran slower counts against the gate.
"""

import json
import random
import tempfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.common import arguments, examples_of, open_suite, table
from benchmarks.error_rates.tally import shares
from pytest_nash.core.service import TimedCall
from pytest_nash.gate.timed_limits import TAIL, CallPlan, time_calls
from pytest_nash.measure.placement import Place
from pytest_nash.measure.serving import ServingMeter
from pytest_nash.store.atomic import write_text
from pytest_nash.suite.schema.suite import MAX_TIMING_S

MARGINS = (0, 0.1, 0.25, -0.1, -0.25)  # by which the limit is looser than the truth


def record(args):
    with tempfile.TemporaryDirectory() as folder:
        session, suite = open_suite(args, Path(folder), role="alone")
        texts = [example.asked for example in examples_of(session, suite)]
        for number in range(args.passes):
            if not (file := args.out / f"limits/pass-{number}.json").exists():
                meter = ServingMeter(session.models.first, texts, suite.decoding, "cpu", Place(seen=True))
                write_text(file, json.dumps(list(map(asdict, meter.calls(1, len(texts))))))


def replay(passes, key, limit, strict, rng, slowed=1):
    """With `slowed`, one row in ten takes that many times as long."""
    calls = rng.choice(passes)
    rows = rng.sample(range(len(calls)), len(calls)) * 8
    drawn = [TimedCall(calls[row].seconds * (slowed if row % 10 == 0 else 1), calls[row].disturbance) for row in rows]
    return time_calls(
        lambda count: drawn[:count], CallPlan(key, limit, 1, len(calls), strict, MAX_TIMING_S)
    ).check.verdict


def main():
    parser = arguments(__doc__, "google/flan-t5-small", rows=800)
    parser.add_argument("out", type=Path)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--replays", type=int, default=1000)
    parser.set_defaults(suite="tweetqa")
    record(args := parser.parse_args())
    files = sorted(args.out.glob("limits/pass-*.json"))
    passes, rng = [[TimedCall(**call) for call in json.loads(file.read_bytes())] for file in files], random.Random(0)

    def figures(calls):
        seconds = [call.seconds for call in calls]
        return {"max_p95_latency": float(np.quantile(seconds, TAIL)), "min_throughput": 1 / fmean(seconds)}

    def line(key, case, limit, slowed=1):
        usual, strict = (
            Counter(replay(passes, key, limit, mode, rng, slowed) for _ in range(args.replays))
            for mode in (False, True)
        )
        return [f"`{key}`", case, *shares(usual), shares(strict)[-1]]

    truth, rows = figures([call for calls in passes for call in calls]), []
    table(
        ["Pass", *truth],
        [[number, *(f"{value:.4f}" for value in figures(calls).values())] for number, calls in enumerate(passes)],
    )
    for key, value in truth.items():
        rows += [line(key, f"{margin:+.0%}", value * (1 + margin) ** (1 if "max" in key else -1)) for margin in MARGINS]
    rows.append(line("max_p95_latency", "+25%, and one row in ten 5 times slower", 1.25 * truth["max_p95_latency"], 5))
    table(["Gate", "Room under the limit", "Pass", "Inconclusive", "Red", "Red in strict mode"], rows)


if __name__ == "__main__":
    main()
