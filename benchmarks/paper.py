"""The NASH paper's main table, made with the `nash` command and pytest alone.

python -m benchmarks.paper OUT                        on a GPU
python -m benchmarks.paper OUT --small --data DIR     scaled down for 2 cores

Run it again to go on: finished cells are kept, and an unfinished one resumes from its checkpoint.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.common import SUITES, table

TASKS = ["tweetqa", "samsum", "xsum", "cnn_dailymail", "rte+boolq+cb", "dolly+self_instruct+vicuna"]
SMALL_TASKS = ["samsum", "tweetqa"]
SMALL_ROWS = 500
SMALL_TOKENS = 128
SMALL_TIMING = {"batch_size": 8, "max_seconds": 40}
SMALL_TRAINING = {
    "held_out": 64,
    "checks": 4,
    "finetune": {"steps": 300},
    "masks": {"steps": 100, "batch_size": 8},
    "final": {"steps": 100},
}
BIN = Path(sys.executable).parent


def cells(small):
    """Each row's title and options."""

    def nash(layers, encoder):
        options = [f"--nash-decoder-layers={layers}", f"--nash-encoder-sparsity={encoder}"]
        return {f"NASH, {layers} layers, encoder {encoder}": options}

    found = (
        nash(4, 0.3) | nash(3, 0.3) | nash(2, 0.3) | {"CoFi, sparsity 0.6": ["--nash-method=cofi", "--sparsity=0.6"]}
    )
    return found | (nash(3, 0) | nash(3, 0.6) if small else {})


def write_suites(names, folder, small):
    folder.mkdir(parents=True, exist_ok=True)
    suites = {name: YAML().load(SUITES / f"{name}.yaml") for name in names}
    teachers = [name for name, suite in suites.items() if "calibrate_on" not in suite]
    for name, suite in suites.items():
        suite["calibrate_on"] = teachers
        if small:
            suite["generation"]["max_input_tokens"] = SMALL_TOKENS
            suite["training"], suite["timing"] = SMALL_TRAINING, SMALL_TIMING
        YAML().dump(suite, folder / f"{name}.yaml")


def run_task(task, args):
    """Each cell's results."""
    folder = args.out / task
    write_suites(task.split("+"), folder / "suites", args.small)
    common = ["suites", "--rootdir=.", f"--nash-cache={args.out / 'cache'}", f"--nash-data={args.data}"]
    common += ["--nash-effort=paper", "--no-nash-strict", *([f"--nash-limit={SMALL_ROWS}"] if args.small else [])]
    launcher = [BIN / "torchrun", f"--nproc-per-node={args.processes}", "--no-python"] if args.processes > 1 else []

    def run(*command):
        if subprocess.run(command, cwd=folder, stdout=sys.stderr, check=False).returncode:
            sys.exit(f"This failed in {folder}: {' '.join(map(str, command))}")

    def finetuned(model):
        name = f"{Path(model).name}-tuned"
        if not (folder / name).exists():
            run(*launcher, BIN / "nash", "finetune", *common, f"--nash-model={model}", f"--out={name}")
        return name

    def results(title, options):
        file = folder / "reports" / title.replace(",", "").replace(" ", "-") / "results.json"
        if not file.exists() or json.loads(file.read_bytes())["run"]["exit_code"]:
            if not options[0].startswith("--nash-candidate"):
                run(*launcher, BIN / "nash", "prune", *common, teacher, *options)
            run(BIN / "pytest", *common, teacher, *options, f"--nash-report={file.parent}")
        return json.loads(file.read_bytes())["results"]

    teacher = f"--nash-model={finetuned(args.model)}"
    rivals = {} if args.small else {"T5-small": [f"--nash-candidate={finetuned('t5-small')}"]}
    return {title: results(title, options) for title, options in (cells(args.small) | rivals).items()}


def show(suite, found):
    lines = []
    for title, results in found.items():
        quality, speed = (result for result in results if result["suite"] == suite)
        (metric, scores), *_ = quality["metrics"].items()
        kept = "{:.0%} ({:.0%}-{:.0%})".format(scores["retention"], *scores["interval"]) if scores["retention"] else ""
        speedup = "{:.2f}x ({:.2f}-{:.2f})".format(speed["speedup"]["value"], *speed["speedup"]["interval"])
        sparsity = f"{quality['sparsity']['achieved']:.2f}" if quality["sparsity"] else ""
        lines.append([title, sparsity, f"{scores['pruned']:.3f}", kept, speedup])
    lines.insert(0, ["dense", 0, f"{scores['dense']:.3f}", "", ""])
    if published := quality.get("published"):
        for row in published["results"]:
            score = f"{row['score']:.3f}" + ("" if published["metric"] == metric else f" {published['metric']}")
            lines.append([f"published: {row['model']}", "", score, "", f"{row['speedup']}x" if row["speedup"] else ""])
    print(f"{suite}, {quality['data']['examples']} rows" + (f"; published: {published['source']}" if published else ""))
    table(["Model", "Sparsity", metric, "Retention", "Speedup"], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=lambda text: Path(text).absolute(), help="a folder for models and reports")
    parser.add_argument("--data", type=lambda text: Path(text).absolute(), help="as for --nash-data (default: the Hub)")
    parser.add_argument("--small", action="store_true", help="t5-small, short inputs and few steps")
    parser.add_argument("--model", help="default: t5-base, or t5-small with --small")
    parser.add_argument("--tasks", nargs="+", help="suites; those joined by + share one model")
    parser.add_argument("--processes", type=int, default=1, help="GPUs to train on")
    args = parser.parse_args()
    args.data, args.model = args.data or "hub", args.model or ("t5-small" if args.small else "t5-base")
    for task in args.tasks or (SMALL_TASKS if args.small else TASKS):
        found = run_task(task, args)
        for suite in task.split("+"):
            show(suite, found)


if __name__ == "__main__":
    main()
