"""Text from a model, through transformers' `generate`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import track
from pytest_nash.core.results import Output
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import family

# Rows and padded input tokens in a batch, counting each beam.
BATCH_LIMITS = {"cpu": (64, 8192), "cuda": (128, 32768)}
ENCODER_TOKENS = {"cpu": 1000, "cuda": 16384}


@dataclass(frozen=True)
class Inputs:
    tokens: list[Tensor]
    cut: int  # how many were too long


def tokenize(checkpoint: Checkpoint, texts: Sequence[str], max_tokens: int) -> Inputs:
    limit = min(max_tokens, family(checkpoint.config).max_positions(checkpoint.config) or max_tokens)
    rows, longer = (
        checkpoint.tokenizer(list(texts), truncation=True, max_length=length)["input_ids"]
        for length in (limit, limit + 1)
    )
    tokens = [torch.tensor(row, dtype=torch.long, device=checkpoint.model.device) for row in rows]
    return Inputs(tokens, sum(len(row) > limit for row in longer))


def pad(model: Any, rows: Sequence[Tensor]) -> dict[str, Any]:
    """Arguments for `generate`, from token ids [length] or the encoder's outputs [length, width]."""
    mask = pad_sequence([row.new_ones(len(row), dtype=torch.long) for row in rows], batch_first=True)
    if rows[0].ndim == 2:
        states: Any = pad_sequence(list(rows), batch_first=True)
        return {"attention_mask": mask, "encoder_outputs": BaseModelOutput(last_hidden_state=states)}
    ids = pad_sequence(list(rows), batch_first=True, padding_value=model.generation_config.pad_token_id)
    return {"attention_mask": mask, "input_ids": ids}


def generate_arguments(model: Any, decoding: Decoding) -> dict[str, Any]:
    positions = family(model.config).max_positions(model.config)
    arguments = {
        "do_sample": False,
        "use_cache": True,
        "max_new_tokens": min(decoding.max_new_tokens, positions - 1) if positions else decoding.max_new_tokens,
        "num_beams": decoding.num_beams,
        "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
    }
    return arguments | ({"length_penalty": decoding.length_penalty} if decoding.num_beams > 1 else {})


def encoded_batches(
    model: Any, rows: Sequence[Tensor], decoding: Decoding, title: str, batch_size: int | None = None
) -> Iterator[tuple[list[int], list[Tensor]]]:
    """Each batch's row numbers and encoder outputs. A row is token ids, or already encoded."""
    max_rows, max_tokens = (limit // decoding.num_beams for limit in BATCH_LIMITS[model.device.type])
    for batch in track(_batches([len(row) for row in rows], batch_size or max_rows, max_tokens), title):
        yield batch, _encoded(model, [rows[i] for i in batch])


def decode(model: Any, memories: Sequence[Tensor], decoding: Decoding) -> list[Tensor]:
    """Each row's new tokens, up to and including its end token."""
    with torch.no_grad(), finite_logits(model):
        tokens = model.generate(**pad(model, memories), **generate_arguments(model, decoding))
    ends = _end_tokens(model)
    return [row[: next((n for n, token in enumerate(row.tolist(), 1) if token in ends), None)] for row in tokens[:, 1:]]


def as_output(checkpoint: Checkpoint, tokens: Tensor) -> Output:
    text = checkpoint.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return Output(text.strip(), len(tokens), cut_off=int(tokens[-1]) not in _end_tokens(checkpoint.model))


def generate_tokens(
    model: Any, rows: Sequence[Tensor], decoding: Decoding, title: str, batch_size: int | None = None
) -> list[Tensor]:
    outputs: dict[int, Tensor] = {}
    for batch, memories in encoded_batches(model, rows, decoding, title, batch_size):
        outputs.update(zip(batch, decode(model, memories, decoding), strict=True))
    return [outputs[index] for index in range(len(rows))]


@contextmanager
def finite_logits(model: Any) -> Iterator[None]:
    """Raise if any step overflows: an argmax over NaN would pass for text."""
    finite: list[Tensor] = []
    hook = model.get_output_embeddings().register_forward_hook(
        lambda module, args, scores: finite.append(torch.stack(scores.aminmax()).isfinite().all())
    )
    try:
        yield
    finally:
        hook.remove()
    if finite and not torch.stack(finite).all():
        remedy = "Use --nash-dtype=bfloat16 or float32" if model.dtype == torch.float16 else "Check its weights"
        raise NashError(f"the model in {model.name_or_path} gave non-finite logits in {model.dtype}. {remedy}.")


@torch.no_grad()
def _encoded(model: Any, rows: list[Tensor]) -> list[Tensor]:
    """The encoder's outputs. Decoding wants a large batch, but a CPU encodes faster in small ones."""
    if rows[0].ndim == 2:
        return rows
    memories: dict[int, Tensor] = {}
    for batch in _batches([len(row) for row in rows], len(rows), ENCODER_TOKENS[model.device.type]):
        states = model.get_encoder()(**pad(model, [rows[i] for i in batch])).last_hidden_state
        memories |= {index: state[: len(rows[index])] for index, state in zip(batch, states, strict=True)}
    return [memories[index] for index in range(len(rows))]


def _end_tokens(model: Any) -> set[int]:
    end = model.generation_config.eos_token_id
    return set(end) if isinstance(end, list) else {end}


def _batches(lengths: Sequence[int], max_rows: int, max_tokens: int) -> list[list[int]]:
    """Row numbers, longest first, so that a batch holds little padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if batches and len(batches[-1]) < min(max_rows, max_tokens // lengths[batches[-1][0]]):
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches
