"""Repair after a cut: least squares fit each kept sublayer's output projection to the dense sublayers' output."""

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
# A chunk of rows to fit a projection on: whether it is held out, the projection's inputs, and its outputs' errors.
Sample = tuple[bool, Tensor, Tensor]


@dataclass
class _Chunk:
    """A few rows on their way through the pruned model, and through the dense one beside it."""

    held_out: bool
    dense: Packed
    pruned: Packed
    memory: Packed | None
    dense_memory: Packed | None  # if None, the dense stream is reset to the pruned one after each refitted sublayer

    def advance_dense(self, sublayers: Sequence[Sublayer], halving: Halving) -> Tensor:
        """Advance the dense stream through the sublayers, and return the last one's residual sum."""
        memory = self.memory if self.dense_memory is None else self.dense_memory
        for sublayer in sublayers:
            total = sublayer.add(self.dense, features_in_parts(sublayer, self.dense, memory, halving))
            self.dense = self.dense.holding(sublayer.settle(total))
        return total

    def advance_pruned(self, sublayer: Sublayer, features: Tensor) -> None:
        """Advance the pruned stream through a refitted sublayer. See `dense_memory` for the dense stream."""
        self.pruned = stream_after(self.pruned, sublayer, features)
        if sublayer.units and self.dense_memory is None:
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
    """Refit one stack of `pruned` in place, from the bottom up: the decoder if there are memories, else the encoder.

    For each row, `tokens` has the stack's input and `memories` has the pruned encoder's output.

    By default, a sublayer's target is what the dense sublayer outputs when given the pruned model's stream. With
    `dense_memories`, the target is the dense model's own stream, so the fit also corrects the errors of earlier
    sublayers. That fit shrinks whatever it cannot predict, which can do harm.
    """
    side: Side = "encoder" if memories is None else "decoder"
    dense_stack = stack(dense, side)
    pruned_stack = stack(pruned, side)
    chunk_rows = CHUNK_ROWS if side == "encoder" else DECODER_CHUNK_ROWS
    batches = []
    for held_out, rows in split_into_chunks(len(tokens), chunk_rows):
        stream = dense_stack.embed([tokens[i] for i in rows])
        memory = Packed.of([memories[i] for i in rows]) if memories else None
        dense_memory = Packed.of([dense_memories[i] for i in rows]) if dense_memories else None
        batches.append(_Chunk(held_out, dense=stream, pruned=stream, memory=memory, dense_memory=dense_memory))

    dense_sublayers = dense_stack.sublayers
    ends = _dense_ends(shape, side, len(dense_stack.layers))
    steps = list(zip(pruned_stack.sublayers, ends, strict=True))
    title = f"refitting the {side}"
    halving = Halving(title)
    start = 0
    for sublayer, end in track(steps, title):
        with mixed_precision(dense.device):
            targets = [batch.advance_dense(dense_sublayers[start:end], halving) for batch in batches]
            features = [features_in_parts(sublayer, batch.pruned, batch.memory, halving).float() for batch in batches]
        start = end
        if not sublayer.pre_norm:
            # The sublayer learns the residual sum that this dense post-norm was trained on.
            sublayer.norm.load_state_dict(dense_sublayers[end - 1].norm.state_dict())
        fit_output(sublayer, [(batch.held_out, batch.pruned) for batch in batches], features, targets)
        with mixed_precision(dense.device):
            for batch, batch_features in zip(batches, features, strict=True):
                batch.advance_pruned(sublayer, batch_features)


def split_into_chunks(rows: int, size: int) -> list[tuple[bool, Sequence[int]]]:
    """Return chunks of row numbers, each with whether it is held out. The chunks to fit come first."""
    fitted, held_out = hold_out(range(rows))
    fitted_chunks = [(False, chunk) for chunk in chunks(fitted, size)]
    held_out_chunks = [(True, chunk) for chunk in chunks(held_out, size)]
    return fitted_chunks + held_out_chunks


def stream_after(stream: Packed, sublayer: Sublayer, features: Tensor) -> Packed:
    """Return the stream after a sublayer, given the sublayer's features."""
    total = sublayer.add(stream, features)
    return stream.holding(sublayer.settle(total))


def features_in_parts(sublayer: Sublayer, stream: Packed, memory: Packed | None, halving: Halving) -> Tensor:
    """Return `sublayer.features`, computed on as many rows at once as fit in memory."""

    def features_of(rows: Sequence[int]) -> Tensor:
        stream_part = stream.between(rows[0], rows[-1])
        memory_part = memory.between(rows[0], rows[-1]) if memory else None
        return sublayer.features(stream_part, memory_part)

    parts = list(halving.parts(features_of, range(len(stream.lengths))))
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _dense_ends(shape: Shape, side: Side, dense_layers: int) -> list[int]:
    """Return, for each kept sublayer, how many dense sublayers its output stands for, counting from the bottom.

    An attention stands for the dense one that it was cut from. An FFN also covers the dropped layers above it.
    """
    layers = shape.layers(side)
    next_sources = [layer.source for layer in layers[1:]] + [dense_layers]
    ends: list[int] = []
    for layer, next_source in zip(layers, next_sources, strict=True):
        per_layer = len(layer.kept)
        sublayers_below = layer.source * per_layer
        ends += range(sublayers_below + 1, sublayers_below + per_layer)  # the attentions
        ends.append(next_source * per_layer)  # the FFN
    return ends


def fit_output(
    sublayer: Sublayer, streams: Sequence[tuple[bool, Packed]], features: Sequence[Tensor], targets: Sequence[Tensor]
) -> None:
    """Refit the output projection, so that the residual sum nears the targets.

    `streams` pairs each chunk's stream with whether the chunk is held out.
    """

    def samples() -> Iterator[Sample]:
        for (held_out, stream), chunk_features, target in zip(streams, features, targets, strict=True):
            # Each token is divided by its RMS, as the next norm will do. Otherwise a few of T5's tokens are so large
            # that they would be the whole fit.
            scale = target.square().mean(1, keepdim=True).clamp_min(1e-12).rsqrt()
            inputs = with_bias(chunk_features, sublayer.output) * scale
            errors = (target - sublayer.add(stream, chunk_features)) * scale
            yield held_out, inputs, errors

    improve(sublayer.output, samples())


def with_bias(inputs: Tensor, linear: nn.Linear) -> Tensor:
    """Append a column of ones to the inputs if the projection has a bias, so that the bias is fitted too."""
    if linear.bias is None:
        return inputs
    return torch.cat([inputs, inputs.new_ones(len(inputs), 1)], 1)


@large_products()
def improve(linear: nn.Linear, samples: Iterable[Sample]) -> None:
    """Refit a projection in place by ridge regression, with the strength in `RIDGES` that is best on held-out rows.

    If no strength lowers the held-out error, the projection stays as it is.
    """
    width = linear.in_features if linear.bias is None else linear.in_features + 1
    if not width:
        return
    weights = linear.weight
    gram = weights.new_zeros(width, width)
    moment = weights.new_zeros(width, linear.out_features)
    held_out_samples = []
    for held_out, x, y in samples:  # x is the inputs, and y is the errors that the change should make up
        if held_out:
            held_out_samples.append((x, y))
        else:
            gram.addmm_(x.T, x)
            moment.addmm_(x.T, y)

    energy = gram.diagonal() + gram.diagonal().mean()
    best_change = None
    best_error = _sum_of_squares(y for _, y in held_out_samples)  # with no change
    for ridge in RIDGES:
        factor, failed = torch.linalg.cholesky_ex(gram + torch.diag(ridge * energy))
        if failed:
            continue
        change = torch.cholesky_solve(moment, factor)  # [width, outputs]
        error = _sum_of_squares(x @ change - y for x, y in held_out_samples)
        if error < best_error:
            best_change = change
            best_error = error
    if best_change is not None:
        weights.add_(best_change[: linear.in_features].T)
        if linear.bias is not None:
            linear.bias.add_(best_change[-1])


def _sum_of_squares(errors: Iterable[Tensor]) -> float:
    sums = [error.square().sum() for error in errors]
    if not sums:
        return 0
    return float(sum(torch.stack(sums).tolist()))
