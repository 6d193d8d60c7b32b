"""Whether the gate's clock is fair: a model against itself in each runtime, and a speedup from 16 call depths.

python -m benchmarks.clock DIR
"""

import tempfile
from itertools import islice
from pathlib import Path
from statistics import median

import torch

from benchmarks.common import arguments, open_suite, table
from pytest_nash.backends import generation
from pytest_nash.core.shape import SIDES
from pytest_nash.gate import intervals
from pytest_nash.hardware import latency
from pytest_nash.hardware.device import repeatable
from pytest_nash.models.operations import cut
from pytest_nash.pruning import nash
from pytest_nash.runner.speed_item import timed_rows

DEPTHS = range(0, 160, 10)  # frames, which span more than one of CPython's chunks
STEPS = 12
SPARSITY = 0.6


def below(depth, then):
    return below(depth - 1, then) if depth else then()


def rounds(session, suite, first, second):
    """As a speed item times them."""
    examples = session.sample(suite, session.dense).examples
    inputs = session.tokenize(session.dense, suite, [examples[row] for row in timed_rows(session, suite)]).tokens
    works = [
        generation.fixed_length_work(session.runtime(own), inputs, STEPS, suite.decoding) for own in (first, second)
    ]
    for work in works:
        work()
    return latency.paired_rounds(*works, session.device, lambda timed: timed())


def speedups(pairs, count):
    return [entry.dense / entry.pruned for entry in islice(pairs, count)]


def nash_shape(size):
    """Of even width. Time does not depend on which units are kept, or on their weights."""
    scores = {side: [torch.ones(len(u)) for layer in size.whole().layers(side) for u in layer.kept] for side in SIDES}
    scores["encoder"] = [torch.linspace(2, 1, len(units)) / len(units) for units in scores["encoder"]]
    return nash.choose_shape(size, scores, SPARSITY)


def main():
    parser = arguments(__doc__, "google/flan-t5-small", 128)
    parser.add_argument("--rounds", type=int, default=40, help="for each figure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, repeatable():
        rows = []
        for runtime in ("ctranslate2", "native", "transformers"):
            session, suite = open_suite(args, Path(folder), runtime=runtime)
            dense = session.dense.checkpoint
            pairs = rounds(session, suite, dense.model, cut(dense.model, dense.size.whole()))
            found = intervals.median(speedups(pairs, args.rounds), intervals.LEVEL)
            rows.append([runtime, f"{found.value:.3f}x ({found.low:.3f}-{found.high:.3f})"])
        table(["Runtime", "A model against its copy"], rows)

        pairs = rounds(session, suite, dense.model, cut(dense.model, nash_shape(dense.size)))
        found = {depth: [] for depth in DEPTHS}
        for _ in range(args.rounds // 2):  # the depths take turns, as a machine's speed drifts
            for depth in DEPTHS:
                found[depth] += below(depth, lambda: speedups(pairs, 2))
        medians = [median(own) for own in found.values()]
        spread = f"{max(medians) / min(medians) - 1:.1%}"
        table(
            ["Depths", "Least", "Most", "Spread"], [[len(DEPTHS), *(f"{f(medians):.3f}x" for f in (min, max)), spread]]
        )


if __name__ == "__main__":
    main()
