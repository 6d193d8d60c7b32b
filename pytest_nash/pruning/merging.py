"""Filling a shallow decoder with the best heads and neurons of every dense layer, not of the kept ones alone.

A kept layer stands for the group of dense layers nearest to it. Each of its sublayers takes the group's most important
units. Least squares then teach them to read their new input, and to write what the whole group would have.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pytest_nash.core.progress import track
from pytest_nash.core.shape import Shape
from pytest_nash.hardware.halving import Halving
from pytest_nash.hardware.transfer import upload
from pytest_nash.models.attention import Packed
from pytest_nash.models.operations import stack
from pytest_nash.models.view import Sublayer
from pytest_nash.pruning.calibration import DECODER_CHUNK_ROWS, chunks, hold_out
from pytest_nash.pruning.refit import Sample, features_in_parts, fit_output, improve, with_bias
from pytest_nash.training.precision import mixed_precision


@dataclass
class _MergeChunk:
    """A few rows on their way through the pruned decoder."""

    held_out: bool
    stream: Packed
    memory: Packed
    # What the group of dense layers does with that stream, by slot: each layer's input, and the sum of their outputs.
    inputs: list[list[Tensor]] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    last_sum: Tensor = field(init=False)

    def run_dense(self, group: Sequence[Sequence[Sublayer]], halving: Halving) -> None:
        stream = self.stream
        self.inputs, self.outputs = [[] for _ in group[0]], [torch.zeros_like(stream.values) for _ in group[0]]
        for layer in group:
            for slot, sublayer in enumerate(layer):
                self.inputs[slot].append(_entered(sublayer, stream))
                self.last_sum = sublayer.add(stream, features_in_parts(sublayer, stream, self.memory, halving))
                self.outputs[slot] += self.last_sum - stream.values
                stream = stream.holding(sublayer.settle(self.last_sum))


@dataclass(frozen=True)
class _Graft:
    """What a sublayer took from a dense one, and where it put that."""

    donor: Sublayer
    features: Tensor
    places: Tensor


def groups(shape: Shape, layers: int) -> list[list[int]]:
    """For each kept layer, the dense ones that lie nearest to it."""
    sources = [layer.source for layer in shape.decoder]
    nearest = [min(sources, key=lambda source: abs(source - layer)) for layer in range(layers)]
    return [[layer for layer in range(layers) if nearest[layer] == source] for source in sources]


@torch.no_grad()
def merge(
    dense: Any,
    pruned: Any,
    shape: Shape,
    scores: Sequence[Tensor],
    prefixes: Sequence[Tensor],
    memories: Sequence[Tensor],
) -> None:
    """From the bottom up. `scores` are the importance of each dense sublayer's units. Every head must be kept."""
    whole, merged = stack(dense, "decoder"), stack(pruned, "decoder")
    batches = [
        _MergeChunk(held_out, whole.embed([prefixes[i] for i in rows]), Packed.of([memories[i] for i in rows]))
        for held_out, part in zip((False, True), hold_out(range(len(prefixes))), strict=True)
        for rows in chunks(part, DECODER_CHUNK_ROWS)
    ]
    members, halving = groups(shape, len(whole.layers)), Halving(title := "merging the decoder's layers")
    for layer, group in track(list(zip(merged.layers, members, strict=True)), title):
        with mixed_precision(dense.device):
            for batch in batches:
                batch.run_dense([whole.layers[member] for member in group], halving)
        for slot, sublayer in enumerate(layer):
            donors = [whole.layers[member][slot] for member in group]
            if len(group) > 1 or sublayer.units < donors[0].units:
                ranked = torch.stack([scores[member * len(layer) + slot] for member in group])
                _fit_inputs(sublayer, _transplant(sublayer, donors, ranked), batches, slot)
            _fit_output(sublayer, batches, slot, halving)


def _entered(sublayer: Sublayer, stream: Packed) -> Tensor:
    return torch.as_tensor(sublayer.norm(stream.values)) if sublayer.pre_norm else stream.values


def _reading_the_stream(sublayer: Sublayer) -> range:
    """Which of its input projections do. Cross-attention's keys and values read the encoder."""
    return range(1 if sublayer.kind == "cross" else len(sublayer.inputs))


def _transplant(sublayer: Sublayer, donors: Sequence[Sublayer], scores: Tensor) -> list[_Graft]:
    """Copy in the best units by `scores`, [donors, units]."""
    if sublayer.position_table is not None:  # a head's bias goes by its place, so the donors compete for each place
        origins, units = scores.argmax(0), torch.arange(sublayer.units)
    else:
        best = scores.flatten().argsort(descending=True, stable=True)[: sublayer.units].sort().values
        origins, units = best // scores.shape[1], best % scores.shape[1]
    if sublayer.pre_norm:
        gains = torch.stack([donor.norm.get_parameter("weight") for donor in donors])
        sublayer.norm.get_parameter("weight").copy_(gain := gains.square().mean(0).sqrt().clamp_min(1e-12))
    elif sublayer.kind == "ffn":  # the sum that it learns is one that this norm was trained on
        sublayer.norm.load_state_dict(donors[-1].norm.state_dict())

    def features(some: Tensor) -> Tensor:
        places = (some[:, None] * sublayer.unit_width + torch.arange(sublayer.unit_width)).flatten()
        return upload(places, sublayer.output.weight.device)

    grafts = []
    for number, donor in enumerate(donors):
        graft = _Graft(donor, features(units[origins == number]), features((origins == number).nonzero()[:, 0]))
        sublayer.output.weight[:, graft.places] = donor.output.weight[:, graft.features]
        for index, (linear, theirs) in enumerate(zip(sublayer.inputs, donor.inputs, strict=True)):
            normed = sublayer.pre_norm and index in _reading_the_stream(sublayer)
            linear.weight[graft.places] = theirs.weight[graft.features] * (gains[number] / gain if normed else 1)
            if linear.bias is not None:
                linear.bias[graft.places] = theirs.bias[graft.features]
            if linear.bias is not None and normed:  # which makes up for the other norm's bias
                linear.bias[graft.places] += theirs.weight[graft.features] @ donor.norm.get_parameter("bias")
                linear.bias[graft.places] -= linear.weight[graft.places] @ sublayer.norm.get_parameter("bias")
        grafts.append(graft)
    return grafts


def _fit_inputs(sublayer: Sublayer, grafts: Sequence[_Graft], batches: Sequence[_MergeChunk], slot: int) -> None:
    """Each unit is to get from the pruned stream what it got from its own place in the dense one."""

    def errors(index: int) -> Iterator[Sample]:
        for batch in batches:
            error = -sublayer.inputs[index](entered := _entered(sublayer, batch.stream))
            for graft, theirs in zip(grafts, batch.inputs[slot], strict=True):
                error[:, graft.places] += graft.donor.inputs[index](theirs)[:, graft.features]
            yield batch.held_out, with_bias(entered, sublayer.inputs[index]), error

    for index in _reading_the_stream(sublayer):
        improve(sublayer.inputs[index], errors(index))


def _fit_output(sublayer: Sublayer, batches: Sequence[_MergeChunk], slot: int, halving: Halving) -> None:
    """An attention is to add what the group's did, and the FFN to leave the stream as the group did."""
    with mixed_precision(sublayer.output.weight.device):
        features = [features_in_parts(sublayer, batch.stream, batch.memory, halving).float() for batch in batches]
    targets = [
        chunk.last_sum if sublayer.kind == "ffn" else chunk.stream.values + chunk.outputs[slot] for chunk in batches
    ]
    fit_output(sublayer, [(batch.held_out, batch.stream) for batch in batches], features, targets)
    for batch, feature in zip(batches, features, strict=True):
        batch.stream = batch.stream.holding(sublayer.settle(sublayer.add(batch.stream, feature)))
