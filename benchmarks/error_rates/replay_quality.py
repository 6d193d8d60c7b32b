"""The quality gate's error rates, from the recorded prunings compared pairwise on resampled rows.

python -m benchmarks.error_rates.replay_quality OUT --suite samsum
"""

import argparse
import json
import math
import random
from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations
from pathlib import Path
from statistics import fmean, stdev, variance

from benchmarks.common import table
from benchmarks.error_rates.tally import shares, verdict
from pytest_nash.core.effort import EFFORTS
from pytest_nash.gate import intervals, quality_file, quality_floor
from pytest_nash.gate.looks import Look, LookPlan, judge
from pytest_nash.gate.measurement import MetricRows
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.suite.schema.limits import Limits

SUITES = 10
DROP = 0.03
SIZES = (128, 500)


def rows_of(stored, keys):
    return quality_file.from_json(stored).only(keys)


def mean_score(stored):
    return fmean(rows_of(stored, list(stored["rows"])).candidate.score)


def with_damaged_rows(healthy, damaged, rng):
    """The outputs of a model with noisy weights, on so many of the rows that the score is expected to fall by DROP."""
    share = DROP / (mean_score(healthy) - mean_score(damaged))
    if not 0 < share <= 1:
        raise SystemExit("A damaged model lost less than the drop to be planted. Record it with more noise.")
    examples = {key: (damaged if rng.random() < share else healthy)["rows"][key] for key in healthy["rows"]}
    return healthy | {"rows": examples}


def with_lower_scores(run, mean):
    """The hardest case: a fall that no loss or other gate can see."""
    lowered = MetricRows([score * (1 - DROP / mean) for score in run.candidate.score])
    return replace(run, candidate=replace(run.candidate, metrics={run.metric.name: lowered}))


def gate(new, old, looks, decisive):
    """The verdict, and the rows that it took."""

    def measure(rows):
        return Look(new.only(new.keys[:rows]), dict.fromkeys(new.keys, ""))

    context = QualityContext(Limits(), decisive=decisive)
    judgement = judge(measure, LookPlan(looks, old, context, strict=True))
    return verdict(judgement.checks), len(judgement.look.run.keys)


def error_rates(prunings, damaged, replays, rng):
    keys, rows = list(prunings[0]["rows"]), []
    pairs, means = list(permutations(prunings, 2)), {seed: mean_score(run) for seed, run in prunings.items()}
    plants = {
        "unchanged": lambda seed, chosen: rows_of(prunings[seed], chosen),
        "noisy weights": lambda seed, chosen: rows_of(with_damaged_rows(prunings[seed], damaged[seed], rng), chosen),
        "scores alone": lambda seed, chosen: with_lower_scores(rows_of(prunings[seed], chosen), means[seed]),
    }
    if rows_of(prunings[0], keys).metric.name == "accuracy":
        plants = {"unchanged": plants["unchanged"]}
    looks = sorted({min(size, len(keys)) for size in EFFORTS["quick"].scored_rows})
    for name, plant in plants.items():
        usable = [pair for pair in pairs if name != "noisy weights" or pair[0] in damaged]
        strict, warned, taken = Counter(), Counter(), []
        for _ in range(replays):
            # Without replacement: drawing twice from one finite set would count its own noise twice.
            (seed, other), chosen = rng.choice(usable), rng.sample(keys, looks[-1])
            runs = plant(seed, chosen), rows_of(prunings[other], chosen)
            found, scored = gate(*runs, looks, decisive=True)
            strict[found] += 1
            warned[gate(*runs, looks, decisive=False)[0] if found == "fail" else found] += 1
            taken.append(scored)
        whole_run = f"{1 - (1 - strict['fail'] / replays) ** SUITES:.1%}" if name == "unchanged" else ""
        rows.append([name, f"{fmean(taken):.0f}", *shares(strict), whole_run, shares(warned)[-1]])
    header = ["Change", "Mean rows scored", "Pass", "Inconclusive", "Red", "Ten suites red", "Red under `warn`"]
    table(header, rows)


def coverage(prunings, replays, rng):
    """How often an interval from rows drawn with replacement holds the figure for all rows."""
    keys, rows = list(prunings[0]["rows"]), []

    def estimates(new, old):
        return (
            intervals.score(new.candidate.score),
            quality_floor.retention(new),
            intervals.difference(new.candidate.score, old.candidate.score)(1),
        )

    truths = {pair: estimates(*(rows_of(prunings[seed], keys) for seed in pair)) for pair in permutations(prunings, 2)}
    for size in SIZES:
        covered = Counter()
        for _ in range(replays):
            pair, chosen = rng.choice(list(truths)), rng.choices(keys, k=size)
            found = estimates(*(rows_of(prunings[seed], chosen) for seed in pair))
            covered.update(
                i for i, (a, b) in enumerate(zip(found, truths[pair], strict=True)) if a.low <= b.value <= a.high
            )
        rows.append([size, *(f"{covered[i] / replays:.1%}" for i in range(3))])
    table(["Rows", "Score", "Retention", "Change from the baseline"], rows)


def spread(prunings):
    """How far two prunings differ: on one row, and on average over all, with the rows' own noise taken out."""
    runs = [rows_of(stored, list(prunings[0]["rows"])) for stored in prunings.values()]
    columns = [
        {"score": r.candidate.score, **r.losses.known, **r.candidate.defects, "tokens": r.candidate.tokens}
        for r in runs
    ]
    rows = []
    for name in columns[0]:
        means = [fmean(column[name]) for column in columns]
        changes = [[a - b for a, b in zip(x[name], y[name], strict=True)] for x, y in combinations(columns, 2)]
        if by_row := fmean(map(variance, changes)):
            overall = max(0, fmean(fmean(change) ** 2 for change in changes) - by_row / len(changes[0]))
            figures = (fmean(means), stdev(means), math.sqrt(by_row), math.sqrt(overall), math.sqrt(overall / by_row))
            rows.append([name, *(f"{figure:.4f}" for figure in figures)])
    table(["Figure", "Mean", "SD of means", "Change on a row", "Change overall", "Ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--suite", default="samsum")
    parser.add_argument("--rows", choices=["validation", "held_out"], default="validation", help="tune on held_out")
    parser.add_argument("--replays", type=int, default=500)
    args = parser.parse_args()

    def read(prefix):
        files = sorted((args.out / args.suite).glob(f"{prefix}{args.rows}-*.json"))
        return {int(file.stem.rpartition("-")[2]): json.loads(file.read_bytes()) for file in files}

    prunings, rng = read(""), random.Random(0)
    spread(prunings)
    error_rates(prunings, read("damaged-"), args.replays, rng)
    coverage(prunings, 2 * args.replays, rng)


if __name__ == "__main__":
    main()
