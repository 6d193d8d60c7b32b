"""Run the real speed gate many times, unchanged and slowed, on a quiet machine and beside a bursty load.

Each run's verdict and all of its rounds are recorded. Finished recordings are kept. Leave the machine idle.

python -m benchmarks.error_rates.record_speed DIR OUT
"""

import argparse
import json
import multiprocessing
import random
import time
from dataclasses import asdict, replace
from pathlib import Path
from unittest.mock import patch

from pytest_nash.store.atomic import write_text

SUITES = Path(__file__).parents[2] / "suites"
SLOWDOWNS = {"unchanged": 0, "slowed": 0.2}
BURST_S, REST_S = (0.2, 1.5), (0.5, 3.0)


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def bursts(seed):
    """One core, busy about a third of the time."""
    rng = random.Random(seed)
    while True:
        spin(rng.uniform(*BURST_S))
        time.sleep(rng.uniform(*REST_S))


def gate(options, slowdown, trace):
    """One run of pytest. `trace` gains its rounds as they were before any slowing, and is then filled for replays."""
    import pytest

    from pytest_nash.gate import rounds, speed
    from pytest_nash.hardware import latency

    paired_round, time_rounds, record = latency.paired_round, rounds.time_rounds, {}

    def slowed_round(dense, pruned, *rest):
        def slowed():
            start = time.perf_counter()
            pruned()
            spin(slowdown * (time.perf_counter() - start))

        entry = paired_round(dense, slowed, *rest)
        trace.append(replace(entry, candidate=entry.candidate / (1 + slowdown)))
        return entry

    def recorded(more, plan, wait):
        timing = time_rounds(more, plan, wait)
        record["rounds"] = list(map(asdict, timing.rounds))
        if slowdown:
            more(max(0, rounds.allowed(trace, speed.LOOKS[-1], plan.max_seconds)))
        return timing

    class Listener:
        def pytest_runtest_logreport(self, report):
            if result := getattr(report, "nash_result", None):
                record["verdict"] = result["verdict"]

    with patch.object(latency, "paired_round", slowed_round), patch.object(rounds, "time_rounds", recorded):
        pytest.main(options, plugins=[Listener()])
    return record


def live_run(options, target):
    trace = []
    runs = {code: gate(options, slowdown, trace) for code, slowdown in SLOWDOWNS.items()}
    write_text(target, json.dumps(runs | {"trace": list(map(asdict, trace))}))


def store_baseline(options, target):
    if (record := gate([*options, "--nash-update=all"], 0, []))["verdict"] != "new":
        raise SystemExit("No baseline was stored. Is the machine idle?")
    write_text(target, json.dumps(record))


def in_new_process(function, options, target):
    """A process of its own, as memory layout alone moves a timing."""
    if not target.exists():
        process = multiprocessing.get_context("spawn").Process(target=function, args=(options, target))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--suite", default="rte")
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--cache", type=Path, help="where the pruned model is kept (default: in OUT)")
    args = parser.parse_args()

    out = args.out.resolve()
    options = [str(SUITES / f"{args.suite}.yaml"), "-q", "-k", "speed", "--nash-strict", "--nash-device=cpu"]
    options += [f"--nash-model={args.model}", f"--nash-data={args.data}", f"--nash-baselines={out / 'baselines'}"]
    options += [f"--nash-cache={args.cache or out / 'cache'}"]
    in_new_process(store_baseline, options, out / "speed/baseline.json")
    for run in range(args.runs):
        in_new_process(live_run, options, out / f"speed/quiet-{run}.json")
        load = multiprocessing.Process(target=bursts, args=(run,), daemon=True)
        load.start()
        in_new_process(live_run, options, out / f"speed/loaded-{run}.json")
        load.terminate()


if __name__ == "__main__":
    main()
