"""Sparing a DeBERTa classifier the work that cannot change its answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def keep_only_first_token(model: Any) -> None:
    """Make a DeBERTa drop all tokens but the first after its last attention. Other models are left alone.

    Its classifier reads only that token.
    """
    if model.config.model_type != "deberta-v2":
        return

    def first_token(module: Any, inputs: Any, output: Any) -> Any:
        states, *rest = output
        return states[:, :1], *rest

    model.base_model.encoder.layer[-1].attention.register_forward_hook(first_token)


@contextmanager
def distances_within(model: Any, tokens: int) -> Iterator[None]:
    """Give a DeBERTa only the embeddings of the distances in a text of this length. Other models are left alone.

    Each of its layers scores every token against all 512 distances, and then picks those that occur.
    The result is the same without the rest.
    """
    config = model.config
    if config.model_type != "deberta-v2" or not config.relative_attention:
        yield
        return

    encoder = model.base_model.encoder
    attentions = [layer.attention.self for layer in encoder.layer]
    embeddings = encoder.get_rel_embedding()  # [2 * span, width], from the distance -span upward
    span = attentions[0].pos_ebd_size
    distances = encoder.get_rel_pos(torch.empty(tokens, 1))
    reach = min(span, int(distances.abs().max()) + 1)

    encoder.get_rel_embedding = lambda: embeddings[span - reach : span + reach]
    for attention in attentions:
        attention.pos_ebd_size = reach
    try:
        yield
    finally:
        del encoder.get_rel_embedding  # uncovers the class's method
        for attention in attentions:
            attention.pos_ebd_size = span
