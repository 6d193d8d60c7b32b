"""A model's outputs and losses, from one pass of its encoder."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pytest_nash.backends import generation, transformers_runtime
from pytest_nash.backends.generation import Runtime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import say
from pytest_nash.core.results import Output, Prediction
from pytest_nash.hardware import memory
from pytest_nash.metrics.registry import words
from pytest_nash.models.checkpoint import Checkpoint

LOSS_ROWS = {"cpu": 4, "cuda": 16}  # each holds two texts' logits, of [length, vocabulary]


def read(
    checkpoint: Checkpoint,
    inputs: generation.Tokenized,
    decoding: Decoding,
    references: Sequence[str],
    dense_texts: Sequence[str] | None,
    title: str,
    batch_size: int | None = None,
    runtime: Runtime | None = None,
    warn: Callable[[str], None] = say,
    choices: Sequence[str] = (),
) -> list[Prediction]:
    """Without `dense_texts`, this is the dense model, and they are its own outputs.

    With `choices`, nothing is generated: the output is the likeliest of them.
    """
    runtime = runtime or generation.like_generate(checkpoint.model, inputs.tokens, decoding)
    longest, size = transformers_runtime.max_steps(checkpoint.model, decoding), LOSS_ROWS[checkpoint.model.device.type]

    def read_batch(batch: list[int]) -> list[Prediction]:
        memories, readings = runtime.encode([inputs.tokens[i] for i in batch]), list[Prediction]()
        if choices:
            outputs = [_likeliest(checkpoint, runtime, own, choices) for own in memories]
        else:
            outputs = [generation.as_output(checkpoint, row) for row in runtime.decode(memories, decoding)]
        dense = [output.text for output in outputs] if dense_texts is None else [dense_texts[i] for i in batch]
        for some in (slice(start, start + size) for start in range(0, len(batch), size)):
            rows = batch[some]
            losses = _losses(checkpoint, runtime, memories[some], [references[i] for i in rows] + dense[some], longest)
            readings += map(Prediction, outputs[some], losses, losses[len(rows) :])
        return readings

    return memory.in_batches(read_batch, generation.decoding_batches(inputs.tokens, decoding, title, batch_size), warn)


def _likeliest(checkpoint: Checkpoint, runtime: Runtime, memory: Tensor, choices: Sequence[str]) -> Output:
    """By the probability of the whole label, its end included."""
    targets = checkpoint.tokenizer(text_target=list(choices))["input_ids"]
    if len(set(map(tuple, targets))) < len(targets):
        raise NashError(f"the tokenizer cannot tell the labels {', '.join(choices)} apart. Choose other words.")
    nats = _nats(checkpoint, runtime, [memory], targets)
    best = nats.index(min(nats))
    return Output(choices[best], len(targets[best]), cut_off=False)


def _nats(
    checkpoint: Checkpoint, runtime: Runtime, memories: Sequence[Tensor], targets: Sequence[list[int]]
) -> list[float]:
    model = checkpoint.model
    start = model.generation_config.decoder_start_token_id
    nats = runtime.nats(memories, [torch.tensor([start, *ids], device=model.device) for ids in targets])
    if not math.isfinite(sum(nats)):
        raise transformers_runtime.not_finite(model)
    return nats


def _losses(
    checkpoint: Checkpoint, runtime: Runtime, memories: Sequence[Tensor], texts: Sequence[str], longest: int
) -> list[float]:
    """Counted per word, the end being one, so that models with different tokenizers compare."""
    tokenizer = checkpoint.tokenizer
    targets = [ids[:longest] for ids in tokenizer(text_target=list(texts), verbose=False)["input_ids"]]
    return [
        nats / (1 + len(words(tokenizer.decode(ids, skip_special_tokens=True))))
        for nats, ids in zip(_nats(checkpoint, runtime, memories, targets), targets, strict=True)
    ]
