"""The noise of faithfulness under harmless changes, and the false alarms that each limit gives in strict mode.

python -m benchmarks.faithfulness.noise DIR OUT

OUT holds the error-rate study's recordings of SAMSum: two prompts, and two seeds of one pruning.
A replay draws rows with replacement, after the small difference of the two runs' means is taken out.
"""

import json
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.common import arguments, examples_of, open_suite, table
from benchmarks.error_rates.harmless import alone
from benchmarks.error_rates.tally import verdict
from pytest_nash.core.metric import MetricScale
from pytest_nash.core.model import Output
from pytest_nash.gate import quality_file
from pytest_nash.gate.looks import Look, LookPlan, judge
from pytest_nash.gate.measurement import MetricRows
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.suite.schema.limits import Limits

SIZES = (150, 400)
LIMITS = (None, 0.01, 0.02, 0.03)  # None is for ROUGE-L alone


def recordings(out, examples):
    """Return the two runs of each change on these examples, with their texts."""
    prompts, seeds = [], []
    for number in range(2):
        *figures, texts = json.loads((out / f"prompts/{number}.json").read_bytes())
        run = alone(*figures, texts)
        prompts.append(replace(run, candidate=replace(run.candidate, texts=texts)).at(range(len(examples))))
        stored = json.loads((out / f"samsum/validation-{number}.json").read_bytes())
        seeds.append(quality_file.from_json(stored).only([example.key for example in examples]))
    return {"A reworded prompt": prompts, "Another seed": seeds}


def with_faithfulness(run, metric, examples):
    def scored(scores):
        rows = metric.score(examples, [Output(text) for text in scores.texts])
        return replace(scores, metrics=scores.metrics | {metric.name: MetricRows([row.stats[0] for row in rows])})

    reference = run.reference and scored(run.reference)
    metrics = run.metric, MetricScale(metric.name)
    return replace(run, metrics=metrics, candidate=scored(run.candidate), reference=reference)


def levelled(new, old):
    """Return the new run with the old one's mean on each metric."""
    metrics = {}
    for name, rows in new.candidate.metrics.items():
        shift = fmean(old.candidate.metrics[name].score) - fmean(rows.score)
        metrics[name] = MetricRows([score + shift for score in rows.score])
    return replace(new, candidate=replace(new.candidate, metrics=metrics))


def is_red(runs, size, limit, rng):
    new, old = rng.sample(runs, 2)
    rows = rng.choices(range(len(old.keys)), k=size)
    keys = [str(row) for row in range(size)]
    new, old = (replace(run.at(rows), keys=keys) for run in (levelled(new, old), old))
    others = {"faithfulness": Limits(max_quality_drop=limit)} if limit else {}
    context = QualityContext(Limits(), others, pruned_here=old.reference is not None, decisive=True)
    looks = [look for look in (128, 384) if look < size] + [size]
    plan = LookPlan(looks, old if limit else old.on(old.metric), context, strict=True)
    return verdict(judge(lambda count: Look(new.at(range(count)), dict.fromkeys(keys, "")), plan).checks) == "fail"


def main():
    parser = arguments(__doc__, "google/flan-t5-small", rows=200)
    parser.add_argument("out", type=Path)
    parser.add_argument("--replays", type=int, default=300)
    args = parser.parse_args()
    session, suite = open_suite(args, args.out)
    examples = examples_of(session, suite)
    metric = session.data.metrics(suite)[1]
    rng = random.Random(0)
    lines = []
    for change, recorded in recordings(args.out, examples).items():
        runs = [with_faithfulness(run, metric, examples) for run in recorded]
        first, second = (run.candidate.metrics["faithfulness"].score for run in runs)
        spread = stdev(one - other for one, other in zip(first, second, strict=True))
        print(f"{change}: faithfulness is {fmean(first):.3f} and {fmean(second):.3f}, and a row moves by {spread:.3f}.")
        for size in SIZES:
            shares = [fmean(is_red(runs, size, limit, rng) for _ in range(args.replays)) for limit in LIMITS]
            lines.append([change, size, *(f"{share:.1%}" for share in shares)])
    table(["Change", "Rows", "Red on ROUGE-L alone", *(f"With a limit of {limit}" for limit in LIMITS[1:])], lines)


if __name__ == "__main__":
    main()
