"""Filling a shallow decoder with the best heads and neurons of all dense layers, including the dropped ones.

A kept layer stands for the group of dense layers nearest to it. Each of its sublayers takes the group's most important
units. Least squares then fit those units to their new input, and to the output of the whole group.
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
from pytest_nash.pruning.calibration import DECODER_CHUNK_ROWS
from pytest_nash.pruning.refit import (
    Sample,
    features_in_parts,
    fit_output,
    improve,
    split_into_chunks,
    stream_after,
    with_bias,
)
from pytest_nash.training.precision import mixed_precision

SHARPNESS = 1.2  # the factor on a merged cross-attention's scores


@dataclass
class _MergeChunk:
    """A few rows on their way through the pruned decoder.

    A slot is a sublayer's place in its layer. `run_dense` fills in the last three fields.
    """

    held_out: bool
    stream: Packed
    memory: Packed
    inputs: list[list[Tensor]] = field(default_factory=list)  # by slot: what that sublayer of each dense layer read
    outputs: list[Tensor] = field(default_factory=list)  # by slot: the sum of what those sublayers added to the stream
    last_sum: Tensor = field(init=False)  # the residual sum of the group's last sublayer

    def run_dense(self, group: Sequence[Sequence[Sublayer]], halving: Halving) -> None:
        """Run a group of dense layers on the stream, and record what they read and wrote. The stream stays as it is."""
        stream = self.stream
        self.inputs = [[] for _ in group[0]]
        self.outputs = [torch.zeros_like(stream.values) for _ in group[0]]
        for layer in group:
            for slot, sublayer in enumerate(layer):
                self.inputs[slot].append(_input_of(sublayer, stream))
                self.last_sum = sublayer.add(stream, features_in_parts(sublayer, stream, self.memory, halving))
                self.outputs[slot] += self.last_sum - stream.values
                stream = stream.holding(sublayer.settle(self.last_sum))


@dataclass(frozen=True)
class _Graft:
    """The features that a pruned sublayer took from one dense sublayer, the donor."""

    donor: Sublayer
    features: Tensor  # their indices in the donor
    places: Tensor  # their indices in the pruned sublayer


def groups(shape: Shape, layers: int) -> list[list[int]]:
    """Return, for each kept decoder layer, the dense layers that lie nearest to it. `layers` is the dense depth."""
    sources = [layer.source for layer in shape.decoder]

    def nearest_source(layer: int) -> int:
        return min(sources, key=lambda source: abs(source - layer))

    return [[layer for layer in range(layers) if nearest_source(layer) == source] for source in sources]


@torch.no_grad()
def merge(
    dense: Any,
    pruned: Any,
    shape: Shape,
    scores: Sequence[Tensor],
    prefixes: Sequence[Tensor],
    memories: Sequence[Tensor],
) -> None:
    """Merge each group of dense layers into its layer of the pruned decoder, from the bottom up.

    `scores` are the importance of each dense sublayer's units. `prefixes` and `memories` are each row's decoder input
    and encoder output. The shape must keep every head of its decoder layers.
    """
    dense_stack = stack(dense, "decoder")
    pruned_stack = stack(pruned, "decoder")
    chunks = []
    for held_out, rows in split_into_chunks(len(prefixes), DECODER_CHUNK_ROWS):
        chunk = _MergeChunk(
            held_out,
            stream=dense_stack.embed([prefixes[i] for i in rows]),
            memory=Packed.of([memories[i] for i in rows]),
        )
        chunks.append(chunk)

    steps = list(zip(pruned_stack.layers, groups(shape, len(dense_stack.layers)), strict=True))
    title = "merging the decoder's layers"
    halving = Halving(title)
    for layer, group in track(steps, title):
        dense_layers = [dense_stack.layers[member] for member in group]
        with mixed_precision(dense.device):
            for chunk in chunks:
                chunk.run_dense(dense_layers, halving)
        for slot, sublayer in enumerate(layer):
            donors = [dense_layer[slot] for dense_layer in dense_layers]
            # A sublayer with a single donor and all of its units is a copy of that donor already.
            if len(group) > 1 or sublayer.units < donors[0].units:
                donor_indices = [member * len(layer) + slot for member in group]  # among all the dense sublayers
                donor_scores = torch.stack([scores[index] for index in donor_indices])
                grafts = _transplant(sublayer, donors, donor_scores)
                _fit_inputs(sublayer, grafts, chunks, slot)
            _fit_output(sublayer, chunks, slot, halving)


@torch.no_grad()
def sharpen(pruned: Any, shape: Shape, dense_layers: int) -> None:
    """Scale up the queries of each merged cross-attention. Call this after training, which would undo it.

    A merged layer is less sure where to look than the dense layers were, so it learns to spread its attention.
    That gives a lower loss but worse text, as the decoder then blends words from several places in the input.
    """
    for layer, group in zip(stack(pruned, "decoder").layers, groups(shape, dense_layers), strict=True):
        if len(group) == 1:
            continue
        [cross_attention] = [sublayer for sublayer in layer if sublayer.kind == "cross"]
        to_queries, _, _ = cross_attention.inputs
        for weight in to_queries.parameters():
            weight.mul_(SHARPNESS)


def _input_of(sublayer: Sublayer, stream: Packed) -> Tensor:
    """Return what a sublayer's input projections read: the stream, after any pre-norm."""
    return torch.as_tensor(sublayer.norm(stream.values)) if sublayer.pre_norm else stream.values


def _stream_readers(sublayer: Sublayer) -> range:
    """Return the indices of the input projections that read the stream.

    In cross-attention that is the queries alone, as the keys and values read the encoder's output.
    """
    return range(1 if sublayer.kind == "cross" else len(sublayer.inputs))


def _transplant(sublayer: Sublayer, donors: Sequence[Sublayer], scores: Tensor) -> list[_Graft]:
    """Fill a sublayer with the donors' best units by `scores`, [donors, units], and return what each donor gave."""
    donor_numbers, units = _best_units(sublayer, scores)
    if sublayer.pre_norm:
        # The merged norm's gain is the RMS of the donors' gains.
        gains = torch.stack([donor.norm.get_parameter("weight") for donor in donors])
        merged_gain = gains.square().mean(0).sqrt().clamp_min(1e-12)
        sublayer.norm.get_parameter("weight").copy_(merged_gain)
    elif sublayer.kind == "ffn":
        # The FFN will learn the residual sum that the last donor's post-norm was trained on.
        sublayer.norm.load_state_dict(donors[-1].norm.state_dict())

    grafts = []
    for number, donor in enumerate(donors):
        is_from_donor = donor_numbers == number
        features = _features_of(sublayer, units[is_from_donor])
        places = _features_of(sublayer, is_from_donor.nonzero()[:, 0])
        graft = _Graft(donor, features, places)
        _copy_graft(sublayer, graft)
        grafts.append(graft)
    return grafts


def _best_units(sublayer: Sublayer, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Choose a unit for each place of the sublayer. Return each one's donor, and its index in that donor."""
    if sublayer.position_table is not None:
        # A head's position bias depends on its place, so the donors compete for each place.
        return scores.argmax(0), torch.arange(sublayer.units)
    ranking = scores.flatten().argsort(descending=True, stable=True)
    best = ranking[: sublayer.units].sort().values
    units_per_donor = scores.shape[1]
    return best // units_per_donor, best % units_per_donor


def _features_of(sublayer: Sublayer, units: Tensor) -> Tensor:
    """Return the indices of the units' features, on the sublayer's device."""
    features = units[:, None] * sublayer.unit_width + torch.arange(sublayer.unit_width)
    return upload(features.flatten(), sublayer.output.weight.device)


def _copy_graft(sublayer: Sublayer, graft: _Graft) -> None:
    """Copy a graft's weights into the sublayer, adjusted for the difference between its pre-norm and the donor's."""
    donor = graft.donor
    features = graft.features
    places = graft.places
    sublayer.output.weight[:, places] = donor.output.weight[:, features]
    for index, (linear, donor_linear) in enumerate(zip(sublayer.inputs, donor.inputs, strict=True)):
        reads_norm = sublayer.pre_norm and index in _stream_readers(sublayer)
        gain_ratio: Tensor | int = 1
        if reads_norm:
            gain_ratio = donor.norm.get_parameter("weight") / sublayer.norm.get_parameter("weight")
        linear.weight[places] = donor_linear.weight[features] * gain_ratio
        if linear.bias is None:
            continue
        linear.bias[places] = donor_linear.bias[features]
        if reads_norm:
            # Add what the bias of the donor's norm gave, and take off what the bias of this norm will give.
            linear.bias[places] += donor_linear.weight[features] @ donor.norm.get_parameter("bias")
            linear.bias[places] -= linear.weight[places] @ sublayer.norm.get_parameter("bias")


def _fit_inputs(sublayer: Sublayer, grafts: Sequence[_Graft], chunks: Sequence[_MergeChunk], slot: int) -> None:
    """Refit the input projections, so that each unit gets from the pruned stream what it got in its dense layer."""

    def samples(index: int) -> Iterator[Sample]:
        linear = sublayer.inputs[index]
        for chunk in chunks:
            pruned_input = _input_of(sublayer, chunk.stream)
            error = -linear(pruned_input)
            for graft, donor_input in zip(grafts, chunk.inputs[slot], strict=True):
                donor_linear = graft.donor.inputs[index]
                error[:, graft.places] += donor_linear(donor_input)[:, graft.features]
            yield chunk.held_out, with_bias(pruned_input, linear), error

    for index in _stream_readers(sublayer):
        improve(sublayer.inputs[index], samples(index))


def _fit_output(sublayer: Sublayer, chunks: Sequence[_MergeChunk], slot: int, halving: Halving) -> None:
    """Refit the output projection, and then advance each chunk's stream through the sublayer.

    An attention is fitted to add what the group's attentions added. The FFN is fitted to leave the stream as the group
    left it.
    """
    with mixed_precision(sublayer.output.weight.device):
        features = [features_in_parts(sublayer, chunk.stream, chunk.memory, halving).float() for chunk in chunks]
    if sublayer.kind == "ffn":
        targets = [chunk.last_sum for chunk in chunks]
    else:
        targets = [chunk.stream.values + chunk.outputs[slot] for chunk in chunks]
    fit_output(sublayer, [(chunk.held_out, chunk.stream) for chunk in chunks], features, targets)
    for chunk, chunk_features in zip(chunks, features, strict=True):
        chunk.stream = stream_after(chunk.stream, sublayer, chunk_features)
