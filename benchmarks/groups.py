"""How often the report names the group of chats that was broken, and how often it names one after random damage.

python -m benchmarks.groups DIR

DIR holds FacEval: `rows.jsonl` with each chat's `id`, `source` and `reference`, and `outputs.jsonl` with each
`system`'s `output`. BART's summaries are the baseline, and no model is run.
"""

import argparse
import json
import random
import time
from pathlib import Path

from pytest_nash.core.example import Example
from pytest_nash.core.metric import MetricSettings
from pytest_nash.gate.group_search import PairedScores
from pytest_nash.gate.measurement import MetricRows
from pytest_nash.metrics.registry import built_in
from pytest_nash.runner import fallen_groups
from pytest_nash.suite.schema.limits import Limits

GROUP_CHATS = "chats with 3 or more speakers"
LARGE = 100_000
METRIC = built_in("rougeL", MetricSettings())
TOLERANCE = Limits().max_quality_drop


def read(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def is_group_chat(row):
    """Count the speakers without the code that is measured."""
    return len({line.split(":")[0] for line in row["source"].splitlines() if ":" in line}) >= 3


def score_versions(rows, outputs):
    """Return each row's ROUGE-L for BART's summary, for two ways to break it, and for another system's summary."""
    texts = {(output["system"], output["id"]): output["output"] for output in outputs}
    bart = [texts["BART", row["id"]] for row in rows]
    versions = {
        "baseline": bart,
        "wrong": bart[1:] + bart[:1],
        "cut": [" ".join(text.split()[:3]) for text in bart],
        "reworded": [texts["MV-BART", row["id"]] for row in rows],
    }
    return {
        name: [METRIC.score_text(text, [row["reference"]]) for text, row in zip(version, rows, strict=True)]
        for name, version in versions.items()
    }


def example(row, rng):
    """Return the row as an example, with two columns that have nothing to do with its damage."""
    cells = row | {"channel": rng.choice(["app", "web", "sms"]), "region": rng.randrange(12)}
    return Example(row["id"], row["id"], row["source"], (row["reference"],), 0, row=cells)


def search(rows, scores, drawn, versions, rng):
    """Return the groups that are named if the drawn rows get these versions, and the seconds that it took."""
    examples = [example(rows[place], rng) for place in drawn]
    before = MetricRows([scores["baseline"][place] for place in drawn])
    after = MetricRows([scores[version][place] for place, version in zip(drawn, versions, strict=True)])
    start = time.process_time()
    groups = fallen_groups.find(examples, ["source"], PairedScores(METRIC, before, after), TOLERANCE)
    return [group["name"] for group in groups], time.process_time() - start


def damage(share, broken, rest, only_group_chats=False):
    """Return a function that chooses the version of a row's summary."""

    def version(row, rng):
        may_break = is_group_chat(row) or not only_group_chats
        return broken if may_break and rng.random() < share else rest

    return version


CASES = {
    "Every group chat gets another chat's summary": damage(1, "wrong", "baseline", only_group_chats=True),
    "Every group chat's summary is cut to 3 words": damage(1, "cut", "baseline", only_group_chats=True),
    "Every group chat gets another's, and the rest are reworded": damage(1, "wrong", "reworded", only_group_chats=True),
    "Half of the group chats get another's": damage(0.5, "wrong", "baseline", only_group_chats=True),
    "5% of all chats get another's, at random": damage(0.05, "wrong", "baseline"),
    "25% do": damage(0.25, "wrong", "baseline"),
    "50% do": damage(0.5, "wrong", "baseline"),
    "All do": damage(1, "wrong", "baseline"),
    "25% are cut to 3 words, at random": damage(0.25, "cut", "baseline"),
    "25% get another's, and the rest are reworded": damage(0.25, "wrong", "reworded"),
    "All are reworded": damage(0, "wrong", "reworded"),
}
TIMED = {
    "no output changed": damage(0, "wrong", "baseline"),
    "random damage": damage(0.25, "wrong", "baseline"),
    "every group chat broken": damage(1, "wrong", "baseline", only_group_chats=True),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DIR")
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--rows", type=int, default=128, help="the chats in a draw")
    args = parser.parse_args()
    files = [args.data / name for name in ("rows.jsonl", "outputs.jsonl")]
    if not all(file.is_file() for file in files):
        parser.error(f"{args.data} needs rows.jsonl and outputs.jsonl. Give the folder of FacEval.")
    rows, outputs = map(read, files)
    scores = score_versions(rows, outputs)
    rng = random.Random(0)
    print(f"{sum(map(is_group_chat, rows))} of {len(rows)} chats have 3 or more speakers.\n")
    print("| Change | Group chats named first | Another group named | No group named |\n| --- | ---: | ---: | ---: |")
    for title, version in CASES.items():
        found = []
        for _ in range(args.draws):
            drawn = rng.sample(range(len(rows)), min(args.rows, len(rows)))
            names, _ = search(rows, scores, drawn, [version(rows[place], rng) for place in drawn], rng)
            found.append(names)
        first = sum(names[:1] == [GROUP_CHATS] for names in found)
        other = sum(any(name != GROUP_CHATS for name in names) for names in found)
        shares = [f"{count / args.draws:.1%}" for count in (first, other, found.count([]))]
        print(f"| {title} | {' | '.join(shares)} |", flush=True)
    print()
    for title, version in TIMED.items():
        drawn = rng.choices(range(len(rows)), k=LARGE)
        names, seconds = search(rows, scores, drawn, [version(rows[place], rng) for place in drawn], rng)
        print(f"{LARGE:,} rows, {title}: {seconds:.2f} s of CPU time; named {names}", flush=True)


if __name__ == "__main__":
    main()
