"""A model's outputs and losses, from one pass of its encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.results import Reading
from pytest_nash.measure import generation
from pytest_nash.measure.metrics import words
from pytest_nash.models.checkpoint import Checkpoint

LOSS_ROWS = {"cpu": 4, "cuda": 16}  # each holds logits of [length, vocabulary]


def read(
    checkpoint: Checkpoint,
    inputs: generation.Inputs,
    decoding: Decoding,
    references: Sequence[str],
    dense_texts: Sequence[str] | None,
    title: str,
    batch_size: int | None = None,
) -> list[Reading]:
    """Without `dense_texts`, this is the dense model, and they are its own outputs."""
    model = checkpoint.model
    readings: dict[int, Reading] = {}
    longest = generation.generate_arguments(model, decoding)["max_new_tokens"]
    for batch, memories in generation.encoded_batches(model, inputs.tokens, decoding, title, batch_size):
        outputs = [generation.as_output(checkpoint, row) for row in generation.decode(model, memories, decoding)]
        dense = [output.text for output in outputs] if dense_texts is None else [dense_texts[i] for i in batch]
        losses = (_losses(checkpoint, memories, texts, longest) for texts in ([references[i] for i in batch], dense))
        readings.update(zip(batch, map(Reading, outputs, *losses), strict=True))
    return [readings[index] for index in range(len(inputs.tokens))]


@torch.no_grad()
def _losses(checkpoint: Checkpoint, memories: Sequence[Tensor], texts: Sequence[str], longest: int) -> list[float]:
    """Counted per word, the end being one, so that models with different tokenizers compare."""
    model, tokenizer = checkpoint.model, checkpoint.tokenizer
    targets = [ids[:longest] for ids in tokenizer(text_target=list(texts), verbose=False)["input_ids"]]
    order, size = sorted(range(len(texts)), key=lambda i: len(targets[i])), LOSS_ROWS[model.device.type]
    losses = {}
    for rows in (order[start : start + size] for start in range(0, len(order), size)):
        start = model.generation_config.decoder_start_token_id
        ids = pad_sequence([torch.tensor([start, *targets[i]]) for i in rows], batch_first=True).to(model.device)
        encoded = generation.pad(model, [memories[i] for i in rows])
        with generation.finite_logits(model):
            logits = model(**encoded, decoder_input_ids=ids[:, :-1], use_cache=False).logits
        chosen = logits.float().log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0].cpu()  # [rows, length]
        for i, row in zip(rows, chosen, strict=True):
            count = 1 + len(words(tokenizer.decode(targets[i], skip_special_tokens=True)))
            losses[i] = -float(row[: len(targets[i])].sum()) / count
    return [losses[i] for i in range(len(texts))]
