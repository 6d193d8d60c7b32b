"""Measuring a latency table, by timing whole generations of models that keep one kind of sublayer only."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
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
ROUNDS = 5
SAMPLED_ROWS, SAMPLED_CLIPS = 9, 32
LEAST_SHARE = 0.02  # of a whole sublayer's seconds: noise must not make a part look free
LEAST_S = 1e-9
THIN_SHARE = 0.35
DIGITS = 4


def candidate_rows(dense: Checkpoint, inputs: Sequence[TextOrClip], decoding: Decoding) -> list[Tensor]:
    """For a typical batch. Every clip fills the window, so a few will do."""
    some = inputs[: SAMPLED_CLIPS if dense.family.takes_audio else None]
    return generation.tokenize(dense, some, decoding.max_input_tokens, decoding.source_language)


def typical_batch(model: Any, rows: Sequence[Tensor], count: int, decoding: Decoding) -> tuple[list[Tensor], int]:
    """A batch of median-length rows, and the steps that the longest output of such a batch is expected to take."""
    by_length, sampled = sorted(rows, key=len), max(count, SAMPLED_ROWS)
    start = max(0, (len(rows) - sampled) // 2)
    middle = [by_length[(start + i) % len(rows)] for i in range(sampled)]
    runtime = like_generate(model, middle, decoding)
    lengths = sorted(map(len, runtime.decode(runtime.encode(middle), replace(decoding, num_beams=1))))
    return middle[(sampled - count) // 2 :][:count], lengths[sampled * count // (count + 1)]


def measure(
    model: Any,
    size: ModelSize,
    runtime: Callable[[Any], Runtime],
    inputs: Sequence[Tensor],
    steps: int,
    decoding: Decoding,
) -> LatencyTable:
    bare = Shape(_probe(size.encoder)[:1], _probe(size.decoder)[:1])

    def stack_latency(side: Side, stack: StackSize, steps: int) -> tuple[float, StackLatency]:
        # Short of all units, as layers that keep different heads each compute their own position bias.
        widths = [(1, max(2, len(units) - 1)) for units in stack.whole_layer(0).kept]
        probes = [bare.layers(side), _probe(stack)]
        probes += [_probe(stack, slot, count) for slot, counts in enumerate(widths) for count in counts]
        shapes = [
            Shape(layers, bare.decoder) if side == "encoder" else Shape(bare.encoder, layers) for layers in probes
        ]
        models = [cut(model, shape, share=True) for shape in shapes]
        works = [generation.fixed_length_work(runtime(probe), inputs, steps, decoding) for probe in models]
        latency.warm_up(works[0], model.device)
        rounds = [[latency.seconds(work, model.device) for work in works] for _ in track(range(1 + ROUNDS), TITLE)]
        return _fit(rounds[1:], widths, stack.layers)

    _, encoder = stack_latency("encoder", size.encoder, 1)  # more steps would add only noise
    shallow, decoder = stack_latency("decoder", size.decoder, steps)
    return LatencyTable(_stored(shallow - encoder.layer - decoder.layer), encoder, decoder)


def measure_even(
    model: Any, size: ModelSize, work: Callable[[Any], latency.Work], device: torch.device
) -> LatencyTable:
    """For shapes with even heads, on a runtime that may have no empty sublayers. `work` gives a model's generation."""

    def layers(stack: StackSize, depth: int, heads: int, neurons: int) -> tuple[Layer, ...]:
        kept = (tuple(range(heads)),) * stack.attentions + (tuple(range(neurons)),)
        return tuple(Layer(source, kept) for source in range(depth))

    def probes(stack: StackSize) -> list[tuple[Layer, ...]]:
        heads, neurons = _thin(size, stack)
        widths = (heads, neurons), (stack.heads, neurons), (heads, stack.neurons)
        return [layers(stack, 1, heads, neurons), *(layers(stack, stack.layers, *width) for width in widths)]

    (encoder, *encoders), (decoder, *decoders) = probes(size.encoder), probes(size.decoder)
    shapes = [Shape(each, decoder) for each in (encoder, *encoders)] + [Shape(encoder, each) for each in decoders]
    works = [work(cut(model, shape, share=True)) for shape in shapes]
    latency.warm_up(works[0], device)
    rounds = [[latency.seconds(each, device) for each in works] for _ in track(range(1 + 2 * ROUNDS), TITLE)][1:]

    def of_stack(stack: StackSize, deep: int) -> tuple[float, StackLatency]:
        """The seconds of a thin layer too."""
        thin, (heads, neurons) = max(LEAST_S, _extra(rounds, deep, 0) / max(1, stack.layers - 1)), _thin(size, stack)
        head, neuron = (
            max(_extra(rounds, deep + probe, deep) / stack.layers, LEAST_SHARE * thin) / max(1, added)
            for probe, added in ((1, stack.attentions * (stack.heads - heads)), (2, stack.neurons - neurons))
        )
        layer = max(thin - stack.attentions * heads * head - neurons * neuron, LEAST_SHARE * thin)
        units = (_stored(head),) * stack.attentions + (_stored(neuron),)
        return thin, StackLatency(_stored(layer), (LEAST_S,) * len(units), units)

    (thin_encoder, of_encoder), (thin_decoder, of_decoder) = of_stack(size.encoder, 1), of_stack(size.decoder, 4)
    base = median(seconds[0] for seconds in rounds) - thin_encoder - thin_decoder
    return LatencyTable(_stored(base), of_encoder, of_decoder)


def _thin(size: ModelSize, stack: StackSize) -> tuple[int, int]:
    """Heads and neurons. A narrower layer runs on one thread, and so would hide what starting the others costs."""
    multiple = neuron_multiple(size, stack)
    return math.ceil(stack.heads * THIN_SHARE), math.ceil(stack.neurons * THIN_SHARE / multiple) * multiple


def _extra(rounds: list[list[float]], probe: int, over: int) -> float:
    """Differences are taken within a round, against drift."""
    return median(seconds[probe] - seconds[over] for seconds in rounds)


def _probe(stack: StackSize, slot: int | None = None, count: int = 0) -> tuple[Layer, ...]:
    """Every layer, empty but for `count` units in one slot."""

    def kept(source: int, units: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({(source + i) % len(units) for i in range(count)}))

    whole = stack.whole_layer(0).kept
    return tuple(
        Layer(source, tuple(kept(source, units) if i == slot else () for i, units in enumerate(whole)))
        for source in range(stack.layers)
    )


def _fit(rounds: list[list[float]], widths: list[tuple[int, int]], layers: int) -> tuple[float, StackLatency]:
    """The seconds with one empty layer, and the stack's costs."""
    extra, fixed, unit = partial(_extra, rounds), [], []
    for slot, (few, many) in enumerate(widths):
        thin, wide = 2 + 2 * slot, 3 + 2 * slot
        whole = max(LEAST_S, extra(wide, 1) / layers)
        overhead = min(max(extra(thin, 1) / layers, LEAST_SHARE * whole), (1 - LEAST_SHARE) * whole)
        unit.append(_stored((whole - overhead) / (many - few)))
        fixed.append(_stored(max(overhead - few * unit[-1], LEAST_SHARE * whole)))
    layer = _stored(extra(1, 0) / max(1, layers - 1))
    return median(seconds[0] for seconds in rounds), StackLatency(layer, tuple(fixed), tuple(unit))


def _stored(seconds: float) -> float:
    return float(f"{max(LEAST_S, seconds):.{DIGITS}g}")
