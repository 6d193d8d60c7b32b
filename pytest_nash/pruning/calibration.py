"""Running the dense model on the training inputs, whose outputs pruning aims at."""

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
TOP_TOKENS = 32  # how many of the dense model's likeliest tokens are kept at each position
HELD_OUT_EVERY = 8  # one row in this many is held out
MAX_HELD_OUT = 320  # rows
CHUNK_ROWS = 8
DECODER_CHUNK_ROWS = 32  # more, as outputs are short, and a matrix product over few tokens is slow
SPEECH_POSITIONS = 4  # how many positions of a clip count as one token
MIN_ROWS = 2  # one to fit, one to hold out
LOOP_TOKENS = 3  # a loop starts where a run of this many tokens is written a second time
TENSORS_PER_ROW = 5  # in a file of calibration rows
ENCODING = "encoding with the pruned model"


@dataclass(frozen=True)
class CalibrationRow:
    """A training input, with the outputs of the dense encoder and the dense decoder."""

    tokens: Tensor  # [input length]
    memory: Tensor  # [input length, width], from the dense encoder; in bfloat16 if it was computed in bfloat16
    text: SoftTargets  # the dense model's output
    reference: str | None = None  # the input's right output, if there is one to learn from; `save_rows` leaves it out


def chunks(rows: Sequence[T], size: int = CHUNK_ROWS) -> list[Sequence[T]]:
    """Split the rows into consecutive chunks of at most `size`."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def in_chunks(
    work: Callable[[Sequence[T]], Sequence[R]], rows: Sequence[T], title: str, size: int = CHUNK_ROWS
) -> list[R]:
    """Run `work` on `size` rows at a time, showing progress, and return each row's result."""

    def work_on(indices: Sequence[int]) -> Sequence[R]:
        return work([rows[i] for i in indices])

    batches = chunks(range(len(rows)), size)
    return Halving(title).by_row(work_on, track(batches, title))


def hold_out(rows: Sequence[T]) -> tuple[list[T], list[T]]:
    """Split the rows into those to fit on, and those held out to judge the fit.

    Only a row's index decides, so a row that is held out of `rows` is also held out of any `rows[:n]`.
    """
    end = min(len(rows), MAX_HELD_OUT * HELD_OUT_EVERY)
    held_indices = range(0, end, HELD_OUT_EVERY)
    fitted = [row for i, row in enumerate(rows) if i not in held_indices]
    held_out = [rows[i] for i in held_indices]
    return fitted, held_out


def rows_within(inputs: Sequence[Tensor], budget: float) -> int:
    """Return how many leading rows fit in a budget of tokens, but at least `MIN_ROWS`."""
    costs = torch.tensor([_token_cost(row) for row in inputs])
    affordable = int((costs.cumsum(0) <= budget).sum())
    return max(MIN_ROWS, affordable)


def _token_cost(row: Tensor) -> int:
    """Return how many tokens of a budget an input takes."""
    return len(row) // SPEECH_POSITIONS if speech.is_speech(row) else len(row)


def leading(rows: Sequence[CalibrationRow], budget: int) -> Sequence[CalibrationRow]:
    """Return the leading rows that fit in a budget of input tokens. The first `MIN_ROWS` are kept in any case."""
    count = rows_within([row.tokens for row in rows], budget)
    return rows[:count]


def effort_for(dense: Checkpoint, effort: Effort) -> Effort:
    """Return the effort adjusted to the model's size, and to speech if the model reads audio."""
    scaled = effort.scaled(dense.size.weights)
    return scaled.for_speech() if dense.family.takes_audio else scaled


def select_inputs(dense: Checkpoint, texts: Sequence[TextOrClip], decoding: Decoding, effort: Effort) -> list[Tensor]:
    """Return the encoder inputs to calibrate on: as many of the leading texts or clips as the effort allows.

    Texts are cut short, so that more of them fit in the budget. The later half is then cut at a greater length, as a
    model that recovers on short inputs alone loses its place in long ones.
    """
    candidates = texts[: effort.calibration_rows]
    if dense.family.takes_audio:
        return _recordings(dense, candidates, recording_count(dense, len(texts), effort))

    def cut_at(max_tokens: int, chosen: Sequence[TextOrClip]) -> list[Tensor]:
        return tokenize(dense, chosen, min(decoding.max_input_tokens, max_tokens), decoding.source_language)

    inputs = cut_at(effort.input_tokens, candidates)
    count = rows_within(inputs, effort.calibration_tokens)
    half = count // 2
    return inputs[:half] + cut_at(effort.long_input_tokens, candidates[half:count])


def recording_count(dense: Checkpoint, clips: int, effort: Effort) -> int:
    """Return how many calibration recordings to splice from `clips` clips. Each costs the encoder's whole window."""
    affordable: int = effort.calibration_tokens * SPEECH_POSITIONS // dense.config.max_source_positions
    return min(max(MIN_ROWS, affordable), effort.calibration_rows, max(MIN_ROWS, clips))


def _recordings(dense: Checkpoint, inputs: Sequence[TextOrClip], count: int) -> list[Tensor]:
    """Splice the clips into `count` recordings, and return the encoder's input for each."""
    extractor = speech.extractor_of(dense.config)
    _, held_out = hold_out(range(count))
    spliced = recordings(speech.as_clips(inputs), count, held_out, extractor.sampling_rate, extractor.n_samples)
    rows = []
    for _ in track(range(count), "splicing clips"):
        row = speech.row(extractor, next(spliced))
        rows.append(row.to(dense.model.device))
    return rows


def encode(model: Any, inputs: Sequence[Tensor], title: str) -> list[Tensor]:
    """Return the encoder's output for each input, in bfloat16 if the device has instructions for it."""
    runtime, memory_dtype = runtime_for(model, rough=True)

    def encode_chunk(chunk: Sequence[Tensor]) -> list[Tensor]:
        return [memory.to(memory_dtype) for memory in runtime.encode(chunk)]

    return in_chunks(encode_chunk, inputs, title)


def calibrate(
    dense: Any, inputs: Sequence[Tensor], decoding: Decoding, exact_tokens: float = math.inf
) -> list[CalibrationRow]:
    """Run the dense model on the inputs, and return a calibration row for each.

    The leading rows decide the shape, so those within `exact_tokens` are computed in float32 on any device.
    """
    exact_count = rows_within(inputs, exact_tokens) if exact_tokens else 0
    other_inputs = inputs[exact_count:]
    rows = []
    if exact_count:
        rows += _calibration_rows(dense, inputs[:exact_count], decoding, "writing calibration targets", rough=False)
    if other_inputs:
        rows += _calibration_rows(dense, other_inputs, decoding, "writing more targets", rough=True)
    return rows


def runtime_for(model: Any, rough: bool) -> tuple[NativeRuntime, torch.dtype]:
    """Return a runtime for the model, and the dtype in which its encoder's outputs are worth keeping.

    A `rough` runtime computes in bfloat16, if the device has instructions for it.
    """
    rough = rough and precision.has_bfloat16(model.device)
    memory_dtype = torch.bfloat16 if rough else torch.float32
    return NativeRuntime(model, rough=rough), memory_dtype


def _calibration_rows(
    dense: Any, inputs: Sequence[Tensor], decoding: Decoding, title: str, rough: bool
) -> list[CalibrationRow]:
    """Encode and greedily decode the inputs with the dense model, and return their calibration rows."""
    runtime, memory_dtype = runtime_for(dense, rough)
    greedy = replace(decoding, num_beams=1)

    def calibrate_batch(batch: Sequence[int]) -> list[CalibrationRow]:
        memories = runtime.encode([inputs[i] for i in batch])
        texts = _decode_targets(runtime, memories, greedy)
        return [
            CalibrationRow(inputs[i], memory.to(memory_dtype), text)
            for i, memory, text in zip(batch, memories, texts, strict=True)
        ]

    batches = batch_rows(inputs, greedy, dense.device)
    return Halving(title).by_row(calibrate_batch, track(batches, title))


def corrections(
    dense: Any,
    pruned: Any,
    rows: Sequence[CalibrationRow],
    memories: Sequence[Tensor],
    decoding: Decoding,
) -> list[SoftTargets]:
    """Return the pruned model's outputs, with the dense model's prediction at each position.

    `memories` are the pruned encoder's outputs for the rows. If an output starts to repeat itself, the dense model
    would continue the loop. So the output is cut at the token that starts the loop, and that token gets probability 0.
    """
    teacher, _ = runtime_for(dense, rough=True)
    student, _ = runtime_for(pruned, rough=True)
    greedy = replace(decoding, num_beams=1)
    title = "correcting the pruned model's outputs"

    def correct_batch(batch: Sequence[int]) -> list[SoftTargets]:
        outputs = student.decode([memories[i].float() for i in batch], greedy)
        dense_memories = [rows[i].memory for i in batch]
        pairs = list(zip(dense_memories, outputs, strict=True))
        return [text for chunk in chunks(pairs) for text in _correct_outputs(teacher, chunk, greedy)]

    batches = batch_rows(memories, greedy, dense.device)
    return Halving(title).by_row(correct_batch, track(batches, title))


def _correct_outputs(
    teacher: NativeRuntime, pairs: Sequence[tuple[Tensor, list[int]]], decoding: Decoding
) -> Iterator[SoftTargets]:
    """Yield the teacher's predictions for each pair of a dense encoder's output and a pruned model's output."""
    outputs = [output for _, output in pairs]
    # An output without a loop is kept whole, as `loop_start` then returns None.
    prefixes = [_prefix(teacher.model, output[: loop_start(output)], decoding) for output in outputs]
    logits = teacher.logits([memory.float() for memory, _ in pairs], prefixes)
    for output, prefix, row_logits in zip(outputs, prefixes, logits.rows(), strict=True):
        cut_length = loop_start(output)
        if cut_length:
            looping_token = output[cut_length - 1]
            row_logits[-1, looping_token] = -torch.inf
        scores, tokens = top_tokens(row_logits)
        yield SoftTargets(prefix, tokens, scores.softmax(-1))


def loop_start(output: Sequence[int]) -> int | None:
    """Return the length of the shortest prefix that has a run of `LOOP_TOKENS` tokens twice, or None if none has."""
    seen = set()
    for end in range(LOOP_TOKENS, len(output) + 1):
        run = tuple(output[end - LOOP_TOKENS : end])
        if run in seen:
            return end
        seen.add(run)
    return None


def _decode_targets(runtime: NativeRuntime, memories: Sequence[Tensor], greedy: Decoding) -> list[SoftTargets]:
    """Decode from the encoder's outputs, and return each text with the likeliest tokens at each of its steps."""
    scores_by_row: list[list[Tensor]] = [[] for _ in memories]
    tokens_by_row: list[list[Tensor]] = [[] for _ in memories]

    def record_step(rows: list[int], logits: Tensor) -> None:
        top_scores, top_ids = top_tokens(logits)
        for row, scores, tokens in zip(rows, top_scores, top_ids, strict=True):
            scores_by_row[row].append(scores)
            tokens_by_row[row].append(tokens)

    outputs = runtime.decode(memories, greedy, watch=record_step)
    texts = []
    for output, step_scores, step_tokens in zip(outputs, scores_by_row, tokens_by_row, strict=True):
        scores = torch.stack(step_scores)
        tokens = torch.stack(step_tokens)
        prefix = _prefix(runtime.model, output, greedy)
        texts.append(SoftTargets(prefix, tokens, scores.softmax(-1)))
    return texts


def top_tokens(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scores and the ids of the `TOP_TOKENS` likeliest tokens in each row of logits."""
    return logits.topk(min(TOP_TOKENS, logits.shape[-1]))


def _prefix(model: Any, output: list[int], decoding: Decoding) -> Tensor:
    """Return the decoder's input for an output: the start token, then the output without its last token."""
    start_token = opening(model.generation_config, decoding).start
    return upload([start_token, *output[:-1]], model.device)


def save_rows(rows: Sequence[CalibrationRow], file: Path) -> None:
    """Write the rows to a safetensors file, as numbered tensors. A full disk raises `OSError`."""
    tensors = []
    for row in rows:
        tensors += [row.tokens, row.memory, row.text.prefix, row.text.top_tokens, row.text.top_probabilities]
    try:
        save_file({str(number): tensor.to("cpu", copy=True) for number, tensor in enumerate(tensors)}, file)
    except SafetensorError as error:  # this is how safetensors reports a full disk
        raise OSError(str(error)) from error


def load_rows(file: Path, device: torch.device) -> list[CalibrationRow]:
    """Read the rows from a file that `save_rows` wrote, and put them on a device."""
    stored = load_file(file)
    tensors = [stored[str(number)].to(device, copy=True) for number in range(len(stored))]
    rows = []
    for tokens, memory, prefix, top_ids, top_probabilities in chunks(tensors, TENSORS_PER_ROW):
        text = SoftTargets(prefix, top_ids, top_probabilities)
        rows.append(CalibrationRow(tokens, memory, text))
    return rows
