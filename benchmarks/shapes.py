"""The speedups of the docs' pruned models, from their shapes alone: time does not depend on the weights.

python -m benchmarks.shapes DIR [--tables methods target exports paper]

It takes minutes where the benchmarks that also train and score the models take hours.
"""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from benchmarks import exports, methods, paper, rivals
from benchmarks.common import arguments, even_importance, open_suite, shown, speedup, table, token_rows
from pytest_nash.core.recipe import Goal, Recipe
from pytest_nash.gate import intervals
from pytest_nash.hardware.modes import repeatable
from pytest_nash.models.operations import cut
from pytest_nash.pruning import calibration, greedy_shape, nash
from pytest_nash.pruning.importance import importance
from pytest_nash.pruning.nash_shape import overall_sparsity
from pytest_nash.suite.schema.suite import PAPER_BEAMS

SPARSITY = 0.6
EXPORT_ROWS = 24
TARGET, TARGET_BATCH = 2.8, 8
PAPER_CELLS = [(4, 0.3), (3, 0.3), (2, 0.3), (3, 0), (3, 0.6)]  # decoder layers, and the encoder's sparsity


@cache
def measured_importance(session, suite):
    dense = session.models.pruner.dense
    effort = session.environment.effort.scaled(dense.size.weights)
    inputs = calibration.select_inputs(dense, session.models.pruner.calibration(suite), suite.decoding, effort)
    inputs = inputs[: calibration.rows_within(inputs, effort.importance_tokens)]
    return importance(dense.model, calibration.calibrate(dense.model, inputs, suite.decoding), seed=0)


def adaptive_shape(session, suite, scores, goal):
    size, latencies = (
        session.models.pruner.dense.size,
        session.models.pruner.latency_table(suite, Recipe("adaptive", goal)),
    )
    return greedy_shape.choose_shape(size, scores, latencies.table, greedy_shape.budget(size, latencies.table, goal))


def changed(suite, **sections):
    updates = {name: getattr(suite.spec, name).model_copy(update=keys) for name, keys in sections.items()}
    return replace(suite, spec=suite.spec.model_copy(update=updates))


def of_methods(open_with):
    session, suite = open_with("google/flan-t5-small", "samsum")
    dense, scores = session.models.pruner.dense, measured_importance(session, suite)
    shapes = {
        "adaptive": adaptive_shape(session, suite, scores, Goal(SPARSITY)),
        "nash": nash.choose_shape(dense.size, scores, SPARSITY),
        "cofi": methods.learned(session, suite, SPARSITY, methods.COFI_STEPS, final_steps=0)[0].shape,
        "magnitude": rivals.magnitude(dense, SPARSITY),
        "shrink and fine-tune": rivals.shrunk(dense, SPARSITY),
    }
    for name, shape in shapes.items():
        yield name, dense.size.sparsity(shape), speedup(session, suite, cut(dense.model, shape))


def of_target(open_with):
    session, suite = open_with("google/flan-t5-base", "samsum")
    dense, suite = session.models.pruner.dense, changed(suite, timing={"batch_size": TARGET_BATCH})
    shape = adaptive_shape(session, suite, measured_importance(session, suite), Goal(speedup=TARGET))
    yield f"adaptive, {TARGET}x", dense.size.sparsity(shape), speedup(session, suite, cut(dense.model, shape))


def of_exports(open_with):
    """Each over the dense model in the same runtime and precision."""
    session, suite = open_with("google/flan-t5-small", "samsum")
    dense, rows = session.models.pruner.dense, sorted(token_rows(session, suite)[:EXPORT_ROWS], key=len)
    model = cut(dense.model, nash.choose_shape(dense.size, measured_importance(session, suite), SPARSITY))
    for form, runtimes in exports.FORMS.items():
        seconds = exports.timings(runtimes[0](dense.model), runtimes[1](model), [[row] for row in rows], suite.decoding)
        yield form, SPARSITY, intervals.mean_ratio(seconds["dense"], seconds["pruned"])


def of_paper(open_with):
    """The encoder is narrowed evenly, and the outputs are as long as the references, as a fine-tuned model's are."""
    for name in paper.SMALL_TASKS:
        session, suite = open_with("t5-small", name)
        generation = {"max_input_tokens": paper.SMALL_TOKENS, "num_beams": PAPER_BEAMS}
        dense, suite = session.models.pruner.dense, changed(suite, timing=paper.SMALL_TIMING, generation=generation)
        for layers, encoder in PAPER_CELLS:
            sparsity = overall_sparsity(dense.size, encoder, layers)
            model = cut(dense.model, nash.choose_shape(dense.size, even_importance(dense.size), sparsity, layers))
            yield f"{name}: {layers} layers, encoder {encoder}", sparsity, speedup(session, suite, model, True)


def main():
    tables = {"methods": of_methods, "target": of_target, "exports": of_exports, "paper": of_paper}
    parser = arguments(__doc__, None, rows=128)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, repeatable():

        @cache
        def open_with(model, suite):
            return open_suite(SimpleNamespace(**vars(args) | {"model": model, "suite": suite}), Path(folder))

        for name in args.tables:
            rows = [[title, f"{sparsity:.2f}", shown(found)] for title, sparsity, found in tables[name](open_with)]
            table(["Shape", "Sparsity", "Speedup"], rows)


if __name__ == "__main__":
    main()
