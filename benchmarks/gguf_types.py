"""The stock types of a 16-bit GGUF file, made with no importance matrix, and any other files, on validation rows.

python -m benchmarks.gguf_types DIR --model=F16.gguf Q8_0 Q4_K_M small/model/model.gguf

Retention is on the suite's first metric, row by row as a search confirms it. Each type costs a pass over the rows,
unless `--no-scores` is given. With `--home=DIR`, outputs are kept in DIR/cache for the next run.
"""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.common import ROUNDS, arguments, examples_of, open_suite, table
from pytest_nash.backends.llama_cpp import programs
from pytest_nash.backends.llama_cpp.files import GgufFile
from pytest_nash.backends.llama_cpp.model import GgufModel
from pytest_nash.gate import quality_floor
from pytest_nash.search.gguf import divergence
from pytest_nash.search.makers.quantised import DIVERGENCE_STEPS, STOCK
from pytest_nash.search.measuring import Meter, rows_at_once

DIVERGENCE_ROWS = 24


def measure(args, home):
    session, suite = open_suite(args, home, role="reference")
    suite = replace(suite, spec=suite.spec.model_copy(update={"metrics": suite.spec.metrics[:1]}))
    meter = Meter(session, session.data, [])
    inputs = [example.asked for example in examples_of(session, suite)[:DIVERGENCE_ROWS]]
    short = replace(suite.decoding, max_new_tokens=DIVERGENCE_STEPS)

    def steps(model):
        return model.steps(inputs, short, divergence.LIKELIEST, rows_at_once(inputs))

    with closing(session.models):
        reference_steps = steps(session.models.first)
        for name in args.forms:
            file = Path(name) if name.endswith(".gguf") else home / "made.gguf"
            if not name.endswith(".gguf"):
                programs.run("llama-quantize", [Path(args.model).absolute(), file, name], home)
            with closing(GgufModel(GgufFile.at(file), session.environment)) as model:
                row = [name, f"{model.file.size / 1e6:.0f} MB", f"{divergence.mean(reference_steps, steps(model)):.4f}"]
                row.append(f"{meter.speedup(suite, model, ROUNDS, 1).value:.2f}x")
                yield [*row, "" if args.no_scores else retention(meter, suite, model)]


def retention(meter, suite, model):
    look, _ = meter.quality(suite, model, by_row=True)
    kept = quality_floor.retention(look.run)
    return f"{kept.value:.1%} ({100 * kept.low:.1f}-{100 * kept.high:.1f})"


def main():
    parser = arguments(__doc__, "model-f16.gguf", rows=1024)
    parser.add_argument("forms", nargs="*", default=STOCK, help="types, or files")
    parser.add_argument("--no-scores", action="store_true")
    parser.add_argument("--home", type=Path)
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as home:
        table(["File", "Size", "Divergence", "Speedup", "Retention"], measure(args, args.home or Path(home)))


if __name__ == "__main__":
    main()
