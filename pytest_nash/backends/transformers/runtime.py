"""The `transformers` runtime: the model's own forward pass, and `generate`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationMixin, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from pytest_nash.backends.transformers import sampling
from pytest_nash.backends.transformers.tokenizing import length_to_end, token_list
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import special_tokens, speech
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import architecture

ENCODER_TOKENS = {"cpu": 1000, "cuda": 16384}  # the limit on padded tokens in one pass of the encoder


class TransformersRuntime:
    """A `Runtime` that calls the model as a user of transformers would."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @torch.no_grad()
    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        def encode_batch(batch: Sequence[Tensor]) -> list[Tensor]:
            encoder = self.model.get_encoder()
            states = encoder(**pad(self.model, batch)).last_hidden_state
            return [state[: len(row)] for state, row in zip(states, batch, strict=True)]

        return in_small_batches(encode_batch, rows)

    @torch.no_grad()
    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        """Return each row's new tokens, up to and including its end token. With `seeds`, they are sampled.

        `memories` are the encoder's outputs, or rows of token ids, which `generate` then encodes.
        With `fixed_length`, every row runs to the token limit, and the logits are not checked for overflow.
        """
        arguments = generate_arguments(self.model, decoding)
        opening = special_tokens.opening(self.model.generation_config, decoding)
        has_whisper_prompt = opening.prompt > 0
        if has_whisper_prompt:
            # Whisper's own `generate` cannot fix a length or take the encoder's outputs. So call the generic one
            # with Whisper's prompt, which is what Whisper's does for a clip of one window.
            generate = partial(GenerationMixin.generate, self.model)
            prompt = [opening.start, *opening.forced]
            arguments["decoder_input_ids"] = upload([prompt] * len(memories), self.model.device)
        else:
            generate = self.model.generate
            arguments |= dict(opening.settings)
        if fixed_length:
            arguments["min_new_tokens"] = arguments["max_new_tokens"]
        arguments |= architecture(self.model.config).generate_arguments(self.model)
        if seeds:
            processors = sampling.processors(decoding.temperature, seeds, start=1)
            arguments["logits_processor"] = LogitsProcessorList(processors)

        overflow_check = nullcontext() if fixed_length else _require_finite_logits(self.model)
        with overflow_check:
            generated = generate(**pad(self.model, memories), **arguments)
            rows = generated[:, 1:].tolist()  # without the start token
        ends = end_tokens(self.model)
        return [row[: length_to_end(row, ends)] for row in rows]

    @torch.no_grad()
    def logits(self, memories: Sequence[Tensor], prefixes: Sequence[Tensor]) -> Packed:
        """Return the logits after each token of each prefix. With more prefixes than memories, the memories repeat."""
        repeats = len(prefixes) // len(memories)
        encoded = pad(self.model, list(memories) * repeats)
        ids = pad_sequence(list(prefixes), batch_first=True)
        scores = self.model(**encoded, decoder_input_ids=ids, use_cache=False).logits
        return Packed.of([row[: len(prefix)] for row, prefix in zip(scores, prefixes, strict=True)])

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        prefixes = [text[:-1] for text in texts]
        return cross_entropies(self.logits(memories, prefixes), texts)


def cross_entropies(logits: Packed, texts: Sequence[Tensor]) -> list[float]:
    """Return each text's total loss after its first token, in nats."""
    sums = []
    for scores, text in zip(logits.rows(), texts, strict=True):
        losses = cross_entropy(scores.float(), text[1:], reduction="none")
        sums.append(losses.sum())
    return torch.stack(sums).tolist()


def pad(model: Any, rows: Sequence[Tensor]) -> dict[str, Any]:
    """Pad a batch into arguments for `generate`.

    The rows are token ids [length], spectrograms, or the encoder's outputs [length, width].
    """
    if speech.is_speech(rows[0]):
        features = speech.spectrograms(rows).to(model.dtype)
        # Whisper reads no mask, but `generate` warns without one.
        mask = torch.ones_like(features[:, 0], dtype=torch.long)
        return {"input_features": features, "attention_mask": mask}
    mask = pad_sequence([row.new_ones(len(row), dtype=torch.long) for row in rows], batch_first=True)
    is_encoded = rows[0].ndim == 2
    if is_encoded:
        states: Any = pad_sequence(list(rows), batch_first=True)
        return {"attention_mask": mask, "encoder_outputs": BaseModelOutput(last_hidden_state=states)}
    ids = pad_sequence(list(rows), batch_first=True, padding_value=model.generation_config.pad_token_id)
    return {"attention_mask": mask, "input_ids": ids}


def generate_arguments(model: Any, decoding: Decoding) -> dict[str, Any]:
    """Return the decoding settings as arguments for `generate`."""
    arguments: dict[str, Any] = {
        "do_sample": False,
        "use_cache": True,
        "max_new_tokens": max_steps(model, decoding) - special_tokens.prompt_length(model.generation_config),
        "num_beams": decoding.num_beams,
        "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
    }
    if decoding.min_new_tokens:
        arguments["min_new_tokens"] = decoding.min_new_tokens
    if decoding.num_beams > 1:
        arguments["length_penalty"] = decoding.length_penalty
    return arguments


def max_steps(model: Any, decoding: Decoding) -> int:
    """Return the most tokens that may follow the decoder's start token, counting those of Whisper's prompt."""
    steps = decoding.max_new_tokens + special_tokens.prompt_length(model.generation_config)
    positions = architecture(model.config).max_positions(model.config)
    return min(steps, positions - 1) if positions else steps


def end_tokens(model: Any) -> frozenset[int]:
    return frozenset(token_list(model.generation_config.eos_token_id))


def not_finite(model: Any, precision: str | None = None) -> NashError:
    """Return the error for infinite or NaN logits. Pass `precision` if the model did not run in its own dtype."""
    precision = precision or str(model.dtype).removeprefix("torch.")
    remedy = "Use --nash-dtype=bfloat16 or float32" if precision == "float16" else "Check its weights"
    return NashError(f"the model in {model.name_or_path} gave non-finite logits in {precision}. {remedy}.")


def batches(lengths: Sequence[int], max_rows: int, max_tokens: int) -> list[list[int]]:
    """Group rows into batches of at most `max_rows` rows and `max_tokens` padded tokens. Return their row numbers.

    The rows are taken longest first, so that a batch holds little padding. A row over `max_tokens` is a batch alone.
    """

    def has_room(batch: list[int]) -> bool:
        padded_length = lengths[batch[0]]
        return len(batch) < min(max_rows, max_tokens // padded_length)

    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        if groups and has_room(groups[-1]):
            groups[-1].append(row)
        else:
            groups.append([row])
    return groups


def in_small_batches(encode: Callable[[Sequence[Tensor]], Sequence[Tensor]], rows: Sequence[Tensor]) -> list[Tensor]:
    """Encode the rows a few at a time, and return their outputs in order.

    Decoding is faster in a large batch, but a CPU encodes faster in small ones.
    """
    lengths = [len(row) for row in rows]
    max_tokens = ENCODER_TOKENS[rows[0].device.type]
    memories: dict[int, Tensor] = {}
    for batch in batches(lengths, len(rows), max_tokens):
        encoded = encode([rows[index] for index in batch])
        memories.update(zip(batch, encoded, strict=True))
    return [memories[index] for index in range(len(rows))]


@contextmanager
def _require_finite_logits(model: Any) -> Iterator[None]:
    """Raise if any logits in the block are not finite. An argmax over NaN would give tokens that look like output."""
    finite_by_step: list[Tensor] = []

    def record(module: Any, args: Any, scores: Tensor) -> None:
        finite_by_step.append(scores.amax().isfinite())

    hook = model.get_output_embeddings().register_forward_hook(record)
    try:
        yield
    finally:
        hook.remove()
    if finite_by_step and not torch.stack(finite_by_step).all():
        raise not_finite(model)
