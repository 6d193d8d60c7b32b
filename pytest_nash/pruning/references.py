"""Targets along training rows' references, which mix the dense model's prediction with the reference's token."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from pytest_nash.backends.transformers.generation import target_rows
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import TextOrClip
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning.calibration import CalibrationRow, in_chunks, runtime_for, top_tokens
from pytest_nash.training.distillation import SoftTargets

MAX_REFERENCE_SHARE = 0.5


def with_references(
    rows: Sequence[CalibrationRow], texts: Sequence[TextOrClip], references: Mapping[TextOrClip, str]
) -> list[CalibrationRow]:
    """Give each row the reference of its input, if it has one. The rows are those of the leading `texts`."""
    if not references:  # as for speech, whose rows are spliced from the clips and may outnumber them
        return list(rows)
    return [replace(row, reference=references.get(text)) for row, text in zip(rows, texts[: len(rows)], strict=True)]


def reference_texts(
    dense: Checkpoint, rows: Sequence[CalibrationRow], lost_share: float, temperature: float, decoding: Decoding
) -> list[SoftTargets]:
    """Return the targets along each row's reference, or along the dense model's output if it has none."""
    teacher, _ = runtime_for(dense.model, rough=True)

    def targets_of(chunk: Sequence[CalibrationRow]) -> list[SoftTargets]:
        texts = target_rows(dense, [row.reference or "" for row in chunk], decoding)
        logits = teacher.logits([row.memory.float() for row in chunk], [text[:-1] for text in texts])
        return [
            mixed_targets(text, row_logits / temperature, lost_share)
            if row.reference
            else row.text.at_temperature(temperature)
            for row, text, row_logits in zip(chunk, texts, logits.rows(), strict=True)
        ]

    return in_chunks(targets_of, rows, "scoring the references")


def mixed_targets(text: Tensor, logits: Tensor, lost_share: float) -> SoftTargets:
    """Return the targets along a text: a share of the probability for its next token, and the rest as `logits` say.

    That share is `lost_share`, the part of the model that pruning took, so a lightly pruned model stays near the dense
    one. It is at most `MAX_REFERENCE_SHARE`.
    """
    share = min(MAX_REFERENCE_SHARE, lost_share)
    probabilities = logits.softmax(-1) * (1 - share)
    next_tokens = text[1:, None]
    probabilities.scatter_(1, next_tokens, probabilities.gather(1, next_tokens) + share)
    likeliest, tokens = top_tokens(probabilities)
    return SoftTargets(text[:-1], tokens, likeliest / likeliest.sum(-1, keepdim=True))
