"""What the dense model does on the training inputs. Its outputs, not the references, are the targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.progress import track
from pytest_nash.measure.generation import generate_tokens, tokenize
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import logits, stack
from pytest_nash.models.layers import Packed

T = TypeVar("T")
TOP_TOKENS = 32
HELD_OUT_EVERY = 8
CHUNK_ROWS = 8
MIN_ROWS = 2  # one to fit, one to hold out


@dataclass(frozen=True)
class Row:
    tokens: Tensor  # [input length]
    memory: Tensor  # [input length, width], from the dense encoder
    prefix: Tensor  # [length]: the start token, then the dense output without its last token
    top_tokens: Tensor  # [length, TOP_TOKENS]
    top_probabilities: Tensor  # [length, TOP_TOKENS], summing to 1


def chunks(rows: Sequence[T], size: int = CHUNK_ROWS) -> list[Sequence[T]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def hold_out(rows: Sequence[T]) -> tuple[list[T], list[T]]:
    """Rows to fit, and rows to judge the fit. A row is on the same side in every leading slice."""
    return [row for i, row in enumerate(rows) if i % HELD_OUT_EVERY], list(rows[::HELD_OUT_EVERY])


def rows_within(inputs: Sequence[Tensor], budget: int) -> int:
    """How many leading rows a budget of tokens pays for."""
    spent = torch.tensor([len(row) for row in inputs]).cumsum(0)
    return max(MIN_ROWS, int((spent <= budget).sum()))


def select_inputs(dense: Checkpoint, texts: Sequence[str], decoding: Decoding, effort: Effort) -> list[Tensor]:
    limit = min(decoding.max_input_tokens, effort.input_tokens)
    inputs = tokenize(dense, texts[: effort.calibration_rows], limit).tokens
    return inputs[: rows_within(inputs, effort.calibration_tokens)]


@torch.no_grad()
def encode(model: Any, inputs: Sequence[Tensor], title: str) -> list[Tensor]:
    encoder = stack(model, "encoder")
    return [row for chunk in track(chunks(inputs), title) for row in encoder.run(chunk).rows()]


@torch.no_grad()
def calibrate(dense: Any, inputs: Sequence[Tensor], decoding: Decoding) -> list[Row]:
    memories = encode(dense, inputs, "encoding calibration rows")
    outputs = generate_tokens(dense, memories, replace(decoding, num_beams=1), "writing calibration targets")
    start = outputs[0].new_tensor([dense.generation_config.decoder_start_token_id])
    prefixes = [torch.cat([start, output[:-1]]) for output in outputs]
    decoder = stack(dense, "decoder")
    rows = []
    for chunk in track(chunks(range(len(inputs))), "reading dense probabilities"):
        hidden = decoder.run([prefixes[i] for i in chunk], Packed.of([memories[i] for i in chunk]))
        scores, tokens = logits(dense, hidden.values).topk(TOP_TOKENS)
        tops = zip(chunk, hidden.holding(tokens).rows(), hidden.holding(scores.softmax(-1)).rows(), strict=True)
        rows += [Row(inputs[i], memories[i], prefixes[i], top, probabilities) for i, top, probabilities in tops]
    return rows
