"""A pruned model's speedup in each exported form, over the dense model in the same runtime and precision.

python -m benchmarks.exports DIR    (needs `pip install ctranslate2`)
"""

import tempfile
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks.common import arguments, in_turn, open_suite, ratio, table, token_rows
from pytest_nash.backends.ctranslate2.runtime import CTranslate2Runtime
from pytest_nash.backends.transformers.generation import fixed_length_work
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.recipe import Goal, Recipe
from pytest_nash.models.to_transformers import as_stock_model

STEPS = 24  # about a summary
FORMS = {
    "`nash`": (TransformersRuntime, TransformersRuntime),
    "`transformers`": (TransformersRuntime, lambda model: TransformersRuntime(as_stock_model(model))),
    **{f"`ctranslate2`, {dtype}": (partial(CTranslate2Runtime, dtype=dtype),) * 2 for dtype in ("float32", "int8")},
}


def timings(dense, pruned, batches, decoding):
    def timed(runtime):
        return lambda some: fixed_length_work(runtime, some, STEPS, decoding)()

    contenders = {"dense": timed(dense), "pruned": timed(pruned)}
    in_turn(contenders, batches[:1])
    return in_turn(contenders, batches)[0]


def compare(dense, pruned, rows, decoding, batch):
    batches = [rows[start : start + batch] for start in range(0, len(rows), batch)]

    def texts(runtime):
        return list(chain(*(runtime.decode(runtime.encode(some), decoding) for some in batches)))

    gated = texts(TransformersRuntime(pruned))
    for form, (of_dense, of_pruned) in FORMS.items():
        exported = of_pruned(pruned)
        same = sum(a == b for a, b in zip(texts(exported), gated, strict=True))
        seconds = timings(of_dense(dense), exported, batches, decoding)
        speed = f"{len(rows) / sum(seconds['pruned']):.1f}"
        yield form, speed, ratio(seconds["dense"], seconds["pruned"]), f"{same} of {len(rows)}"


def main():
    parser = arguments(__doc__, "google/flan-t5-small", rows=24)
    parser.add_argument("--method", default="nash")
    parser.add_argument("--sparsity", type=float, default=0.6)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--heads", nargs="+", choices=["any", "even"], default=["any", "even"])
    args = parser.parse_args()
    lines = []
    for heads in args.heads:
        with tempfile.TemporaryDirectory() as folder:
            session, suite = open_suite(args, Path(folder))
            recipe = Recipe(args.method, Goal(args.sparsity), even_heads=heads == "even")
            models = session.models.pruner.dense.model, session.models.pruner.prune(suite, recipe).model
        rows = token_rows(session, suite)
        lines += [[heads, *line] for line in compare(*models, sorted(rows, key=len), suite.decoding, args.batch)]
    table(["Heads", "Format", "Rows/s", "Speedup", "The gated float32 text"], lines)


if __name__ == "__main__":
    main()
