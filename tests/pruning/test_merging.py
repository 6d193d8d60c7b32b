from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.shape import Layer
from pytest_nash.models.operations import cut, stack
from pytest_nash.pruning.calibration import encode
from pytest_nash.pruning.merging import SHARPNESS, groups, merge, sharpen
from pytest_nash.pruning.nash_shape import spread_decoder_layers, whole_decoder_layers
from pytest_nash.training import precision
from pytest_nash.training.state_distillation import dense_states
from tests import tiny
from tests.pruning.test_nash_shape import T5_BASE


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    """These tests ask for exact results, which a CPU that multiplies in bfloat16 would round."""
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)


@pytest.mark.parametrize(
    ("depth", "layers", "neurons"), [(1, 1, 3072), (2, 3, 1024), (4, 6, 1024), (5, 6, 2048), (8, 8, 3072)]
)
def test_a_decoders_weights_are_spread_over_at_most_half_of_the_layers(depth, layers, neurons):
    decoder = spread_decoder_layers(T5_BASE, depth)
    assert [tuple(map(len, layer.kept)) for layer in decoder] == [(12, 12, neurons)] * layers
    assert T5_BASE.decoder.kept_weights(decoder) == depth * T5_BASE.decoder.layer_weights


def test_each_dense_layer_joins_the_nearest_kept_one():
    shape = replace(T5_BASE.whole(), decoder=whole_decoder_layers(T5_BASE, 4))
    assert groups(shape, 12) == [[0, 1], [2, 3, 4, 5], [6, 7, 8, 9], [10, 11]]


@pytest.mark.parametrize("neurons", [128, 64])
def test_a_dropped_layer_that_did_the_work_is_moved_into_the_kept_one(dense, neurons):
    """The kept layers are made to do nothing, and the half of each FFN that a narrow cut would keep."""
    layers = stack(dense.model, "decoder").layers
    for number, layer in enumerate(layers):
        layer[-1].output.weight[:, :64] = 0
        for sublayer in layer if number in (0, 3) else ():
            for tensor in sublayer.output.parameters():
                tensor.zero_()
    scores = [own.output.weight.norm(dim=0).view(own.units, -1).sum(1) for layer in layers for own in layer]
    whole = dense.size.whole()
    kept = (*whole.decoder[0].kept[:2], tuple(range(neurons)))
    shape = replace(whole, decoder=(Layer(0, kept), Layer(3, kept)))
    inputs, prefixes = (tokenize(dense, tiny.texts(200, seed), 32) for seed in range(2))
    model = cut(dense.model, shape)

    def error():
        padded, prefix = tiny.batch(8)
        wanted, got = (each(**padded, decoder_input_ids=prefix).logits for each in (dense.model, model))
        return float((wanted - got).square().mean())

    before = error()
    merge(dense.model, model, shape, scores, prefixes, encode(dense.model, inputs, ""))
    assert error() < (1e-6 if layers[0][0].pre_norm else 0.2) * before


def test_the_states_to_learn_are_the_dense_decoders(dense):
    [tokens], [prefix] = (tokenize(dense, tiny.texts(1, seed), 32) for seed in range(2))
    found = dense_states(dense.model, [prefix], encode(dense.model, [tokens], ""), [1, 3]).values
    wanted = dense.model(input_ids=tokens[None], decoder_input_ids=prefix[None], output_hidden_states=True)
    second = stack(dense.model, "decoder").final_norm(wanted.decoder_hidden_states[2][0])
    torch.testing.assert_close(found, torch.stack([second, wanted.decoder_hidden_states[-1][0]], 1), atol=1e-4, rtol=0)


def test_only_merged_cross_attentions_are_sharpened(dense):
    shape = replace(dense.size.whole(), decoder=whole_decoder_layers(dense.size, 3))
    assert groups(shape, 4) == [[0], [1, 2], [3]]
    model = cut(dense.model, shape)
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    sharpen(model, shape, 4)
    queries = set(stack(model, "decoder").layers[1][1].inputs[0].parameters())
    for name, weight in model.named_parameters():
        torch.testing.assert_close(weight, before[name] * (SHARPNESS if weight in queries else 1))
