"""Whether the gate's clock is fair: a model against itself in each runtime, and a speedup from 16 call depths.

python -m benchmarks.clock DIR
"""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks.common import arguments, even_importance, open_suite, speed_meter, table
from pytest_nash.gate import intervals
from pytest_nash.hardware.modes import repeatable
from pytest_nash.models.operations import cut
from pytest_nash.pruning import nash

DEPTHS = range(0, 160, 10)  # frames, which span more than one of CPython's chunks
STEPS = 12
SPARSITY = 0.6


def below(depth, then):
    return below(depth - 1, then) if depth else then()


def speedups(meter, count):
    return [entry.reference / entry.candidate for entry in meter.more(count)]


def main():
    parser = arguments(__doc__, "google/flan-t5-small", 128)
    parser.add_argument("--rounds", type=int, default=40, help="for each figure")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, repeatable():
        rows = []
        for runtime in ("ctranslate2", "native", "transformers"):
            session, suite = open_suite(args, Path(folder), runtime=runtime)
            dense = session.models.first.checkpoint
            meter = speed_meter(session, suite, cut(dense.model, dense.size.whole()), STEPS)
            found = intervals.median(speedups(meter, args.rounds), intervals.LEVEL)
            rows.append([runtime, f"{found.value:.3f}x ({found.low:.3f}-{found.high:.3f})"])
        table(["Runtime", "A model against its copy"], rows)

        shape = nash.choose_shape(dense.size, even_importance(dense.size), SPARSITY)
        meter = speed_meter(session, suite, cut(dense.model, shape), STEPS)
        found = {depth: [] for depth in DEPTHS}
        for _ in range(args.rounds // 2):  # the depths take turns, as a machine's speed drifts
            for depth in DEPTHS:
                found[depth] += below(depth, lambda: speedups(meter, 2))
        medians = [median(ratios) for ratios in found.values()]
        spread = f"{max(medians) / min(medians) - 1:.1%}"
        table(
            ["Depths", "Least", "Most", "Spread"], [[len(DEPTHS), *(f"{f(medians):.3f}x" for f in (min, max)), spread]]
        )


if __name__ == "__main__":
    main()
