"""From a shape to a working model: cut, refit, distil. Every method ends with this."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Shape
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cut
from pytest_nash.pruning.calibration import (
    CalibrationRow,
    corrections,
    encode,
    hold_out,
    in_chunks,
    leading,
    rows_within,
)
from pytest_nash.pruning.merging import groups, merge
from pytest_nash.pruning.refit import refit
from pytest_nash.training import state_distillation
from pytest_nash.training.distillation import DistillExample, best_decoder, distil, step_count
from pytest_nash.training.joint_distillation import JointDistiller, JointExample
from pytest_nash.training.loop import BestWeights
from pytest_nash.training.state_distillation import StatesExample

ENCODING = "encoding with the pruned model"


def recover(
    dense: Checkpoint,
    shape: Shape,
    rows: Sequence[CalibrationRow],
    decoding: Decoding,
    effort: Effort,
    seed: int,
    merge_by: Sequence[Tensor] | None = None,
) -> Checkpoint:
    """With `merge_by`, the importance of the dense decoder's units, the dropped layers are merged into the others."""
    model = cut(dense.model, shape)
    refit(dense.model, model, shape, [row.tokens for row in leading(rows, effort.refit_tokens)])
    if effort.trains_encoder:
        _refit_decoder(dense, model, shape, rows[: _decoder_rows(rows, effort)], effort, merge_by)
        _train_both_stacks(dense.model, model, rows, decoding, effort, seed)
    else:
        memories, best = _refit_decoder(dense, model, shape, rows, effort, merge_by)
        rows, memories = hold_out(rows)[0], hold_out(memories)[0]
        if merge_by or dense.family.takes_audio:  # on a transcriber's probabilities alone, training does harm
            state_distillation.distil(
                dense.model, model, _with_states(dense, shape, rows, memories), best, effort, seed
            )
        else:
            distil(model, _with_corrections(dense, model, rows, memories, decoding), best, effort, seed)
    return replace(dense, model=model, shape=shape)


def _with_corrections(
    dense: Checkpoint, model: Any, rows: Sequence[CalibrationRow], memories: Sequence[Tensor], decoding: Decoding
) -> list[DistillExample]:
    corrected = corrections(dense.model, model, rows, memories, decoding)
    return [
        DistillExample(memory, (row.text, text)) for row, memory, text in zip(rows, memories, corrected, strict=True)
    ]


def _with_states(
    dense: Checkpoint, shape: Shape, rows: Sequence[CalibrationRow], memories: Sequence[Tensor]
) -> list[StatesExample]:
    """A merged layer is to leave the stream as the last layer of its group does."""
    ends = [group[-1] for group in groups(shape, dense.size.decoder.layers)]

    def states_of(some: Sequence[CalibrationRow]) -> Sequence[Tensor]:
        prefixes, dense_memories = [row.text.prefix for row in some], [row.memory for row in some]
        return state_distillation.dense_states(dense.model, prefixes, dense_memories, ends).rows()

    found = in_chunks(states_of, rows, "reading the dense decoder's states")
    return [
        StatesExample(DistillExample(memory, (row.text,)), states)
        for row, memory, states in zip(rows, memories, found, strict=True)
    ]


def _decoder_rows(rows: Sequence[CalibrationRow], effort: Effort) -> int:
    """How many leading rows the decoder's refit reads. It is trained afterwards, so a small model needs no more."""
    return rows_within([row.text.prefix for row in rows], effort.refit_tokens // effort.scale)


def _refit_decoder(
    dense: Checkpoint,
    model: Any,
    shape: Shape,
    rows: Sequence[CalibrationRow],
    effort: Effort,
    merge_by: Sequence[Tensor] | None,
) -> tuple[list[Tensor], BestWeights]:
    """Returns the pruned encoder's outputs, and the state that it leaves the decoder in."""
    memories = encode(model, [row.tokens for row in rows], ENCODING)
    _, held_out = hold_out([DistillExample(memory, (row.text,)) for row, memory in zip(rows, memories, strict=True)])
    best = best_decoder(model, held_out, effort.batch)
    read = rows[: _decoder_rows(rows, effort)]
    prefixes = [row.text.prefix for row in read]
    if merge_by:
        merge(dense.model, model, shape, merge_by, prefixes, memories)
    else:
        refit(dense.model, model, shape, prefixes, memories)
    best.keep_if_better()
    if not merge_by and len(shape.decoder) < dense.size.decoder.layers:  # it strays far from the dense stream
        refit(dense.model, model, shape, prefixes, memories, [row.memory for row in read])
        best.keep_if_better()
    best.restore()
    return memories, best


def _train_both_stacks(
    dense: Any, model: Any, rows: Sequence[CalibrationRow], decoding: Decoding, effort: Effort, seed: int
) -> None:
    """A first pass comes before the corrections, so that they mend the mistakes of a nearly finished model."""
    rows, held_out = hold_out(rows)
    examples, judged = (
        [JointExample(row.tokens, row.memory, (row.text,)) for row in some] for some in (rows, held_out)
    )
    joint = JointDistiller(model, judged, effort.batch)
    joint.train("distilling", examples, step_count(replace(effort, epochs=1), len(rows)), seed)
    memories = encode(model, [row.tokens for row in rows], ENCODING)
    corrected = corrections(dense, model, rows, memories, decoding)
    del memories
    examples = [
        replace(example, texts=(*example.texts, text)) for example, text in zip(examples, corrected, strict=True)
    ]
    joint.train("distilling with corrections", examples, step_count(effort, len(rows)), seed + 1)
