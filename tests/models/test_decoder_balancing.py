import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from pytest_nash.models import made_up_rows
from pytest_nash.models.balancing import relative_sizes
from pytest_nash.models.decoder_balancing import balance
from tests import tiny_decoder

TOKENS = made_up_rows.texts(20).flip(1)
OTHERS = {
    "gemma": {"head_dim": 8},  # its norms multiply by 1 + weight
    "opt": {"do_layer_norm_before": False, "ffn_dim": 64, "word_embed_proj_dim": 32},  # its norms feed the residual
}


def with_large_features(architecture):
    settings = tiny_decoder.ARCHITECTURES.get(architecture) or tiny_decoder.GROUPED | OTHERS[architecture]
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **settings, vocab_size=20, tie_word_embeddings=True)
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for module in model.modules():
        if "Norm" in type(module).__name__:
            module.weight[:2] = 30
    return model


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom", *OTHERS])
def test_it_changes_no_logit(architecture):
    model = with_large_features(architecture)
    expected = model(TOKENS).logits
    balance(model)
    torch.testing.assert_close(model(TOKENS).logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_it_shrinks_the_large_features(architecture):
    def unevenness():
        sizes = relative_sizes(model.base_model(TOKENS).last_hidden_state.flatten(0, 1))
        return sizes.max() / sizes.median()

    model = with_large_features(architecture)
    before = unevenness()
    balance(model)
    assert unevenness() < before / 2
