"""Training examples that carry the dense decoder's hidden states: along its own outputs, and along references."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.transformers.runtime import max_steps
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.shape import Shape
from pytest_nash.hardware.transfer import upload_rows
from pytest_nash.loading import pretrained, special_tokens
from pytest_nash.models.attention import Packed
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import head
from pytest_nash.pruning.calibration import DECODER_CHUNK_ROWS, CalibrationRow, in_chunks, top_tokens
from pytest_nash.pruning.merging import groups
from pytest_nash.training.distillation import DistillExample, SoftTargets
from pytest_nash.training.precision import mixed_precision
from pytest_nash.training.state_distillation import StatesExample, dense_states

MAX_REFERENCE_SHARE = 0.5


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
    """Return an example for each row that has a reference, along that reference.

    Each target mixes the dense model's prediction with the reference's token. The token's share is the share of decoder
    layers that were dropped, so a lightly pruned model stays near the dense one.
    """
    memories = [memory for row, memory in zip(rows, memories, strict=True) if row.reference]
    references = [row.reference for row in rows if row.reference]
    rows = [row for row in rows if row.reference]
    if not rows:
        return []
    dropped_share = 1 - len(shape.decoder) / dense.size.decoder.layers
    share = min(MAX_REFERENCE_SHARE, dropped_share)
    texts = _tokenized(dense, references, decoding)
    states_by_row = _states(dense, shape, rows, [text[:-1] for text in texts])

    def targets_of(chunk: Sequence[int]) -> list[SoftTargets]:
        logits = _logits(dense.model, [states_by_row[i] for i in chunk])
        return [_mixed_targets(texts[i], row_logits, share) for i, row_logits in zip(chunk, logits, strict=True)]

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


def _tokenized(dense: Checkpoint, references: Sequence[str], decoding: Decoding) -> list[Tensor]:
    """Return the start token and then each reference's tokens, cut to the longest output."""
    model = dense.model
    special = model.generation_config
    limit = max_steps(model, decoding)
    rows = [special_tokens.target(dense.tokenizer, special, text, decoding)[:limit] for text in references]
    pretrained.check_tokens(model, dense.tokenizer, rows)
    start = special_tokens.opening(special, decoding).start
    return upload_rows([[start, *row] for row in rows], model.device)


@torch.no_grad()
def _logits(model: Any, states_by_row: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return each row's logits, from its states after the last layer."""
    hidden = Packed.of([states[:, -1] for states in states_by_row])
    with mixed_precision(model.device):
        logits = head(model)(hidden.values)
    return hidden.holding(logits.float()).rows()


def _mixed_targets(text: Tensor, logits: Tensor, share: float) -> SoftTargets:
    """Return the targets along a text, where its next token has `share` of the probability and `logits` the rest."""
    probabilities = logits.softmax(-1) * (1 - share)
    next_tokens = text[1:, None]
    probabilities.scatter_(1, next_tokens, probabilities.gather(1, next_tokens) + share)
    likeliest, tokens = top_tokens(probabilities)
    return SoftTargets(text[:-1], tokens, likeliest / likeliest.sum(-1, keepdim=True))
