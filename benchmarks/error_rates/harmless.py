"""The quality gate on two changes that should stay green: a server that does not repeat itself, and a reworded prompt.

python -m benchmarks.error_rates.harmless DIR OUT

The model scores SAMSum once under each prompt, and finished recordings are kept. A replay draws 400 rows.
"""

import json
import random
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from statistics import fmean

from benchmarks.common import arguments, examples_of, open_suite, table
from benchmarks.error_rates.tally import shares, verdict
from pytest_nash.core.metric import MetricScale
from pytest_nash.gate.looks import Look, LookPlan, judge
from pytest_nash.gate.measurement import DEFECTS, Losses, Measurement, MetricRows, Scores
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.inference.generate import Task
from pytest_nash.measure import repeats, scoring
from pytest_nash.store.atomic import write_text
from pytest_nash.suite.schema.limits import Limits

ROWS = 400
LOOKS = (128, 384, ROWS)
FLIPPED = 0.05  # of the answers, between two runs
FALL = 0.05
ACCURACY = 0.7
REQUESTS = (
    "Briefly summarize that dialogue.",
    "Summarize that dialogue briefly.",
    "Write a short summary of that dialogue.",
)


def alone(scores, tokens, defects, outputs):
    candidate = Scores({"score": MetricRows(scores)}, tokens, defects, outputs)
    return Measurement(
        (MetricScale("score"),), [str(row) for row in range(len(scores))], candidate, None, Losses(), "alone"
    )


def gate(new, old):
    def measure(rows):
        return Look(new.at(range(rows)), dict.fromkeys(new.keys, ""))

    context = QualityContext(Limits(), pruned_here=False, decisive=True)
    return verdict(judge(measure, LookPlan(LOOKS, old, context, strict=True)).checks)


def server_run(chances, rng):
    """Return a run in which each row is right with its chance."""
    scores = [float(rng.random() < chance) for chance in chances]
    return alone(scores, [1] * ROWS, {name: [0] * ROWS for name in DEFECTS}, [str(score) for score in scores])


def flipping_server(fall, rng):
    """Return the verdict on a server that guesses on some rows. A fall turns answers that were always right."""
    guessed = round(2 * FLIPPED * ROWS)
    right = round(ACCURACY * ROWS - guessed / 2)
    before = [0.5] * guessed + [1] * right + [0] * (ROWS - guessed - right)
    lost = round(fall * ROWS)
    after = before[:guessed] + [0] * lost + before[guessed + lost :]
    order = rng.sample(range(ROWS), ROWS)
    first, second, new = (server_run([chances[row] for row in order], rng) for chances in (before, before, after))
    return gate(new, replace(first, repeats=repeats.differences(first, second)))


def record(args):
    with tempfile.TemporaryDirectory() as folder:
        session, suite = open_suite(args, Path(folder), runtime="native", role="alone")
        model = session.models.first
        metrics = session.data.metrics(suite)[:1]
        for number, request in enumerate(REQUESTS):
            file = args.out / f"prompts/{number}.json"
            if file.exists():
                continue
            examples = [
                replace(each, input=each.input.replace(REQUESTS[0], request)) for each in examples_of(session, suite)
            ]
            task = replace(Task.of(model, suite, examples, alone=True), targets=None)
            scored = scoring.score(suite, examples, session.predictor().predict(model, task), metrics)
            found = scoring.measurement(metrics, scored, None, "alone").candidate
            write_text(file, json.dumps([found.score, found.tokens, found.defects, found.texts]))


def rewording(new, old, rng):
    """Return the verdict on drawn rows. The small difference of the two prompts' means on all rows is taken out."""
    shift = fmean(old.candidate.score) - fmean(new.candidate.score)
    level = MetricRows([score + shift for score in new.candidate.score])
    new = replace(new, candidate=replace(new.candidate, metrics={"score": level}))
    rows = rng.choices(range(len(old.keys)), k=ROWS)
    keys = [str(row) for row in range(ROWS)]
    return gate(replace(new.at(rows), keys=keys), replace(old.at(rows), keys=keys))


def main():
    parser = arguments(__doc__, "google/flan-t5-small", rows=818)
    parser.add_argument("out", type=Path)
    parser.add_argument("--replays", type=int, default=1000)
    args = parser.parse_args()
    record(args)
    runs = [alone(*json.loads(file.read_bytes())) for file in sorted(args.out.glob("prompts/*.json"))]
    pairs = list(permutations(runs, 2))
    rng = random.Random(0)
    cases = {
        "A server whose answers flip, unchanged": lambda: flipping_server(0, rng),
        "The same, after a 5-point fall": lambda: flipping_server(FALL, rng),
        "A reworded prompt": lambda: rewording(*rng.choice(pairs), rng),
    }
    lines = [[name, *shares(Counter(case() for _ in range(args.replays)))] for name, case in cases.items()]
    table(["Change", "Pass", "Warning", "Red"], lines)
    changed = fmean(new.candidate.changed_since(old.candidate) / len(old.keys) for new, old in pairs)
    print(f"The prompts score {', '.join(f'{fmean(run.candidate.score):.3f}' for run in runs)}.")
    print(f"A rewording changes {changed:.0%} of the outputs.")


if __name__ == "__main__":
    main()
