import pytest
import torch

from pytest_nash.core.errors import SettingError
from pytest_nash.core.shape import ModelSize, Shape, StackSize
from pytest_nash.pruning.nash_shape import decoder_depth, encoder_budget, narrow_encoder, uniform_layers


def sized(layers, heads, neurons, head, neuron):
    return ModelSize(*(StackSize(layers, heads, neurons, head, neuron, attentions) for attentions in (1, 2)), width=768)


T5_BASE = sized(12, 12, 3072, 4 * 768 * 64, 2 * 768)
FLAN_SMALL = sized(8, 6, 1024, 4 * 512 * 64, 3 * 512)
BART_BASE = sized(6, 12, 3072, 4 * 768 * 64, 2 * 768)


def test_layers_are_evenly_spaced():
    assert [uniform_layers(12, n) for n in (1, 2, 3, 4)] == [[0], [0, 11], [0, 5, 11], [0, 3, 7, 11]]


@pytest.mark.parametrize(("sparsity", "depth", "encoder"), [(0.6, 2, 0.289), (0.6, 4, 0.511), (0.7, 3, 0.633)])
def test_the_encoder_gives_up_what_the_decoder_does_not(sparsity, depth, encoder):
    assert 1 - encoder_budget(T5_BASE, sparsity, depth) / T5_BASE.encoder.weights == pytest.approx(encoder, abs=5e-4)


def test_depth_follows_the_sparsity():
    assert [decoder_depth(T5_BASE, s) for s in (0, 0.02, 0.5, 0.6, 0.7, 0.9, 0.95)] == [12, 12, 6, 4, 3, 2, 1]


def test_impossible_requests_say_what_is_possible():
    with pytest.raises(SettingError, match=r"at most 0\.95"):
        decoder_depth(T5_BASE, 0.99)
    with pytest.raises(SettingError, match="Choose from 1 to 8"):
        decoder_depth(T5_BASE, 0.6, 10)


@pytest.mark.parametrize("size", [T5_BASE, FLAN_SMALL, BART_BASE])
@pytest.mark.parametrize("head_worth", [1e-6, 100, 1e9])
@pytest.mark.parametrize("even", [False, True])
def test_sparsity_lands_on_the_request_with_round_widths(size, head_worth, even):
    torch.manual_seed(0)
    stack = size.encoder
    for sparsity in torch.linspace(0.001, 0.9, 25).tolist():
        depth = decoder_depth(size, sparsity)
        heads, neurons = head_worth * torch.rand(stack.layers, stack.heads), torch.rand(stack.layers, stack.neurons)
        encoder = narrow_encoder(size, heads, neurons, encoder_budget(size, sparsity, depth), even)
        assert not even or len({len(layer.kept[0]) for layer in encoder}) == 1
        assert size.sparsity(Shape(encoder, size.whole().decoder[:depth])) == pytest.approx(sparsity, abs=0.005)
        assert all(len(layer.kept[-1]) % 64 == 0 for layer in encoder)


def test_the_most_important_units_are_kept():
    heads, neurons = torch.zeros(8, 6), torch.zeros(8, 1024)
    heads[5, 2], neurons[1, 100:164] = 1e6, 1e3
    encoder = narrow_encoder(FLAN_SMALL, heads, neurons, 4 * 512 * 64 + 64 * 3 * 512)
    kept = {layer.source: layer.kept for layer in encoder if any(layer.kept)}
    assert kept == {1: ((), tuple(range(100, 164))), 5: ((2,), ())}
