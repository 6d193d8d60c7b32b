import random
from dataclasses import replace

import pytest
import torch

from pytest_nash.core.errors import NashError
from pytest_nash.core.latency_table import LatencyTable, StackLatency
from pytest_nash.core.recipe import Goal
from pytest_nash.core.shape import SIDES, ModelSize, StackSize
from pytest_nash.pruning.greedy_shape import budget, choose_shape

HEAD, NEURON = 4 * 768 * 64, 2 * 768
T5_BASE = ModelSize(StackSize(12, 12, 3072, HEAD, NEURON, 1), StackSize(12, 12, 3072, HEAD, NEURON, 2), 768)


def table(per_sublayer, per_weight):
    def stack(attentions, calls):
        units = (HEAD,) * attentions + (NEURON,)
        return StackLatency(1e-6, (calls * per_sublayer,) * len(units), tuple(calls * per_weight * n for n in units))

    return LatencyTable(0.02, stack(1, calls=1), stack(2, calls=3))


CPU, GPU = table(1e-5, 1e-9), table(1e-2, 1e-12)


def scores(seed=0):
    generator = torch.Generator().manual_seed(seed)

    def units(count, weights):
        return torch.randn(count, generator=generator).exp() * weights

    return {
        side: [
            units(len(kept), NEURON if len(kept) > 12 else HEAD)
            for layer in T5_BASE.whole().layers(side)
            for kept in layer.kept
        ]
        for side in SIDES
    }


def shape(goal, latencies=CPU, given=None):
    return choose_shape(T5_BASE, given or scores(), latencies, budget(T5_BASE, latencies, goal))


def opened(layers):
    return sum(bool(kept) for layer in layers for kept in layer.kept)


@pytest.mark.parametrize("goal", [Goal(0.6), Goal(0.9), Goal(speedup=4)], ids=str)
def test_even_heads_meet_the_goal_too(goal):
    chosen = choose_shape(T5_BASE, scores(), CPU, budget(T5_BASE, CPU, goal), even=True)
    assert chosen.has_even_heads and not shape(goal).has_even_heads
    if goal.speedup:
        assert CPU.seconds(T5_BASE.whole()) / CPU.seconds(chosen) == pytest.approx(4, rel=0.01)
    else:
        assert T5_BASE.sparsity(chosen) == pytest.approx(goal.sparsity, abs=0.001)


@pytest.mark.parametrize("seed", range(6))
def test_any_sparsity_is_met(seed):
    sparsity = random.Random(seed).uniform(0.01, 0.98)
    chosen = shape(Goal(sparsity), (CPU, GPU)[seed % 2], scores(seed))
    assert T5_BASE.sparsity(chosen) == pytest.approx(sparsity, abs=0.001)
    assert all(len(layer.kept[-1]) % 64 == 0 for side in SIDES for layer in chosen.layers(side))


@pytest.mark.parametrize("latencies", [CPU, GPU])
@pytest.mark.parametrize("speedup", [1.2, 2.5, 4])
def test_a_target_speedup_is_met_and_little_is_wasted(latencies, speedup):
    predicted = latencies.seconds(T5_BASE.whole()) / latencies.seconds(shape(Goal(speedup=speedup), latencies))
    assert speedup <= predicted < 1.1 * speedup


def test_it_goes_shallow_where_depth_costs_and_narrow_where_weights_do():
    narrow, shallow = (shape(Goal(speedup=2.5), latencies).decoder for latencies in (CPU, GPU))
    assert opened(shallow) < 12 < 30 < opened(narrow)
    assert all(len(layer.kept[-1]) in (0, 3072) for layer in shallow)
    assert all(len(layer.kept[-1]) < 1536 for layer in narrow)


def test_the_most_important_units_stay_and_a_useless_layer_goes():
    given = scores()
    for sublayer in given["decoder"][:3]:
        sublayer.zero_()
    chosen = shape(Goal(0.6), given=given)
    assert chosen.decoder[0].source == 1
    neurons = chosen.encoder[0].kept[1]
    assert set(neurons) == set(given["encoder"][1].topk(len(neurons)).indices.tolist())


def test_a_budget_of_weights_does_not_starve_the_stack_where_they_are_slow():
    slow_decoder = replace(CPU, decoder=table(1e-5, 1e-7).decoder)
    chosen = shape(Goal(0.6), slow_decoder)
    assert T5_BASE.encoder_sparsity(chosen) < T5_BASE.encoder_sparsity(shape(Goal(0.6)))
    assert T5_BASE.encoder_sparsity(chosen) > 0.2


def test_a_speedup_out_of_reach_names_the_most():
    with pytest.raises(NashError, match=r"--nash-target-speedup=50 cannot be reached.* at most 20\.7\."):
        shape(Goal(speedup=50))
