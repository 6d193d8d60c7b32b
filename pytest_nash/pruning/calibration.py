"""What the dense model does on the training inputs. Its outputs, not the references, are the targets."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import batch_rows, tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.model import TextOrClip
from pytest_nash.core.progress import track
from pytest_nash.hardware.halving import Halving
from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import speech
from pytest_nash.loading.special_tokens import opening
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning.splicing import recordings
from pytest_nash.training import precision
from pytest_nash.training.distillation import SoftTargets

T = TypeVar("T")
R = TypeVar("R")
TOP_TOKENS = 32
HELD_OUT_EVERY, MOST_HELD_OUT = 8, 320
CHUNK_ROWS, DECODER_CHUNK_ROWS = 8, 32  # outputs are short, and a product of few tokens is slow
SPEECH_POSITIONS = 4  # that count as one token
MIN_ROWS = 2  # one to fit, one to hold out
LOOP_TOKENS = 3  # so many in a row, written a second time, start a loop


@dataclass(frozen=True)
class CalibrationRow:
    tokens: Tensor  # [input length]
    memory: Tensor  # [input length, width], from the dense encoder; in bfloat16 where that made it
    text: SoftTargets  # the dense model's output


def chunks(rows: Sequence[T], size: int = CHUNK_ROWS) -> list[Sequence[T]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def in_chunks(work: Callable[[Sequence[T]], Sequence[R]], rows: Sequence[T], title: str) -> list[R]:
    """Each row's result, a few at a time."""
    return Halving(title).by_row(lambda some: work([rows[i] for i in some]), track(chunks(range(len(rows))), title))


def hold_out(rows: Sequence[T]) -> tuple[list[T], list[T]]:
    """Rows to fit, and rows to judge the fit. A row is on the same side in every leading slice."""
    held = range(0, min(len(rows), MOST_HELD_OUT * HELD_OUT_EVERY), HELD_OUT_EVERY)
    return [row for i, row in enumerate(rows) if i not in held], [rows[i] for i in held]


def rows_within(inputs: Sequence[Tensor], budget: float) -> int:
    """How many leading rows a budget of tokens pays for."""
    costs = torch.tensor([len(row) // (SPEECH_POSITIONS if speech.is_speech(row) else 1) for row in inputs])
    return max(MIN_ROWS, int((costs.cumsum(0) <= budget).sum()))


def leading(rows: Sequence[CalibrationRow], budget: int) -> Sequence[CalibrationRow]:
    return rows[: rows_within([row.tokens for row in rows], budget)]


def effort_for(dense: Checkpoint, effort: Effort) -> Effort:
    scaled = effort.scaled(dense.size.weights)
    return scaled.for_speech() if dense.family.takes_audio else scaled


def select_inputs(dense: Checkpoint, texts: Sequence[TextOrClip], decoding: Decoding, effort: Effort) -> list[Tensor]:
    if dense.family.takes_audio:
        return _recordings(dense, texts[: effort.calibration_rows], recording_count(dense, len(texts), effort))
    limit = min(decoding.max_input_tokens, effort.input_tokens)
    inputs = tokenize(dense, texts[: effort.calibration_rows], limit, decoding.source_language)
    return inputs[: rows_within(inputs, effort.calibration_tokens)]


def recording_count(dense: Checkpoint, clips: int, effort: Effort) -> int:
    affordable: int = effort.calibration_tokens * SPEECH_POSITIONS // dense.config.max_source_positions
    return min(max(MIN_ROWS, affordable), effort.calibration_rows, max(MIN_ROWS, clips))


def _recordings(dense: Checkpoint, inputs: Sequence[TextOrClip], count: int) -> list[Tensor]:
    features, held_out = speech.extractor_of(dense.config), hold_out(range(count))[1]
    made = recordings(speech.as_clips(inputs), count, held_out, features.sampling_rate, features.n_samples)
    return [speech.row(features, next(made)).to(dense.model.device) for _ in track(range(count), "splicing clips")]


def encode(model: Any, inputs: Sequence[Tensor], title: str) -> list[Tensor]:
    runtime, kept = _runtime(model, rough=True)
    return in_chunks(lambda some: [row.to(kept) for row in runtime.encode(some)], inputs, title)


def calibrate(
    dense: Any, inputs: Sequence[Tensor], decoding: Decoding, exact_tokens: float = math.inf
) -> list[CalibrationRow]:
    """The leading rows decide the shape, so theirs is float32 work on any device."""
    exact = rows_within(inputs, exact_tokens) if exact_tokens else 0
    rows = _targets(dense, inputs[:exact], decoding, "writing calibration targets", rough=False) if exact else []
    return rows + (_targets(dense, inputs[exact:], decoding, "writing more targets", True) if inputs[exact:] else [])


def _runtime(model: Any, rough: bool) -> tuple[NativeRuntime, torch.dtype]:
    """And the precision in which its encoder's outputs are worth keeping."""
    rough = rough and precision.has_bfloat16(model.device)
    return NativeRuntime(model, rough=rough), torch.bfloat16 if rough else torch.float32


def _targets(dense: Any, inputs: Sequence[Tensor], decoding: Decoding, title: str, rough: bool) -> list[CalibrationRow]:
    (runtime, kept), greedy = _runtime(dense, rough), replace(decoding, num_beams=1)

    def of_batch(batch: Sequence[int]) -> list[CalibrationRow]:
        memories = runtime.encode([inputs[i] for i in batch])
        written = zip(batch, memories, _write(runtime, memories, greedy), strict=True)
        return [CalibrationRow(inputs[i], memory.to(kept), text) for i, memory, text in written]

    return Halving(title).by_row(of_batch, track(batch_rows(inputs, greedy, dense.device), title))


def corrections(
    dense: Any,
    pruned: Any,
    rows: Sequence[CalibrationRow],
    memories: Sequence[Tensor],
    decoding: Decoding,
) -> list[SoftTargets]:
    """The pruned model's own outputs, with what the dense model would have said at each position.

    The dense model would carry a loop on, so an output ends at the token that starts one, and that token is ruled out.
    """
    teacher, student = (_runtime(model, rough=True)[0] for model in (dense, pruned))
    greedy, title = replace(decoding, num_beams=1), "correcting the pruned model's outputs"

    def of_batch(batch: Sequence[int]) -> list[SoftTargets]:
        outputs = student.decode([memories[i].float() for i in batch], greedy)
        pairs = list(zip((rows[i].memory for i in batch), outputs, strict=True))
        return [text for chunk in chunks(pairs) for text in _corrected(teacher, chunk, greedy)]

    return Halving(title).by_row(of_batch, track(batch_rows(memories, greedy, dense.device), title))


def _corrected(
    teacher: NativeRuntime, pairs: Sequence[tuple[Tensor, list[int]]], decoding: Decoding
) -> Iterator[SoftTargets]:
    """From each row's dense memory, and the pruned model's output."""
    prefixes = [_prefix(teacher.model, output[: loop_start(output)], decoding) for _, output in pairs]
    logits = teacher.logits([memory.float() for memory, _ in pairs], prefixes)
    for (_, output), prefix, row in zip(pairs, prefixes, logits.rows(), strict=True):
        if loop := loop_start(output):
            row[-1, output[loop - 1]] = -torch.inf
        scores, tokens = row.topk(min(TOP_TOKENS, row.shape[-1]))
        yield SoftTargets(prefix, tokens, scores.softmax(-1))


def loop_start(output: Sequence[int]) -> int | None:
    """The length at which an output first repeats itself."""
    seen = set()
    for end in range(LOOP_TOKENS, len(output) + 1):
        if (run := tuple(output[end - LOOP_TOKENS : end])) in seen:
            return end
        seen.add(run)
    return None


def _write(runtime: NativeRuntime, memories: Sequence[Tensor], greedy: Decoding) -> list[SoftTargets]:
    steps: list[list[tuple[Tensor, Tensor]]] = [[] for _ in memories]

    def watch(rows: list[int], logits: Tensor) -> None:
        for row, scores, tokens in zip(rows, *logits.topk(min(TOP_TOKENS, logits.shape[-1])), strict=True):
            steps[row].append((scores, tokens))

    texts = []
    for output, seen in zip(runtime.decode(memories, greedy, watch=watch), steps, strict=True):
        scores, tokens = map(torch.stack, zip(*seen, strict=True))
        texts.append(SoftTargets(_prefix(runtime.model, output, greedy), tokens, scores.softmax(-1)))
    return texts


def _prefix(model: Any, output: list[int], decoding: Decoding) -> Tensor:
    return upload([opening(model.generation_config, decoding).start, *output[:-1]], model.device)


def save_rows(rows: Sequence[CalibrationRow], file: Path) -> None:
    tensors = (tensor for row in rows for tensor in (row.tokens, row.memory, *vars(row.text).values()))
    try:
        save_file({str(number): tensor.to("cpu", copy=True) for number, tensor in enumerate(tensors)}, file)
    except SafetensorError as error:  # how it reports a full disk
        raise OSError(str(error)) from error


def load_rows(file: Path, device: torch.device) -> list[CalibrationRow]:
    stored = load_file(file)
    tensors = [stored[str(number)].to(device, copy=True) for number in range(len(stored))]
    return [CalibrationRow(tokens, memory, SoftTargets(*text)) for tokens, memory, *text in chunks(tensors, 5)]
