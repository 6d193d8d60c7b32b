"""What the runtimes of an encoder-decoder share. A runtime works on token ids, where a `Model` works on text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.runtime import TransformersRuntime, batches, end_tokens, max_steps
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Output, TextOrClip
from pytest_nash.hardware.transfer import upload_rows
from pytest_nash.loading import pretrained, special_tokens, speech
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import architecture

# The maximum (rows, padded input tokens) of a batch. Each beam counts as a row.
BATCH_LIMITS = {"cpu": (64, 8192), "cuda": (128, 32768)}
# The size of the brief comparison in `like_generate`.
CHECKED_ROWS = 2
CHECKED_STEPS = 8


class Runtime(Protocol):
    """A way to run an encoder-decoder. A "memory" is the encoder's output for one row."""

    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        """Return the encoder's output, [length, width], for each row of token ids."""

    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        """Return each row's new tokens, up to and including its end token. With seeds, they are sampled."""

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        """Return each text's cross-entropy in nats, summed over the tokens after its first.

        With more texts than memories, the memories repeat.
        """


def tokenize(
    checkpoint: Checkpoint, inputs: Sequence[TextOrClip], max_tokens: int, language: str | None = None
) -> list[Tensor]:
    """Return what the encoder reads for each input: a text's token ids, or a clip's spectrogram.

    A text is cut to `max_tokens` or to the model's limit, and is marked as being in `language` if the model marks that.
    """
    model = checkpoint.model
    if checkpoint.family.takes_audio:
        extractor = speech.extractor_of(checkpoint.config)
        spectrograms = speech.rows(extractor, speech.as_clips(inputs))
        return [row.to(model.device) for row in spectrograms]

    texts = [entry for entry in inputs if isinstance(entry, str)]
    if len(texts) < len(inputs):
        raise NashError(f"The suite has `audio`, which {checkpoint.family.title} does not take. Leave that suite out.")
    positions = architecture(checkpoint.config).max_positions(checkpoint.config)
    limit = min(max_tokens, positions or max_tokens)
    rows = checkpoint.tokenizer(texts, truncation=True, max_length=limit)["input_ids"]
    rows = [special_tokens.in_language(row, model.generation_config, language) for row in rows]
    pretrained.check_tokens(model, checkpoint.tokenizer, rows)
    return upload_rows(rows, model.device)


def target_tokens(checkpoint: Checkpoint, texts: Sequence[str], decoding: Decoding) -> list[list[int]]:
    """Return the decoder's start token and then each text's tokens, cut to the longest output."""
    model = checkpoint.model
    special = model.generation_config
    limit = max_steps(model, decoding)
    rows = [special_tokens.target(checkpoint.tokenizer, special, text, decoding)[:limit] for text in texts]
    pretrained.check_tokens(model, checkpoint.tokenizer, rows)
    start = special_tokens.opening(special, decoding).start
    return [[start, *row] for row in rows]


def target_rows(checkpoint: Checkpoint, texts: Sequence[str], decoding: Decoding) -> list[Tensor]:
    """Return the texts' `target_tokens` on the model's device."""
    return upload_rows(target_tokens(checkpoint, texts, decoding), checkpoint.model.device)


def like_generate(model: Any, rows: Sequence[Tensor], decoding: Decoding) -> Runtime:
    """Return the native runtime, or the transformers runtime if the two may write different tokens.

    Half precision always gets the transformers runtime, as the two round differently. In float32 their outputs are
    compared: for a few steps on the shortest rows, and in full on the longest row. So if a release of transformers
    breaks a model, the model's score still shows it.
    """
    stock = TransformersRuntime(model)
    if model.dtype != torch.float32:
        return stock
    native = NativeRuntime(model)

    def agree(trial_rows: Sequence[Tensor], trial: Decoding) -> bool:
        native_tokens = native.decode(native.encode(trial_rows), trial)
        return native_tokens == stock.decode(trial_rows, trial)

    by_length = sorted(rows, key=len)
    steps = min(decoding.max_new_tokens, CHECKED_STEPS)
    brief_decoding = replace(decoding, max_new_tokens=steps, min_new_tokens=min(steps, decoding.min_new_tokens))
    if agree(by_length[:CHECKED_ROWS], brief_decoding) and agree(by_length[-1:], decoding):
        return native
    return stock


def batch_rows(rows: Sequence[Tensor], decoding: Decoding, device: torch.device) -> list[list[int]]:
    """Split the rows into batches that suit the device, and return each batch's row numbers."""
    max_rows, max_tokens = BATCH_LIMITS[device.type]
    lengths = [len(row) for row in rows]
    return batches(lengths, max_rows // decoding.num_beams, max_tokens // decoding.num_beams)


def as_output(checkpoint: Checkpoint, tokens: Sequence[int]) -> Output:
    """Turn the tokens that a runtime wrote for one row into an `Output`."""
    text = checkpoint.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    count = len(tokens) - special_tokens.prompt_length(checkpoint.model.generation_config)
    cut_off = tokens[-1] not in end_tokens(checkpoint.model)
    return Output(text.strip(), count, cut_off)


def fixed_length_work(runtime: Runtime, inputs: Sequence[Tensor], steps: int, decoding: Decoding) -> Callable[[], None]:
    """Return a function that generates `steps` tokens for one batch, and cannot stop early."""
    decoding = replace(decoding, max_new_tokens=steps)

    def work() -> None:
        if isinstance(runtime, TransformersRuntime):
            # `generate` runs the encoder itself, as it does for its users.
            runtime.decode(inputs, decoding, fixed_length=True)
        else:
            runtime.decode(runtime.encode(inputs), decoding, fixed_length=True)

    return work
