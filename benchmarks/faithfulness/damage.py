"""How often the gate catches summaries whose meaning was changed, on the suite that `nash init` writes.

python -m benchmarks.faithfulness.damage DIR OUT

DIR holds chats with real summaries. One system's are the baseline, and a draw damages a share of them.
"""

import random
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.common import table
from benchmarks.error_rates.tally import verdict
from benchmarks.faithfulness import judged
from pytest_nash.core.metric import MetricSettings
from pytest_nash.core.model import Output
from pytest_nash.gate.looks import Look, LookPlan, judge
from pytest_nash.gate.measurement import Losses, Measurement, MetricRows, Scores
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.metrics.defects import defects
from pytest_nash.metrics.registry import built_in
from pytest_nash.suite.guessing.guess import guess
from pytest_nash.suite.schema.limits import Limits

SPEAKER = re.compile(r"^(\w+):", re.MULTILINE)
NEGATION = re.compile(r" not\b|(?<!wo)(?<!ca)n't\b")
AUXILIARY = re.compile(r"\b(is|are|was|were|will|has|have|can|would|should)\b(?!')")


def swap_names(text, chat):
    """Swap two speakers who are both in the text, or else put another speaker for the one that is."""
    speakers = list(dict.fromkeys(SPEAKER.findall(chat)))
    named = [name for name in speakers if re.search(rf"\b{name}\b", text)]
    if not named or len(speakers) < 2:
        return text
    first, second, *_ = named + [name for name in speakers if name not in named]
    return re.sub(rf"\b({first}|{second})\b", lambda found: second if found[0] == first else first, text)


def change_fact(text, chat):
    """Change the first number or, without one, drop or add a "not"."""
    if re.search(r"\d", text):
        return re.sub(r"\d+", lambda found: str(int(found[0]) + 3), text, count=1)
    if NEGATION.search(text):
        return NEGATION.sub("", text, count=1)
    return AUXILIARY.sub(r"\1 not", text, count=1)


DAMAGE = {"Names swapped in 20%": (swap_names, 0.20), 'A "not" or a number changed in 15%': (change_fact, 0.15)}


def measurement(metrics, rows, scores):
    outputs = [each.output for each in rows]
    candidate = Scores(
        {metric.name: MetricRows(scores[metric.name]) for metric in metrics},
        [len(output.text.split()) for output in outputs],
        defects(outputs, [False] * len(rows)),
        [output.text for output in outputs],
    )
    return Measurement(tuple(metrics), [each.example.key for each in rows], candidate, None, Losses(), "alone")


def gate(new, old, strict):
    """Return the verdict under the default limits, at the looks of `quick` effort."""

    def measure(count):
        return Look(new.at(range(count)), dict.fromkeys(new.keys, ""))

    others = {metric.name: Limits(max_quality_drop=metric.max_drop) for metric in new.metrics[1:]}
    context = QualityContext(Limits(), others, pruned_here=False, decisive=strict)
    return verdict(judge(measure, LookPlan([128, len(new.keys)], old, context, strict)).checks)


def draw(metrics, good, bad, share, rng):
    """Return a run with this share of damaged rows, and its baseline. `good` and `bad` are rows with their scores."""
    can_differ = [place for place, row in enumerate(good[0]) if row.output != bad[0][place].output]
    damaged = set(rng.sample(can_differ, round(share * len(good[0]))))
    order = rng.sample(range(len(good[0])), len(good[0]))

    def run(chosen):
        sources = [(bad if place in chosen else good, place) for place in order]
        scores = {metric.name: [source[1][metric.name][place] for source, place in sources] for metric in metrics}
        return measurement(metrics, [source[0][place] for source, place in sources], scores)

    return run(damaged), run(set())


def main():
    parser = judged.arguments(__doc__)
    parser.add_argument("out", type=Path, help="for the cache")
    parser.add_argument("--system", default="BART")
    parser.add_argument("--draws", type=int, default=300)
    args = parser.parse_args()
    known = {"rougeL": built_in("rougeL", MetricSettings()), "faithfulness": judged.faithfulness(args.out)}
    metrics = [known[name] for name in guess(args.data / "rows.jsonl").metrics]

    def scored(rows):
        return rows, {metric.name: judged.scores(metric, rows) for metric in metrics}

    good = scored([each for each in judged.read(args.data) if each.system == args.system])
    rng = random.Random(0)
    lines = []
    for name, (damage, share) in DAMAGE.items():
        bad = scored([replace(row, output=Output(damage(row.output.text, row.example.input))) for row in good[0]])
        red = Counter()
        for _ in range(args.draws):
            new, old = draw(metrics, good, bad, share, rng)
            red["strict"] += gate(new, old, strict=True) == "fail"
            red["lenient"] += gate(new, old, strict=False) == "fail"
            red["first"] += gate(new.on(metrics[0]), old.on(metrics[0]), strict=True) == "fail"
        lines.append([name, *(f"{red[key] / args.draws:.1%}" for key in ("strict", "lenient", "first"))])
    table(["Damage", "Red in strict mode", "Red outside it", "Red in strict mode on ROUGE-L alone"], lines)


if __name__ == "__main__":
    main()
