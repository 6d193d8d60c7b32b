"""What the dense model does on the training inputs. Its outputs, not the references, are the targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.progress import track
from pytest_nash.measure.generation import decoding_batches, encoded_batches, tokenize
from pytest_nash.measure.native.runtime import Native
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.training.lessons import Text

T = TypeVar("T")
TOP_TOKENS = 32
HELD_OUT_EVERY = 8
CHUNK_ROWS = 8
MIN_ROWS = 2  # one to fit, one to hold out
LOOP_TOKENS = 3  # so many in a row, written a second time, start a loop


@dataclass(frozen=True)
class Row:
    tokens: Tensor  # [input length]
    memory: Tensor  # [input length, width], from the dense encoder
    text: Text  # the dense model's output


def chunks(rows: Sequence[T], size: int = CHUNK_ROWS) -> list[Sequence[T]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def hold_out(rows: Sequence[T]) -> tuple[list[T], list[T]]:
    """Rows to fit, and rows to judge the fit. A row is on the same side in every leading slice."""
    return [row for i, row in enumerate(rows) if i % HELD_OUT_EVERY], list(rows[::HELD_OUT_EVERY])


def rows_within(inputs: Sequence[Tensor], budget: int) -> int:
    """How many leading rows a budget of tokens pays for."""
    spent = torch.tensor([len(row) for row in inputs]).cumsum(0)
    return max(MIN_ROWS, int((spent <= budget).sum()))


def leading(rows: Sequence[Row], budget: int) -> Sequence[Row]:
    return rows[: rows_within([row.tokens for row in rows], budget)]


def select_inputs(dense: Checkpoint, texts: Sequence[str], decoding: Decoding, effort: Effort) -> list[Tensor]:
    limit = min(decoding.max_input_tokens, effort.input_tokens)
    inputs = tokenize(dense, texts[: effort.calibration_rows], limit).tokens
    return inputs[: rows_within(inputs, effort.calibration_tokens)]


def encode(model: Any, inputs: Sequence[Tensor], title: str) -> list[Tensor]:
    runtime = Native(model)
    return [row for chunk in track(chunks(inputs), title) for row in runtime.encode(chunk)]


def calibrate(dense: Any, inputs: Sequence[Tensor], decoding: Decoding) -> list[Row]:
    runtime, greedy, rows = Native(dense), replace(decoding, num_beams=1), {}
    for batch, memories in encoded_batches(runtime, inputs, greedy, "writing calibration targets"):
        for i, memory, text in zip(batch, memories, _write(runtime, memories, greedy), strict=True):
            rows[i] = Row(inputs[i], memory, text)
    return [rows[index] for index in range(len(inputs))]


def corrections(
    dense: Any, pruned: Any, rows: Sequence[Row], memories: Sequence[Tensor], decoding: Decoding
) -> list[Text]:
    """The pruned model's own outputs, with what the dense model would have said at each position.

    The dense model would carry a loop on, so an output ends at the token that starts one, and that token is ruled out.
    """
    teacher, pupil, greedy, texts = Native(dense), Native(pruned), replace(decoding, num_beams=1), {}
    for batch in decoding_batches(memories, greedy, "correcting the pruned model's outputs"):
        outputs = pupil.decode([memories[i] for i in batch], greedy)
        loops = {i: loop_start(output) for i, output in zip(batch, outputs, strict=True)}
        kept = {i: output[: loops[i]] for i, output in zip(batch, outputs, strict=True)}
        prefixes = {i: _prefix(dense, output) for i, output in kept.items()}
        for chunk in chunks(batch):
            logits = teacher.logits([rows[i].memory for i in chunk], [prefixes[i] for i in chunk])
            for i, row in zip(chunk, logits.rows(), strict=True):
                if loops[i]:
                    row[-1, kept[i][-1]] = -torch.inf
                scores, tokens = row.topk(TOP_TOKENS)
                texts[i] = Text(prefixes[i], tokens, scores.softmax(-1))
    return [texts[index] for index in range(len(rows))]


def loop_start(output: Sequence[int]) -> int | None:
    """The length at which an output first repeats itself."""
    seen = set()
    for end in range(LOOP_TOKENS, len(output) + 1):
        if (run := tuple(output[end - LOOP_TOKENS : end])) in seen:
            return end
        seen.add(run)
    return None


def _write(runtime: Native, memories: Sequence[Tensor], greedy: Decoding) -> list[Text]:
    steps: list[list[tuple[Tensor, Tensor]]] = [[] for _ in memories]

    def watch(rows: list[int], logits: Tensor) -> None:
        for row, scores, tokens in zip(rows, *logits.topk(TOP_TOKENS), strict=True):
            steps[row].append((scores, tokens))

    texts = []
    for output, seen in zip(runtime.decode(memories, greedy, watch=watch), steps, strict=True):
        scores, tokens = map(torch.stack, zip(*seen, strict=True))
        texts.append(Text(_prefix(runtime.model, output), tokens, scores.softmax(-1)))
    return texts


def _prefix(model: Any, output: list[int]) -> Tensor:
    return torch.tensor([model.generation_config.decoder_start_token_id, *output[:-1]], device=model.device)
