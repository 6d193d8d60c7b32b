"""Measuring a latency table, by timing whole generations of probes.

A probe is the dense model cut down to show one cost, such as that of a head. A slot is a sublayer's place in its layer.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import torch
from torch import Tensor

from pytest_nash.backends.transformers import generation
from pytest_nash.backends.transformers.generation import Runtime, like_generate
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.latency_table import LatencyTable, StackLatency
from pytest_nash.core.model import TextOrClip
from pytest_nash.core.progress import track
from pytest_nash.core.shape import Layer, ModelSize, Shape, Side, StackSize
from pytest_nash.hardware import latency
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cut
from pytest_nash.pruning.nash_shape import neuron_multiple

TITLE = "measuring the latency table"
ROUNDS = 5  # how often each probe is timed
SAMPLED_ROWS = 9  # at least this many rows are decoded to find the length of a typical output
SAMPLED_CLIPS = 32
MIN_SHARE = 0.02  # a part costs at least this share of its sublayer's seconds, so that noise cannot make it look free
MIN_S = 1e-9
THIN_SHARE = 0.35  # the share of a layer's heads and neurons that a thin probe keeps
DIGITS = 4  # significant digits in a stored table


def candidate_rows(dense: Checkpoint, inputs: Sequence[TextOrClip], decoding: Decoding) -> list[Tensor]:
    """Tokenize the inputs that a typical batch is chosen from. Every clip fills the window, so a few clips will do."""
    if dense.family.takes_audio:
        inputs = inputs[:SAMPLED_CLIPS]
    return generation.tokenize(dense, inputs, decoding.max_input_tokens, decoding.source_language)


def typical_batch(model: Any, rows: Sequence[Tensor], count: int, decoding: Decoding) -> tuple[list[Tensor], int]:
    """Return `count` rows of median length, and the steps that the longest output of such a batch should take."""
    by_length = sorted(rows, key=len)
    sample_size = max(count, SAMPLED_ROWS)
    sample_start = max(0, (len(rows) - sample_size) // 2)
    sample = [by_length[(sample_start + i) % len(rows)] for i in range(sample_size)]  # repeats rows if there are few
    runtime = like_generate(model, sample, decoding)
    outputs = runtime.decode(runtime.encode(sample), replace(decoding, num_beams=1))
    lengths = sorted(len(output) for output in outputs)
    # The longest of `count` outputs is expected at the quantile count / (count + 1).
    steps = lengths[sample_size * count // (count + 1)]
    batch_start = (sample_size - count) // 2
    return sample[batch_start : batch_start + count], steps


def measure(
    model: Any,
    size: ModelSize,
    runtime: Callable[[Any], Runtime],
    inputs: Sequence[Tensor],
    steps: int,
    decoding: Decoding,
) -> LatencyTable:
    """Measure a latency table for generating `steps` tokens from the inputs, a stack at a time.

    `runtime` takes a model, and returns the runtime to time it in.
    """
    bare_shape = Shape(_probe(size.encoder)[:1], _probe(size.decoder)[:1])  # one empty layer in each stack

    def measure_stack(side: Side, stack: StackSize, steps: int) -> tuple[float, StackLatency]:
        """Return the seconds of the model with `bare_shape`, and the stack's costs."""
        # Each slot gets a thin probe, of one unit, and a wide probe, of all units but one. Leaving one out makes the
        # layers keep different heads, so that each computes its own position bias, as in a pruned model.
        widths = [(1, max(2, len(units) - 1)) for units in stack.whole_layer(0).kept]
        probes = [bare_shape.layers(side), _probe(stack)]
        for slot, (few, many) in enumerate(widths):
            probes += [_probe(stack, slot, few), _probe(stack, slot, many)]
        if side == "encoder":
            shapes = [Shape(layers, bare_shape.decoder) for layers in probes]
        else:
            shapes = [Shape(bare_shape.encoder, layers) for layers in probes]
        models = [cut(model, shape, share=True) for shape in shapes]
        works = [generation.fixed_length_work(runtime(probe), inputs, steps, decoding) for probe in models]
        rounds = _time_rounds(works, model.device, ROUNDS)
        return _fit(rounds, widths, stack.layers)

    _, encoder = measure_stack("encoder", size.encoder, steps=1)  # more steps would add only noise
    bare_seconds, decoder = measure_stack("decoder", size.decoder, steps)
    base = bare_seconds - encoder.layer - decoder.layer
    return LatencyTable(_round_for_table(base), encoder, decoder)


def measure_even(
    model: Any, size: ModelSize, work: Callable[[Any], latency.Work], device: torch.device
) -> LatencyTable:
    """Measure a latency table for shapes with even heads, on a runtime that may not allow empty sublayers.

    `work` takes a model, and returns the generation to time.
    """
    shallow_encoder, *deep_encoders = _even_probes(size, size.encoder)
    shallow_decoder, *deep_decoders = _even_probes(size, size.decoder)
    shapes = [Shape(shallow_encoder, shallow_decoder)]
    shapes += [Shape(encoder, shallow_decoder) for encoder in deep_encoders]
    shapes += [Shape(shallow_encoder, decoder) for decoder in deep_decoders]
    works = [work(cut(model, shape, share=True)) for shape in shapes]
    rounds = _time_rounds(works, device, 2 * ROUNDS)

    thin_encoder_s, encoder_costs = _fit_even(rounds, size, size.encoder, deep_probe=1)
    thin_decoder_s, decoder_costs = _fit_even(rounds, size, size.decoder, deep_probe=1 + len(deep_encoders))
    shallow_seconds = median(seconds[0] for seconds in rounds)
    base = shallow_seconds - thin_encoder_s - thin_decoder_s
    return LatencyTable(_round_for_table(base), encoder_costs, decoder_costs)


def _time_rounds(works: Sequence[latency.Work], device: torch.device, count: int) -> list[list[float]]:
    """Time every probe in turn, for `count` rounds after one round of warm-up. Return each round's seconds."""
    latency.warm_up(works[0], device)
    rounds = []
    for _ in track(range(1 + count), TITLE):
        rounds.append([latency.seconds(work, device) for work in works])
    return rounds[1:]


def _even_probes(size: ModelSize, stack: StackSize) -> list[tuple[Layer, ...]]:
    """Return four probes of a stack: a shallow one of a single thin layer, and three deep ones with every layer.

    The layers of the deep probes are thin, thin but with all heads, and thin but with all neurons.
    """

    def layers(depth: int, heads: int, neurons: int) -> tuple[Layer, ...]:
        kept_heads = [tuple(range(heads))] * stack.attentions
        kept = (*kept_heads, tuple(range(neurons)))
        return tuple(Layer(source, kept) for source in range(depth))

    thin_heads, thin_neurons = _thin_widths(size, stack)
    return [
        layers(1, thin_heads, thin_neurons),
        layers(stack.layers, thin_heads, thin_neurons),
        layers(stack.layers, stack.heads, thin_neurons),
        layers(stack.layers, thin_heads, stack.neurons),
    ]


def _fit_even(
    rounds: list[list[float]], size: ModelSize, stack: StackSize, deep_probe: int
) -> tuple[float, StackLatency]:
    """Return the seconds of one thin layer, and the stack's costs, from the timings of `_even_probes`.

    In a round, the shallow model comes first. The stack's three deep probes start at the index `deep_probe`.
    """
    shallow_probe = 0
    all_heads_probe = deep_probe + 1
    all_neurons_probe = deep_probe + 2
    heads, neurons = _thin_widths(size, stack)
    added_layers = max(1, stack.layers - 1)
    thin_s = max(MIN_S, _extra_seconds(rounds, deep_probe, shallow_probe) / added_layers)
    min_s = MIN_SHARE * thin_s

    def unit_seconds(wide_probe: int, added_units: int) -> float:
        extra_per_layer = _extra_seconds(rounds, wide_probe, deep_probe) / stack.layers
        return max(extra_per_layer, min_s) / max(1, added_units)

    head_s = unit_seconds(all_heads_probe, stack.attentions * (stack.heads - heads))
    neuron_s = unit_seconds(all_neurons_probe, stack.neurons - neurons)
    heads_s = stack.attentions * heads * head_s
    neurons_s = neurons * neuron_s
    layer_s = max(thin_s - heads_s - neurons_s, min_s)
    unit = (_round_for_table(head_s),) * stack.attentions + (_round_for_table(neuron_s),)
    fixed = (MIN_S,) * len(unit)
    return thin_s, StackLatency(_round_for_table(layer_s), fixed, unit)


def _thin_widths(size: ModelSize, stack: StackSize) -> tuple[int, int]:
    """Return the numbers of heads and of neurons in a thin layer.

    A narrower layer would run on one thread, and so hide the cost of starting the other threads.
    """
    heads = math.ceil(stack.heads * THIN_SHARE)
    multiple = neuron_multiple(size, stack)
    neurons = math.ceil(stack.neurons * THIN_SHARE / multiple) * multiple
    return heads, neurons


def _extra_seconds(rounds: list[list[float]], probe: int, over: int) -> float:
    """Return the median of the seconds by which `probe` is slower than `over`. Pairing by round cancels drift."""
    return median(seconds[probe] - seconds[over] for seconds in rounds)


def _probe(stack: StackSize, slot: int | None = None, count: int = 0) -> tuple[Layer, ...]:
    """Return every layer of a stack, empty but for `count` units in the sublayer at `slot`."""
    dense_units = stack.whole_layer(0).kept
    layers = []
    for source in range(stack.layers):
        kept: list[tuple[int, ...]] = [() for _ in dense_units]
        if slot is not None:
            units = {(source + i) % len(dense_units[slot]) for i in range(count)}  # each layer starts at another unit
            kept[slot] = tuple(sorted(units))
        layers.append(Layer(source, tuple(kept)))
    return tuple(layers)


def _fit(rounds: list[list[float]], widths: list[tuple[int, int]], layers: int) -> tuple[float, StackLatency]:
    """Return the seconds of the model with one empty layer, and the stack's costs.

    A round times one empty layer, then every layer empty, then a thin and a wide probe for each slot. `widths` has,
    for each slot, the numbers of units in its thin and its wide probe.
    """
    bare_probe = 0
    empty_probe = 1
    fixed = []
    unit = []
    for slot, (few, many) in enumerate(widths):
        thin_probe = 2 + 2 * slot
        wide_probe = thin_probe + 1
        wide_s = max(MIN_S, _extra_seconds(rounds, wide_probe, empty_probe) / layers)
        min_s = MIN_SHARE * wide_s
        max_s = (1 - MIN_SHARE) * wide_s
        thin_s = _extra_seconds(rounds, thin_probe, empty_probe) / layers
        thin_s = min(max(thin_s, min_s), max_s)
        unit_s = _round_for_table((wide_s - thin_s) / (many - few))
        unit.append(unit_s)
        fixed.append(_round_for_table(max(thin_s - few * unit_s, min_s)))
    layer_s = _round_for_table(_extra_seconds(rounds, empty_probe, bare_probe) / max(1, layers - 1))
    bare_seconds = median(seconds[bare_probe] for seconds in rounds)
    return bare_seconds, StackLatency(layer_s, tuple(fixed), tuple(unit))


def _round_for_table(seconds: float) -> float:
    """Return the seconds as a table stores them: positive, and with `DIGITS` significant digits."""
    positive = max(MIN_S, seconds)
    return float(f"{positive:.{DIGITS}g}")
