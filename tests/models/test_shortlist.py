import pytest
import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.models.shortlist import Shortlist, with_shortlist
from tests import tiny


@pytest.mark.parametrize("runtime", [TransformersRuntime, NativeRuntime])
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.shallow
def test_the_text_is_the_full_projections(dense, runtime, beams):
    rows, decoding = tokenize(dense, tiny.texts(6), 32), Decoding(max_new_tokens=8, num_beams=beams)
    short = runtime(with_shortlist(dense.model))
    assert short.decode(short.encode(rows), decoding) == TransformersRuntime(dense.model).decode(rows, decoding)
    assert type(dense.model.lm_head) is torch.nn.Linear


def test_every_token_of_a_large_vocabulary_can_win_with_its_exact_score():
    torch.manual_seed(0)
    linear = torch.nn.Linear(64, 3000, bias=False).requires_grad_(False)
    linear.weight.copy_(torch.nn.functional.normalize(linear.weight))
    hidden = linear.weight + 0.02 * torch.randn(3000, 64)
    best, tokens = Shortlist(linear)(hidden).max(1)
    assert tokens.tolist() == list(range(3000))
    torch.testing.assert_close(best, linear(hidden).amax(1))
