import copy
from dataclasses import replace

import pytest
import torch

from pytest_nash.core.shape import SIDES, Layer
from pytest_nash.models import operations
from pytest_nash.models.operations import cut
from tests import tiny


def size_of(model):
    return operations.architecture(model.config).size(model.config)


def masked(dense, shape):
    """The oracle: the stock model, with the output columns of every removed unit zeroed."""
    model = copy.deepcopy(dense)
    bart = "t5" not in model.config.model_type
    for side in SIDES:
        kept = {layer.source: layer.kept for layer in shape.layers(side)}
        blocks = getattr(model.model, side).layers if bart else getattr(model, side).block
        for index, block in enumerate(blocks):
            outputs = [m for name, m in block.named_modules() if name.endswith((".o", ".wo", "out_proj", "fc2"))]
            if bart and index not in kept:  # its norms go too
                block.register_forward_hook(lambda module, args, output: args[0])
            whole = getattr(size_of(dense), side).whole_layer(index).kept
            for output, units, every in zip(outputs, kept.get(index, [()] * len(whole)), whole, strict=True):
                output.weight.view(len(output.weight), len(every), -1)[:, sorted(set(every) - set(units))] = 0
    return model


def assert_matches_masked(dense, shape):
    inputs, prefix = tiny.batch()
    got, wanted = (m(**inputs, decoder_input_ids=prefix).logits for m in (cut(dense, shape), masked(dense, shape)))
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=0)


def assert_cache_changes_nothing(model):
    inputs, _ = tiny.batch()
    for beams in (1, 4):
        settings = {"num_beams": beams, "min_new_tokens": 8, "max_new_tokens": 8, "no_repeat_ngram_size": 2}
        cached, plain = (model.generate(**inputs, **settings, use_cache=flag) for flag in (True, False))
        assert cached.tolist() == plain.tolist()


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_random_shapes_match_the_masked_model(family, attention):
    dense = tiny.model(family, attention=attention)
    for seed in range(20):
        assert_matches_masked(dense, tiny.random_shape(size_of(dense), seed))


def test_position_bias_is_right_at_any_distance():
    dense, tokens = tiny.model("t5"), torch.arange(300).remainder(20)[None] + 3
    shape = tiny.random_shape(size_of(dense), seed=1)
    got, wanted = (
        m(input_ids=tokens, decoder_input_ids=tokens).logits for m in (cut(dense, shape), masked(dense, shape))
    )
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("heads", [[(0, 2), (1, 3)], [(0, 2), (1, 2, 3)], [(1, 3), (1, 3)], [(), (1,)], [(), ()]])
def test_each_layer_uses_its_own_heads_position_bias(attention, heads):
    dense = tiny.model("t5", attention=attention)
    whole, neurons = size_of(dense).whole(), tuple(range(128))
    encoder = tuple(Layer(i, (heads[i % 2], neurons)) for i in range(4))
    decoder = tuple(Layer(i, (heads[i % 2], heads[1 - i % 2], neurons)) for i in range(4))
    shape = replace(whole, encoder=encoder, decoder=decoder)
    assert_matches_masked(dense, shape)
    assert_cache_changes_nothing(cut(dense, shape))


@pytest.mark.parametrize("kept", [(0, 1, 3), (1, 2, 3)])
def test_dropped_decoder_layers_leave_the_cache_right(family, kept):
    dense = tiny.model(family)
    whole = size_of(dense).whole()
    shape = replace(whole, decoder=tuple(whole.decoder[i] for i in kept))
    assert_matches_masked(dense, shape)
    assert_cache_changes_nothing(cut(dense, shape))


def test_random_shapes_generate_the_same_with_and_without_a_cache(family):
    dense = tiny.model(family)
    for seed in range(8):
        assert_cache_changes_nothing(cut(dense, tiny.random_shape(size_of(dense), seed)))


def test_cutting_leaves_the_dense_model_alone(dense):
    before = dense.fingerprint()
    cut(dense.model, tiny.random_shape(dense.size, 0))
    assert dense.fingerprint() == before


def test_sparsity_is_the_share_of_attention_and_ffn_weights_that_is_gone(dense):
    def count(model):
        linears = [m for m in model.modules() if isinstance(m, torch.nn.Linear) and m is not model.lm_head]
        return sum(linear.weight.numel() for linear in linears)

    shape = tiny.random_shape(dense.size, 3)
    assert dense.size.sparsity(shape) == pytest.approx(1 - count(cut(dense.model, shape)) / count(dense.model))


def test_the_plain_forward_pass_equals_transformers(dense):
    inputs, prefix = tiny.batch()
    rows = [ids[mask.bool()] for ids, mask in zip(*inputs.values(), strict=True)]
    for model in (dense.model, *(cut(dense.model, tiny.random_shape(dense.size, seed)) for seed in range(8))):
        hidden = operations.stack(model, "decoder").run(list(prefix), operations.stack(model, "encoder").run(rows))
        wanted = model(**inputs, decoder_input_ids=prefix).logits.flatten(0, 1)
        torch.testing.assert_close(operations.logits(model, hidden.values), wanted, atol=1e-4, rtol=0)
