from types import SimpleNamespace

import pytest
import torch

from pytest_nash.backends.transformers import generation
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.latency_table import LatencyTable, StackLatency
from pytest_nash.core.shape import SIDES, Layer, Shape
from pytest_nash.hardware import latency
from pytest_nash.models.operations import cut, stack
from pytest_nash.pruning import latency_probe
from tests import tiny

STEPS = 7
COSTS = {"self": (3, 2), "causal": (5, 1), "cross": (4, 3), "ffn": (2, 0.1)}


def true_seconds(model, steps):
    def one_pass(layers):
        kept = [sub for layer in layers for sub in layer if sub.units]
        return len(layers) + sum(COSTS[sub.kind][0] + COSTS[sub.kind][1] * sub.units for sub in kept)

    encoder, decoder = (one_pass(stack(model, side).layers) for side in SIDES)
    return encoder + steps * (decoder + 9)


def measured(dense, monkeypatch, seconds):
    monkeypatch.setattr(generation, "fixed_length_work", lambda run, inputs, steps, decoding: (run.model, steps))
    monkeypatch.setattr(latency, "seconds", lambda work, device: seconds(*work))
    inputs = [torch.tensor([5, 1])]
    return latency_probe.measure(dense.model, dense.size, lambda m: SimpleNamespace(model=m), inputs, STEPS, Decoding())


def test_the_table_predicts_shapes_that_it_never_timed(dense, monkeypatch):
    table = measured(dense, monkeypatch, true_seconds)
    for shape in (dense.size.whole(), *(tiny.random_shape(dense.size, seed) for seed in range(4))):
        assert table.seconds(shape) == pytest.approx(true_seconds(cut(dense.model, shape), STEPS), rel=1e-3)


def test_pure_noise_still_gives_a_table_that_can_be_stored(dense, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    table = measured(dense, monkeypatch, lambda *_: float(torch.rand(1, generator=generator)))
    assert table.from_json(table.to_json()) == table


@pytest.mark.parametrize("family", ["flan-t5", "bart"])
def test_probes_without_empty_sublayers_recover_the_costs(dense, monkeypatch):
    true = LatencyTable(5, StackLatency(0.3, (0, 0), (0.2, 0.01)), StackLatency(2, (0, 0, 0), (0.5, 0.5, 0.02)))

    def work(model):
        stacks = [stack(model, side).layers for side in SIDES]
        assert all(sub.units for layers in stacks for layer in layers for sub in layer)
        return Shape(*(tuple(Layer(0, [range(sub.units) for sub in layer]) for layer in layers) for layers in stacks))

    monkeypatch.setattr(latency, "seconds", lambda shape, device: true.seconds(shape))
    found = latency_probe.measure_even(dense.model, dense.size, work, dense.model.device)
    for seed in range(5):
        shape = tiny.random_shape(dense.size, seed)
        assert found.seconds(shape) == pytest.approx(true.seconds(shape), rel=1e-3)
