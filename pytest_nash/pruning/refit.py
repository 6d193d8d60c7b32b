"""Least-squares repair: each kept sublayer's output projection is solved to do what the dense sublayers would."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.core.progress import track
from pytest_nash.core.shape import Shape, Side
from pytest_nash.hardware.arithmetic import large_products
from pytest_nash.hardware.halving import Halving
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import stack
from pytest_nash.models.view import Sublayer
from pytest_nash.pruning.calibration import CHUNK_ROWS, DECODER_CHUNK_ROWS, chunks, hold_out
from pytest_nash.training.precision import mixed_precision

# How hard the solution is pulled toward the original weights, relative to each feature's energy.
RIDGES = (0.01, 0.1, 1.0)
Sample = tuple[bool, Tensor, Tensor]  # whether it is held out, a projection's inputs, and what its outputs lack


@dataclass
class _Chunk:
    """A few rows on their way through the pruned model."""

    held_out: bool
    dense: Packed
    pruned: Packed
    memory: Packed | None
    dense_memory: Packed | None  # without one, the dense stream rejoins the pruned one after each solved sublayer

    def advance_dense(self, sublayers: Sequence[Sublayer], halving: Halving) -> Tensor:
        """Run the dense sublayers, and return the last one's residual sum."""
        for sublayer in sublayers:
            total = sublayer.add(
                self.dense, features_in_parts(sublayer, self.dense, self.dense_memory or self.memory, halving)
            )
            self.dense = self.dense.holding(sublayer.settle(total))
        return total

    def advance_pruned(self, sublayer: Sublayer, features: Tensor) -> None:
        self.pruned = self.pruned.holding(sublayer.settle(sublayer.add(self.pruned, features)))
        if sublayer.units and not self.dense_memory:
            self.dense = self.pruned


@torch.no_grad()
def refit(
    dense: Any,
    pruned: Any,
    shape: Shape,
    tokens: Sequence[Tensor],
    memories: Sequence[Tensor] | None = None,
    dense_memories: Sequence[Tensor] | None = None,
) -> None:
    """Refit one stack from the bottom up: the decoder if there are memories, and otherwise the encoder.

    A sublayer aims at the dense one's answer to the pruned stream. Given `dense_memories`, it aims at the dense stream,
    and so mends the errors beneath it too. It does that by damping what it cannot predict, which can do harm.
    """
    side: Side = "encoder" if memories is None else "decoder"
    dense_stack, pruned_stack = stack(dense, side), stack(pruned, side)
    batches = []
    for held_out, part in zip((False, True), hold_out(range(len(tokens))), strict=True):
        for rows in chunks(part, CHUNK_ROWS if memories is None else DECODER_CHUNK_ROWS):
            stream = dense_stack.embed([tokens[i] for i in rows])
            packed = (Packed.of([some[i] for i in rows]) if some else None for some in (memories, dense_memories))
            batches.append(_Chunk(held_out, stream, stream, *packed))

    dense_sublayers = dense_stack.sublayers
    steps = list(zip(pruned_stack.sublayers, _landings(shape, side, len(dense_stack.layers)), strict=True))
    done, halving = 0, Halving(title := f"refitting the {side}")
    for sublayer, landing in track(steps, title):
        with mixed_precision(dense.device):
            targets = [batch.advance_dense(dense_sublayers[done:landing], halving) for batch in batches]
            features = [features_in_parts(sublayer, batch.pruned, batch.memory, halving).float() for batch in batches]
        done = landing
        if not sublayer.pre_norm:  # the sum it learns is one that this norm was trained on
            sublayer.norm.load_state_dict(dense_sublayers[landing - 1].norm.state_dict())
        fit_output(sublayer, [(batch.held_out, batch.pruned) for batch in batches], features, targets)
        with mixed_precision(dense.device):
            for batch, feature in zip(batches, features, strict=True):
                batch.advance_pruned(sublayer, feature)


def features_in_parts(sublayer: Sublayer, stream: Packed, memory: Packed | None, halving: Halving) -> Tensor:
    """`sublayer.features`, on as many rows at once as fit."""

    def of(rows: Sequence[int]) -> Tensor:
        return sublayer.features(stream.between(rows[0], rows[-1]), memory and memory.between(rows[0], rows[-1]))

    first, *rest = halving.parts(of, range(len(stream.lengths)))
    return torch.cat([first, *rest]) if rest else first


def _landings(shape: Shape, side: Side, dense_layers: int) -> list[int]:
    """For each kept sublayer, how many dense ones its output stands for. An FFN covers the dropped layers above."""
    layers = shape.layers(side)
    landings = []
    for layer, following in zip(layers, [*(layer.source for layer in layers[1:]), dense_layers], strict=True):
        width = len(layer.kept)
        landings += [*range(layer.source * width + 1, (layer.source + 1) * width), following * width]
    return landings


def fit_output(
    sublayer: Sublayer, streams: Sequence[tuple[bool, Packed]], features: Sequence[Tensor], targets: Sequence[Tensor]
) -> None:
    """Aim the residual sum at the targets. Each stream comes with whether it is held out."""

    def errors() -> Iterator[Sample]:
        for (held_out, stream), feature, target in zip(streams, features, targets, strict=True):
            # The next norm divides by this, and a few of T5's tokens are so large that they would be the whole fit.
            scale = target.square().mean(1, keepdim=True).clamp_min(1e-12).rsqrt()
            yield (
                held_out,
                with_bias(feature, sublayer.output) * scale,
                (target - sublayer.add(stream, feature)) * scale,
            )

    improve(sublayer.output, errors())


def with_bias(inputs: Tensor, linear: nn.Linear) -> Tensor:
    return inputs if linear.bias is None else torch.cat([inputs, inputs.new_ones(len(inputs), 1)], 1)


@large_products()
def improve(linear: nn.Linear, samples: Iterable[Sample]) -> None:
    """Change a projection by the ridge solution that does best on held-out rows, if any helps."""
    if not (width := linear.in_features + (linear.bias is not None)):
        return
    weights = linear.weight
    gram, moment = weights.new_zeros(width, width), weights.new_zeros(width, linear.out_features)
    held = []
    for held_out, x, y in samples:
        if held_out:
            held.append((x, y))
        else:
            gram.addmm_(x.T, x)
            moment.addmm_(x.T, y)

    energy = gram.diagonal() + gram.diagonal().mean()
    best, least = None, _sum_of_squares(y for _, y in held)
    for ridge in RIDGES:
        factor, failed = torch.linalg.cholesky_ex(gram + torch.diag(ridge * energy))
        if failed:
            continue
        change = torch.cholesky_solve(moment, factor)  # [width, outputs]
        if (error := _sum_of_squares(x @ change - y for x, y in held)) < least:
            best, least = change, error
    if best is not None:
        weights.add_(best[: linear.in_features].T)
        if linear.bias is not None:
            linear.bias.add_(best[-1])


def _sum_of_squares(errors: Iterable[Tensor]) -> float:
    sums = [error.square().sum() for error in errors]
    return float(sum(torch.stack(sums).tolist())) if sums else 0
