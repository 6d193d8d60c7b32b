"""A whole model's forward pass for training: with masks and dropout, and keeping each layer's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.digest import digest
from pytest_nash.core.shape import Side
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import logits, stack
from pytest_nash.models.surgery import normalise_over
from pytest_nash.models.view import Sublayer
from pytest_nash.training.dataset import TokenPair
from pytest_nash.training.masks import Masks

NO_MASKS = Masks({}, None)


def seed_of(*parts: object) -> int:
    """Derive a random seed by hashing the parts."""
    return int(digest(parts, 15), 16)  # 15 hex digits fit in an int64


@dataclass(frozen=True)
class Dropout:
    """Dropout on the embeddings, on each sublayer's output and on the stack's output.

    Each row has a seed, so it drops the same values whatever batch it is in.
    """

    rate: float
    seeds: Sequence[int]

    def sites(self, count: int, stream: Packed, side: Side) -> Callable[[Tensor], Tensor]:
        """Draw `count` dropout masks for a stream, and return a function that applies the next one at each call."""
        device = stream.values.device
        width = stream.values.shape[1]
        kept_by_row = []
        for seed, length in zip(self.seeds, stream.lengths, strict=True):
            generator = torch.Generator(device).manual_seed(seed_of(seed, side))
            kept = torch.empty(count, length, width, dtype=torch.bool, device=device)
            kept.bernoulli_(1 - self.rate, generator=generator)
            kept_by_row.append(kept)
        kept_by_site = iter(torch.cat(kept_by_row, dim=1))  # each [tokens, width]
        return lambda x: x * next(kept_by_site) / (1 - self.rate)


@dataclass(frozen=True)
class Pass:
    """The result of a forward pass: the logits, and each layer's output."""

    logits: Tensor  # [target tokens, vocabulary]
    layers: dict[Side, list[Tensor]]  # each [tokens, width]


def forward(model: Any, pairs: Sequence[TokenPair], masks: Masks = NO_MASKS, dropout: Dropout | None = None) -> Pass:
    """Run the encoder on the pairs' inputs, and the decoder along their targets."""
    inputs = [pair.input for pair in pairs]
    prefixes = [pair.prefix for pair in pairs]
    memory, encoder_layers = _run(model, "encoder", inputs, None, masks, dropout)
    output, decoder_layers = _run(model, "decoder", prefixes, memory, masks, dropout)
    hidden = output.values
    if masks.hidden is not None:
        # The mask applies once more, as folding it into the embeddings also folds it into a tied output projection.
        hidden = hidden * masks.hidden
    return Pass(logits(model, hidden), {"encoder": encoder_layers, "decoder": decoder_layers})


def _run(
    model: Any, side: Side, tokens: Sequence[Tensor], memory: Packed | None, masks: Masks, dropout: Dropout | None
) -> tuple[Packed, list[Tensor]]:
    """Run one stack. Return the stack's output, and each layer's output."""
    view = stack(model, side)
    hidden_mask = masks.hidden
    stream = view.embed(tokens, normalised=False)
    drop: Callable[[Tensor], Tensor] = nn.Identity()
    if dropout and dropout.rate:
        site_count = len(view.sublayers) + 2  # also the embeddings and the stack's output
        drop = dropout.sites(site_count, stream, side)
    sublayer_masks = iter(masks.stacks[side]) if side in masks.stacks else repeat(None)

    def mask_hidden(x: Tensor) -> Tensor:
        return x if hidden_mask is None else x * hidden_mask

    def apply_norm(norm: nn.Module, x: Tensor) -> Tensor:
        """Apply a norm, over only the hidden dimensions that the mask leaves open."""
        if hidden_mask is None or isinstance(norm, nn.Identity):
            return torch.as_tensor(norm(x))
        return mask_hidden(normalise_over(norm, x, hidden_mask > 0))

    def input_of(sublayer: Sublayer, x: Tensor) -> Packed:
        return stream.holding(apply_norm(sublayer.norm, x) if sublayer.pre_norm else x)

    x = apply_norm(view.first_norm, mask_hidden(stream.values))
    x = drop(x)
    layer_outputs = []
    for layer in view.layers:
        for sublayer in layer:
            features = sublayer.features_of(input_of(sublayer, x), memory)
            output = _masked_output(sublayer, features, next(sublayer_masks))
            x = x + drop(mask_hidden(output))
            if not sublayer.pre_norm:
                x = apply_norm(sublayer.norm, x)
        layer_outputs.append(x)
    x = apply_norm(view.final_norm, x)
    return stream.holding(drop(x)), layer_outputs


def _masked_output(sublayer: Sublayer, features: Tensor, masks: tuple[Tensor, Tensor] | None) -> Tensor:
    """Apply a sublayer's output projection, with any masks on its units and on the whole sublayer."""
    project: Callable[[Tensor], Tensor] = sublayer.output
    if masks is None:
        return project(features)
    unit_masks, sublayer_mask = masks
    feature_masks = unit_masks.repeat_interleave(sublayer.unit_width).to(features.dtype)
    return project(features * feature_masks) * sublayer_mask
