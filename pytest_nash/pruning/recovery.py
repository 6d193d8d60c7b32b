"""From a shape to a working model: cut, refit, distil. Every method ends with this."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Shape
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import cut
from pytest_nash.pruning.calibration import Row, corrections, encode, hold_out, leading, rows_within
from pytest_nash.pruning.refit import refit
from pytest_nash.training.distil import best_decoder, distil
from pytest_nash.training.lessons import Lesson


def recover(
    dense: Checkpoint, shape: Shape, rows: Sequence[Row], decoding: Decoding, effort: Effort, seed: int
) -> Checkpoint:
    model = cut(dense.model, shape)
    refit(dense.model, model, shape, [row.tokens for row in leading(rows, effort.refit_tokens)])
    memories = encode(model, [row.tokens for row in rows], "encoding with the pruned model")

    _, held_out = hold_out([Lesson(memory, (row.text,)) for row, memory in zip(rows, memories, strict=True)])
    best = best_decoder(model, held_out, effort.batch)
    prefixes = [row.text.prefix for row in rows]
    prefixes = prefixes[: rows_within(prefixes, effort.refit_tokens)]
    refit(dense.model, model, shape, prefixes, memories)
    best.keep_if_better()
    if len(shape.decoder) < dense.size.decoder.layers:  # a shallow decoder strays far from the dense stream
        refit(dense.model, model, shape, prefixes, memories, [row.memory for row in rows])
        best.keep_if_better()
    best.restore()

    rows, memories = hold_out(rows)[0], hold_out(memories)[0]
    own = corrections(dense.model, model, rows, memories, decoding)
    lessons = [Lesson(memory, (row.text, text)) for row, memory, text in zip(rows, memories, own, strict=True)]
    distil(model, lessons, best, effort, seed)
    return replace(dense, model=model, shape=shape)
