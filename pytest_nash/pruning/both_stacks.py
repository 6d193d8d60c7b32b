"""The long recovery, which trains the encoder with the decoder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Shape
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning.calibration import ENCODING, CalibrationRow, corrections, encode, hold_out
from pytest_nash.pruning.references import reference_texts
from pytest_nash.training.distillation import SoftTargets, step_count
from pytest_nash.training.joint_distillation import JointDistiller, JointExample

MIN_TEMPERATURE = 0.5


def train_both_stacks(
    dense: Checkpoint,
    model: Any,
    shape: Shape,
    rows: Sequence[CalibrationRow],
    decoding: Decoding,
    effort: Effort,
    seed: int,
) -> None:
    """Train along the dense outputs and any references: for one pass over the rows, and then with corrections.

    The first pass comes before the corrections, so that they mend the mistakes of a nearly finished model.
    A sparse model cannot learn all that the dense one might write. So it is distilled at a lower temperature, which
    spends what it has left on the likeliest tokens.
    """
    sparsity = dense.size.sparsity(shape)
    temperature = max(MIN_TEMPERATURE, 1 - sparsity)
    examples = [JointExample(row.tokens, row.memory, (row.text.at_temperature(temperature),)) for row in rows]
    if any(row.reference for row in rows):
        examples = _with_texts(examples, reference_texts(dense, rows, sparsity, temperature, decoding))
    examples, held_out = hold_out(examples)
    rows, _ = hold_out(rows)
    distiller = JointDistiller(model, held_out, effort.batch, temperature)
    first_pass_steps = step_count(replace(effort, epochs=1), len(rows))
    distiller.train("distilling", examples, first_pass_steps, seed)

    memories = encode(model, [row.tokens for row in rows], ENCODING)
    corrected = corrections(dense.model, model, rows, memories, decoding)
    del memories  # they are large, and training does not need them
    examples = _with_texts(examples, [text.at_temperature(temperature) for text in corrected])
    distiller.train("distilling with corrections", examples, step_count(effort, len(rows)), seed + 1)


def _with_texts(examples: Sequence[JointExample], texts: Sequence[SoftTargets]) -> list[JointExample]:
    """Give each example one more text to train along."""
    return [replace(example, texts=(*example.texts, text)) for example, text in zip(examples, texts, strict=True)]
