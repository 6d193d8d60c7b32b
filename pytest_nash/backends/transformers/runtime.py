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
from pytest_nash.backends.transformers.tokenizing import token_list
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.hardware.transfer import upload
from pytest_nash.loading import special_tokens, speech
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import architecture

ENCODER_TOKENS = {"cpu": 1000, "cuda": 16384}


class TransformersRuntime:
    def __init__(self, model: Any) -> None:
        self.model = model

    @torch.no_grad()
    def encode(self, rows: Sequence[Tensor]) -> list[Tensor]:
        def run(some: Sequence[Tensor]) -> list[Tensor]:
            states = self.model.get_encoder()(**pad(self.model, some)).last_hidden_state
            return [state[: len(row)] for state, row in zip(states, some, strict=True)]

        return in_small_batches(run, rows)

    @torch.no_grad()
    def decode(
        self, memories: Sequence[Tensor], decoding: Decoding, fixed_length: bool = False, seeds: Sequence[int] = ()
    ) -> list[list[int]]:
        """Rows of token ids will do for `memories`."""
        arguments, generate = generate_arguments(self.model, decoding), self.model.generate
        if (opening := special_tokens.opening(self.model.generation_config, decoding)).prompt:
            # Whisper's own `generate` does this for one window, but cannot fix a length or take the encoder's outputs.
            generate = partial(GenerationMixin.generate, self.model)
            arguments["decoder_input_ids"] = upload(
                [[opening.start, *opening.forced]] * len(memories), self.model.device
            )
        else:
            arguments |= dict(opening.settings)
        if fixed_length:
            arguments["min_new_tokens"] = arguments["max_new_tokens"]
        arguments |= architecture(self.model.config).generate_arguments(self.model)
        if seeds:
            arguments["logits_processor"] = LogitsProcessorList(sampling.processors(decoding.temperature, seeds, 1))
        with nullcontext() if fixed_length else _finite_logits(self.model):
            rows = generate(**pad(self.model, memories), **arguments)[:, 1:].tolist()
        ends = end_tokens(self.model)
        return [row[: next((n for n, token in enumerate(row, 1) if token in ends), None)] for row in rows]

    @torch.no_grad()
    def logits(self, memories: Sequence[Tensor], prefixes: Sequence[Tensor]) -> Packed:
        encoded = pad(self.model, list(memories) * (len(prefixes) // len(memories)))
        ids = pad_sequence(list(prefixes), batch_first=True)
        scores = self.model(**encoded, decoder_input_ids=ids, use_cache=False).logits
        return Packed.of([row[: len(prefix)] for row, prefix in zip(scores, prefixes, strict=True)])

    def nats(self, memories: Sequence[Tensor], texts: Sequence[Tensor]) -> list[float]:
        return cross_entropies(self.logits(memories, [text[:-1] for text in texts]), texts)


def cross_entropies(logits: Packed, texts: Sequence[Tensor]) -> list[float]:
    pairs = zip(logits.rows(), texts, strict=True)
    sums = [cross_entropy(scores.float(), text[1:], reduction="none").sum() for scores, text in pairs]
    return torch.stack(sums).tolist()


def pad(model: Any, rows: Sequence[Tensor]) -> dict[str, Any]:
    """Arguments for `generate`, from token ids [length], clips, or the encoder's outputs [length, width]."""
    if speech.is_speech(rows[0]):
        features = speech.spectrograms(rows).to(model.dtype)  # Whisper reads no mask, but `generate` warns without one
        return {"input_features": features, "attention_mask": torch.ones_like(features[:, 0], dtype=torch.long)}
    mask = pad_sequence([row.new_ones(len(row), dtype=torch.long) for row in rows], batch_first=True)
    if rows[0].ndim == 2:
        states: Any = pad_sequence(list(rows), batch_first=True)
        return {"attention_mask": mask, "encoder_outputs": BaseModelOutput(last_hidden_state=states)}
    ids = pad_sequence(list(rows), batch_first=True, padding_value=model.generation_config.pad_token_id)
    return {"attention_mask": mask, "input_ids": ids}


def generate_arguments(model: Any, decoding: Decoding) -> dict[str, Any]:
    arguments = {
        "do_sample": False,
        "use_cache": True,
        "max_new_tokens": max_steps(model, decoding) - special_tokens.prompt_length(model.generation_config),
        "num_beams": decoding.num_beams,
        "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
    }
    arguments |= {"min_new_tokens": decoding.min_new_tokens} if decoding.min_new_tokens else {}
    return arguments | ({"length_penalty": decoding.length_penalty} if decoding.num_beams > 1 else {})


def max_steps(model: Any, decoding: Decoding) -> int:
    """With those of any prompt."""
    steps = decoding.max_new_tokens + special_tokens.prompt_length(model.generation_config)
    positions = architecture(model.config).max_positions(model.config)
    return min(steps, positions - 1) if positions else steps


def end_tokens(model: Any) -> frozenset[int]:
    return frozenset(token_list(model.generation_config.eos_token_id))


def not_finite(model: Any, precision: str | None = None) -> NashError:
    """`precision` is the one that it ran in, if that is not its own."""
    precision = precision or str(model.dtype).removeprefix("torch.")
    remedy = "Use --nash-dtype=bfloat16 or float32" if precision == "float16" else "Check its weights"
    return NashError(f"the model in {model.name_or_path} gave non-finite logits in {precision}. {remedy}.")


def batches(lengths: Sequence[int], max_rows: int, max_tokens: int) -> list[list[int]]:
    """Row numbers, longest first, so that a batch holds little padding."""
    found: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if found and len(found[-1]) < min(max_rows, max_tokens // lengths[found[-1][0]]):
            found[-1].append(index)
        else:
            found.append([index])
    return found


def in_small_batches(encode: Callable[[Sequence[Tensor]], Sequence[Tensor]], rows: Sequence[Tensor]) -> list[Tensor]:
    """Decoding wants a large batch, but a CPU encodes faster in small ones."""
    memories: dict[int, Tensor] = {}
    for batch in batches([len(row) for row in rows], len(rows), ENCODER_TOKENS[rows[0].device.type]):
        memories.update(zip(batch, encode([rows[i] for i in batch]), strict=True))
    return [memories[index] for index in range(len(rows))]


@contextmanager
def _finite_logits(model: Any) -> Iterator[None]:
    """Raise if any step overflows: an argmax over NaN would pass for text."""
    finite: list[Tensor] = []
    hook = model.get_output_embeddings().register_forward_hook(
        lambda module, args, scores: finite.append(scores.amax().isfinite())
    )
    try:
        yield
    finally:
        hook.remove()
    if finite and not torch.stack(finite).all():
        raise not_finite(model)
