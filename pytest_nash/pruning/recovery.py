"""From a shape to a working model: cut, refit, distil. Every method that does not learn masks ends with this."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Shape
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cut
from pytest_nash.pruning.both_stacks import train_both_stacks
from pytest_nash.pruning.calibration import (
    ENCODING,
    CalibrationRow,
    corrections,
    encode,
    hold_out,
    leading,
    rows_within,
)
from pytest_nash.pruning.merging import merge, sharpen
from pytest_nash.pruning.refit import refit
from pytest_nash.pruning.state_examples import along_outputs, along_references
from pytest_nash.training import state_distillation
from pytest_nash.training.distillation import DistillExample, best_decoder, distil, step_count
from pytest_nash.training.loop import BestWeights


def recover(
    dense: Checkpoint,
    shape: Shape,
    rows: Sequence[CalibrationRow],
    decoding: Decoding,
    effort: Effort,
    seed: int,
    merge_by: Sequence[Tensor] | None = None,
) -> Checkpoint:
    """Cut a copy of the dense model to a shape, refit it, and distil the dense model into it.

    `merge_by` is the importance of the dense decoder's units. If given, dropped layers are merged into kept ones.
    """
    model = cut(dense.model, shape)
    encoder_inputs = [row.tokens for row in leading(rows, effort.refit_tokens)]
    refit(dense.model, model, shape, encoder_inputs)
    if effort.trains_encoder:
        decoder_rows = rows[: _decoder_row_count(rows, effort)]
        _refit_decoder(dense, model, shape, decoder_rows, effort, merge_by)
        train_both_stacks(dense, model, shape, rows, decoding, effort, seed)
    else:
        memories, best = _refit_decoder(dense, model, shape, rows, effort, merge_by)
        if merge_by or dense.family.takes_audio:  # training on a transcriber's probabilities alone does harm
            del best  # it holds a copy of the decoder
            _train_on_states(dense, model, shape, rows, memories, decoding, effort, seed)
        else:
            # Only the fitted rows are trained on. `best` judges by the held-out ones.
            rows, _ = hold_out(rows)
            memories, _ = hold_out(memories)
            corrected_examples = _examples_with_corrections(dense, model, rows, memories, decoding)
            distil(model, corrected_examples, best, effort, seed)
        if merge_by and not dense.family.takes_audio:
            sharpen(model, shape, dense.size.decoder.layers)
    return replace(dense, model=model, shape=shape)


def _examples_with_corrections(
    dense: Checkpoint, model: Any, rows: Sequence[CalibrationRow], memories: Sequence[Tensor], decoding: Decoding
) -> list[DistillExample]:
    """Return an example for each row with two texts: the dense model's output, and the pruned model's, corrected."""
    corrected = corrections(dense.model, model, rows, memories, decoding)
    return [
        DistillExample(memory, (row.text, text)) for row, memory, text in zip(rows, memories, corrected, strict=True)
    ]


def _train_on_states(
    dense: Checkpoint,
    model: Any,
    shape: Shape,
    rows: Sequence[CalibrationRow],
    memories: Sequence[Tensor],
    decoding: Decoding,
    effort: Effort,
    seed: int,
) -> None:
    """Train the decoder toward the dense one's hidden states, along the dense outputs and any references."""
    rows, held_out_rows = hold_out(rows)
    memories, held_out_memories = hold_out(memories)
    examples = along_outputs(dense, shape, rows, memories) + along_references(dense, shape, rows, memories, decoding)
    held_out = [
        DistillExample(memory, (row.text,)) for row, memory in zip(held_out_rows, held_out_memories, strict=True)
    ]
    held_out += [each.example for each in along_references(dense, shape, held_out_rows, held_out_memories, decoding)]
    best = best_decoder(model, held_out, effort.batch)
    steps = step_count(effort, len(rows))  # references add texts to draw from, but no steps
    state_distillation.distil(dense.model, model, examples, best, steps, effort, seed)


def _decoder_row_count(rows: Sequence[CalibrationRow], effort: Effort) -> int:
    """Return how many leading rows the decoder's refit reads.

    The extra tokens that `effort.scale` gives a small model are left out, because the decoder is trained afterwards.
    """
    prefixes = [row.text.prefix for row in rows]
    return rows_within(prefixes, effort.refit_tokens // effort.scale)


def _refit_decoder(
    dense: Checkpoint,
    model: Any,
    shape: Shape,
    rows: Sequence[CalibrationRow],
    effort: Effort,
    merge_by: Sequence[Tensor] | None,
) -> tuple[list[Tensor], BestWeights]:
    """Merge or refit the decoder, and leave it in the state that does best on the held-out rows.

    Return the pruned encoder's output for each row, and the tracker of the best state, for training to go on with.
    """
    memories = encode(model, [row.tokens for row in rows], ENCODING)
    examples = [DistillExample(memory, (row.text,)) for row, memory in zip(rows, memories, strict=True)]
    _, held_out = hold_out(examples)
    best = best_decoder(model, held_out, effort.batch)
    refit_rows = rows[: _decoder_row_count(rows, effort)]
    prefixes = [row.text.prefix for row in refit_rows]
    if merge_by:
        merge(dense.model, model, shape, merge_by, prefixes, memories)
    else:
        refit(dense.model, model, shape, prefixes, memories)
    best.keep_if_better()
    has_dropped_layers = len(shape.decoder) < dense.size.decoder.layers
    if has_dropped_layers and not merge_by:
        # This decoder's hidden states stray far from the dense model's, so a second fit aims at the dense ones.
        dense_memories = [row.memory for row in refit_rows]
        refit(dense.model, model, shape, prefixes, memories, dense_memories)
        best.keep_if_better()
    best.restore()
    return memories, best
