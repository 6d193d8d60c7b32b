"""The example's strategies on a small model, tuning included: python -m benchmarks.strategies DIR OUT

It writes `examples/reasoning.yaml` to OUT with fewer and shorter samples, tunes the method on training questions, and
gates every strategy with those values. OUT keeps the cache and the report, so a second run goes on from the first.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks import common
from pytest_nash.core.results import gated_metric
from pytest_nash.report import breakdown
from pytest_nash.report.files import read_run

EXAMPLE = Path(__file__).parents[1] / "examples/reasoning.yaml"


def write_suite(file, samples, tokens, tuned):
    suite = YAML(typ="safe").load(EXAMPLE)
    suite["generation"]["max_new_tokens"] = tokens
    for strategy in suite["strategies"][2:]:
        strategy.get("self_consistency", {}).update(samples=samples)
        strategy.get("combinatorial", {}).update(samples=samples, **tuned)
    YAML().dump(suite, file)


def cells(result, zero_shot, vote):
    score, cost = gated_metric(result)[1], result["cost"]["pruned"]
    gains = [
        "" if other is result else breakdown.shown_change(breakdown.paired_gain(result, other, "pruned"), "share")
        for other in (zero_shot, vote)
    ]
    accuracy = "{:.3f} ({:.3f}-{:.3f})".format(score["pruned"], *score["pruned_interval"])
    return [result["strategy"] or "zero-shot", accuracy, *gains, *(f"{count:,.0f}" for count in cost.values())]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of real rows, with bbh/ in it")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    for name, default in {"rows": 135, "samples": 16, "tokens": 96, "tuning-rows": 27, "trials": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    options = [f"--nash-model={args.model}", f"--nash-data={args.data.resolve()}", "--nash-cache=cache", "bbh.yaml"]

    write_suite(suite := args.out / "bbh.yaml", args.samples, args.tokens, {})
    tune = ["tune", "--strategy=combinatorial", f"--trials={args.trials}", f"--nash-limit={args.tuning_rows}", *options]
    nash = [sys.executable, "-c", "from pytest_nash.commands.app import app; app()"]
    printed = subprocess.run([*nash, *tune], cwd=args.out, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(printed, flush=True)
    write_suite(suite, args.samples, args.tokens, YAML(typ="safe").load(printed)["combinatorial"])
    gate = ["-k", "quality", "--nash-method=none", f"--nash-limit={args.rows}", "--nash-report=report", *options]
    subprocess.run([sys.executable, "-m", "pytest", "--rootdir=.", *gate], cwd=args.out, check=True)

    results = {result["strategy"]: result for result in read_run(args.out / "report/results.json").results}
    header = ["Strategy", "Accuracy", "Over zero-shot", "Over the vote", "Calls", "Tokens in", "Tokens out"]
    common.table(header, [cells(result, results[None], results["vote"]) for result in results.values()])
    print(f"chance: {results[None]['chance']:.3f}")


if __name__ == "__main__":
    main()
