"""What the runtimes of an encoder-decoder share. A runtime works on token ids, where a `Model` works on text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.runtime import TransformersRuntime, batches, end_tokens
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Output, TextOrClip
from pytest_nash.hardware.transfer import upload_rows
from pytest_nash.loading import pretrained, special_tokens, speech
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import architecture

# Rows and padded input tokens in a batch, counting each beam.
BATCH_LIMITS = {"cpu": (64, 8192), "cuda": (128, 32768)}
CHECKED_ROWS, CHECKED_STEPS = 2, 8


class Runtime(Protocol):
    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        """The encoder's outputs, [length, width], for rows of token ids."""

    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        """Each row's new tokens, up to and including its end token. With seeds, they are sampled."""

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        """Each text's loss after its first token. With more texts than memories, the memories repeat."""


def tokenize(
    checkpoint: Checkpoint, inputs: Sequence[TextOrClip], max_tokens: int, language: str | None = None
) -> list[Tensor]:
    """What the encoder reads: token ids, or a clip's spectrogram."""
    model, texts = checkpoint.model, [each for each in inputs if isinstance(each, str)]
    if checkpoint.family.takes_audio:
        spectra = speech.rows(speech.extractor_of(checkpoint.config), speech.as_clips(inputs))
        return [row.to(model.device) for row in spectra]
    if len(texts) < len(inputs):
        raise NashError(f"The suite has `audio`, which {checkpoint.family.title} does not take. Leave that suite out.")
    limit = min(max_tokens, architecture(checkpoint.config).max_positions(checkpoint.config) or max_tokens)
    rows = checkpoint.tokenizer(texts, truncation=True, max_length=limit)["input_ids"]
    rows = [special_tokens.in_language(row, model.generation_config, language) for row in rows]
    pretrained.check_tokens(model, checkpoint.tokenizer, rows)
    return upload_rows(rows, model.device)


def like_generate(model: Any, rows: Sequence[Tensor], decoding: Decoding) -> Runtime:
    """The native loop, unless its tokens may not be `generate`'s.

    Half precision rounds differently in the two. And they are compared, briefly on the shortest rows and in full on
    the longest, so that a release of transformers that breaks a model still shows in its score.
    """
    stock = TransformersRuntime(model)
    if model.dtype != torch.float32:
        return stock
    native, by_length = NativeRuntime(model), sorted(rows, key=len)
    steps = min(decoding.max_new_tokens, CHECKED_STEPS)
    brief = replace(decoding, max_new_tokens=steps, min_new_tokens=min(steps, decoding.min_new_tokens))
    trials = (by_length[:CHECKED_ROWS], brief), (by_length[-1:], decoding)
    agree = all(native.decode(native.encode(some), trial) == stock.decode(some, trial) for some, trial in trials)
    return native if agree else stock


def batch_rows(rows: Sequence[Tensor], decoding: Decoding, device: torch.device) -> list[list[int]]:
    """Each batch's row numbers."""
    max_rows, max_tokens = (limit // decoding.num_beams for limit in BATCH_LIMITS[device.type])
    return batches([len(row) for row in rows], max_rows, max_tokens)


def as_output(checkpoint: Checkpoint, tokens: Sequence[int]) -> Output:
    text = checkpoint.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    count = len(tokens) - special_tokens.prompt_length(checkpoint.model.generation_config)
    return Output(text.strip(), count, cut_off=tokens[-1] not in end_tokens(checkpoint.model))


def fixed_length_work(runtime: Runtime, inputs: Sequence[Tensor], steps: int, decoding: Decoding) -> Callable[[], None]:
    """Generation for one batch that cannot stop early."""
    decoding = replace(decoding, max_new_tokens=steps)

    def work() -> None:
        # `generate` runs the encoder itself, as it does for its users.
        runtime.decode(
            inputs if isinstance(runtime, TransformersRuntime) else runtime.encode(inputs), decoding, fixed_length=True
        )

    return work
