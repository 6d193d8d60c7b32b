"""Quality against speedup for every method, beside magnitude pruning and shrink-and-fine-tune at equal compute.

python -m benchmarks.methods DIR [--plot methods.svg]

The two rivals start from the dense model's outputs, as `adaptive` and `nash` do, and get the seconds that `adaptive`
took. `cofi` learns from the references, for a number of steps that takes about as long.
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks import rivals
from benchmarks.common import arguments, open_suite, scored, shown, speedup, table
from pytest_nash.core.recipe import Goal, Recipe
from pytest_nash.gate.quality_floor import retention
from pytest_nash.measure.scoring import measurement
from pytest_nash.metrics.defects import defects
from pytest_nash.pruning import adaptive, calibration, cofi, nash
from pytest_nash.report.charts import STYLE
from pytest_nash.suite.schema.training import Training

COFI_STEPS = 64


def learned(session, suite, sparsity, steps, final_steps=None):
    effort = session.environment.effort
    masks, final = (
        {"steps": count, "batch_size": effort.batch} for count in (steps, steps if final_steps is None else final_steps)
    )
    settings = Training(rows=effort.calibration_rows, held_out=16, checks=4, masks=masks, final=final)
    training_data, start = replace(session.models.pruner.training_data(suite), settings=settings), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        return cofi.prune(training_data.training_run(Path(folder)), sparsity), time.perf_counter() - start


def prunings(session, suite, sparsities, cofi_steps):
    """Each method's name, model and seconds."""
    dense, texts, decoding = session.models.pruner.dense, session.models.pruner.calibration(suite), suite.decoding
    effort, start = session.environment.effort.scaled(dense.size.weights), time.perf_counter()
    rows = calibration.calibrate(dense.model, calibration.select_inputs(dense, texts, decoding, effort), decoding)
    shared = time.perf_counter() - start
    adaptive.calibrate = nash.calibrate = lambda *_: rows

    def timed(prune, *args):
        start = time.perf_counter()
        return prune(*args), shared + time.perf_counter() - start

    for sparsity in sparsities:
        latencies = session.models.pruner.latency_table(suite, Recipe("adaptive", Goal(sparsity))).table
        model, seconds = timed(
            adaptive.prune, dense, texts, decoding, Goal(sparsity), latencies, session.environment.effort
        )
        yield "adaptive", model, seconds
        references = session.models.pruner.references(suite, Recipe("nash", Goal(sparsity)))
        prune = partial(nash.prune, references=references)
        yield "nash", *timed(prune, dense, texts, decoding, sparsity, session.environment.effort)
        yield "cofi", *learned(session, suite, sparsity, cofi_steps)
        for name, choose in {"magnitude": rivals.magnitude, "shrink and fine-tune": rivals.shrunk}.items():
            yield name, *timed(rivals.trained, dense, choose(dense, sparsity), rows, effort.batch, seconds - shared)


def plot(points, title, file):
    with rc_context(STYLE):
        axes = Figure(figsize=(6.4, 3.6), layout="constrained").subplots()
        for (name, own), marker in zip(points.items(), "osvD^", strict=True):
            [line] = axes.plot(*zip(*((x.value, y.value) for x, y in own), strict=True), marker=marker, label=name)
            for x, y in own:
                axes.plot(x.interval, [y.value] * 2, [x.value] * 2, y.interval, color=line.get_color(), alpha=0.4)
        axes.plot(1, 1, "k*", label="dense")
        axes.set(xlabel="speedup (x)", ylabel="retention", title=title)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.figure.legend(frameon=False, loc="outside right center")
        axes.figure.savefig(file, metadata={"Date": None})


def main():
    parser = arguments(__doc__, "google/flan-t5-small", rows=818)
    parser.add_argument("--sparsities", type=float, nargs="+", default=[0.6])
    parser.add_argument("--cofi-steps", type=int, default=COFI_STEPS, help="in each of its two stages")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    lines, points = [], {}
    with tempfile.TemporaryDirectory() as folder:
        session, suite = open_suite(args, Path(folder))
        [metric, *_] = session.data.metrics(suite)
        dense = scored(session, suite)

        def figures(result):
            return [f"{fmean(result.on(metric).score):.3f}", f"{fmean(defects(result.outputs)['looping']):.1%}"]

        for name, model, seconds in prunings(session, suite, args.sparsities, args.cofi_steps):
            pruned = scored(session, suite, model, dense)
            kept = retention(measurement([metric], pruned, dense, "pruned"))
            faster = speedup(session, suite, model.model)
            if kept is None:
                parser.error(f"{args.model} scores 0 on {args.suite}, so nothing can be retained. Choose another.")
            points.setdefault(name, []).append((faster, kept))
            spent = [name, f"{model.size.sparsity(model.shape):.2f}", f"{seconds:.0f}", *figures(pruned)]
            ratios = f"{kept.value:.1%} ({kept.low:.1%}-{kept.high:.1%})"
            lines.append([*spent, ratios, shown(faster)])
            print(*lines[-1], flush=True)
    header = ["Method", "Sparsity", "Seconds", metric.name, "Looping", "Retention", "Speedup"]
    table(header, [["dense", 0, "", *figures(dense), "", ""], *lines])
    if args.plot:
        plot(points, f"{args.model} on {args.suite}, batch {suite.timed_batch(session.environment.effort)}", args.plot)


if __name__ == "__main__":
    main()
