"""Training examples that carry the dense decoder's hidden states: along its own outputs, and along references."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.transformers.generation import target_rows
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.shape import Shape
from pytest_nash.models.attention import Packed
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import head
from pytest_nash.pruning.calibration import DECODER_CHUNK_ROWS, CalibrationRow, in_chunks
from pytest_nash.pruning.merging import groups
from pytest_nash.pruning.references import mixed_targets
from pytest_nash.training.distillation import DistillExample, SoftTargets
from pytest_nash.training.precision import mixed_precision
from pytest_nash.training.state_distillation import StatesExample, dense_states


def along_outputs(
    dense: Checkpoint, shape: Shape, rows: Sequence[CalibrationRow], memories: Sequence[Tensor]
) -> list[StatesExample]:
    """Return an example for each row, along the dense model's output. `memories` are the pruned encoder's outputs."""
    states_by_row = _states(dense, shape, rows, [row.text.prefix for row in rows])
    return [
        StatesExample(DistillExample(memory, (row.text,)), states)
        for row, memory, states in zip(rows, memories, states_by_row, strict=True)
    ]


def along_references(
    dense: Checkpoint, shape: Shape, rows: Sequence[CalibrationRow], memories: Sequence[Tensor], decoding: Decoding
) -> list[StatesExample]:
    """Return an example for each row that has a reference. It weighs as the share of decoder layers dropped."""
    memories = [memory for row, memory in zip(rows, memories, strict=True) if row.reference]
    references = [row.reference for row in rows if row.reference]
    rows = [row for row in rows if row.reference]
    if not rows:
        return []
    dropped = 1 - len(shape.decoder) / dense.size.decoder.layers
    texts = target_rows(dense, references, decoding)
    states_by_row = _states(dense, shape, rows, [text[:-1] for text in texts])

    def targets_of(chunk: Sequence[int]) -> list[SoftTargets]:
        logits = _logits(dense.model, [states_by_row[i] for i in chunk])
        return [mixed_targets(texts[i], row_logits, dropped) for i, row_logits in zip(chunk, logits, strict=True)]

    targets_by_row = in_chunks(targets_of, range(len(rows)), "scoring the references")
    return [
        StatesExample(DistillExample(memory, (targets,)), states)
        for memory, targets, states in zip(memories, targets_by_row, states_by_row, strict=True)
    ]


def _states(
    dense: Checkpoint, shape: Shape, rows: Sequence[CalibrationRow], prefixes: Sequence[Tensor]
) -> list[Tensor]:
    """Return the dense states that the kept layers are trained toward, [length, kept layers, width], along each prefix.

    A merged layer's target is the output of the last dense layer in its group.
    """
    last_layers = [group[-1] for group in groups(shape, dense.size.decoder.layers)]

    def states_of(chunk: Sequence[int]) -> Sequence[Tensor]:
        dense_memories = [rows[i].memory for i in chunk]
        return dense_states(dense.model, [prefixes[i] for i in chunk], dense_memories, last_layers).rows()

    return in_chunks(states_of, range(len(rows)), "reading the dense decoder's states", DECODER_CHUNK_ROWS)


@torch.no_grad()
def _logits(model: Any, states_by_row: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return each row's logits, from its states after the last layer."""
    hidden = Packed.of([states[:, -1] for states in states_by_row])
    with mixed_precision(model.device):
        logits = head(model)(hidden.values)
    return hidden.holding(logits.float()).rows()
