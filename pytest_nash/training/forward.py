"""A whole model's forward pass for training: with masks and dropout, and keeping each layer's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.digest import digest
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import logits, stack
from pytest_nash.models.surgery import normalise_over
from pytest_nash.training.dataset import TokenPair
from pytest_nash.training.masks import Masks

NO_MASKS = Masks({}, None)


def seed_of(*parts: object) -> int:
    return int(digest(parts, 15), 16)


@dataclass(frozen=True)
class Dropout:
    """On the embeddings, each sublayer's output and the stack's. A row draws its own, whatever batch it is in."""

    rate: float
    seeds: Sequence[int]

    def sites(self, count: int, stream: Packed, side: Side) -> Callable[[Tensor], Tensor]:
        """A function that may be called `count` times."""
        device, width, rows = stream.values.device, stream.values.shape[1], []
        for seed, length in zip(self.seeds, stream.lengths, strict=True):
            generator = torch.Generator(device).manual_seed(seed_of(seed, side))
            rows.append(torch.empty(count, length, width, dtype=torch.bool, device=device))
            rows[-1].bernoulli_(1 - self.rate, generator=generator)
        kept = iter(torch.cat(rows, dim=1))
        return lambda x: x * next(kept) / (1 - self.rate)


@dataclass(frozen=True)
class Pass:
    logits: Tensor  # [target tokens, vocabulary]
    layers: dict[Side, list[Tensor]]  # each [tokens, width]


def forward(model: Any, pairs: Sequence[TokenPair], masks: Masks = NO_MASKS, dropout: Dropout | None = None) -> Pass:
    memory, encoded = _run(model, "encoder", [pair.input for pair in pairs], None, masks, dropout)
    output, decoded = _run(model, "decoder", [pair.prefix for pair in pairs], memory, masks, dropout)
    # Once more, as folding the mask into the embeddings also folds it into an output projection that is tied to them.
    hidden = output.values if masks.hidden is None else output.values * masks.hidden
    return Pass(logits(model, hidden), dict(zip(SIDES, (encoded, decoded), strict=True)))


def _run(
    model: Any, side: Side, tokens: Sequence[Tensor], memory: Packed | None, masks: Masks, dropout: Dropout | None
) -> tuple[Packed, list[Tensor]]:
    view, hidden = stack(model, side), masks.hidden
    stream = view.embed(tokens, normalised=False)
    drop = dropout.sites(len(view.sublayers) + 2, stream, side) if dropout and dropout.rate else nn.Identity()
    sublayer_masks = iter(masks.stacks[side]) if side in masks.stacks else repeat(None)

    def written(x: Tensor) -> Tensor:
        return x if hidden is None else x * hidden

    def normed(norm: nn.Module, x: Tensor) -> Tensor:
        if hidden is None or isinstance(norm, nn.Identity):
            return torch.as_tensor(norm(x))
        return written(normalise_over(norm, x, hidden > 0))

    x, layers = drop(normed(view.first_norm, written(stream.values))), []
    for layer in view.layers:
        for sub in layer:
            features = sub.features_of(stream.holding(normed(sub.norm, x) if sub.pre_norm else x), memory)
            if mask := next(sublayer_masks):
                units, whole = mask
                output = sub.output(features * units.repeat_interleave(sub.unit_width).to(features.dtype)) * whole
            else:
                output = sub.output(features)
            x = x + drop(written(output))
            x = x if sub.pre_norm else normed(sub.norm, x)
        layers.append(x)
    return stream.holding(drop(normed(view.final_norm, x))), layers
