import pytest
import torch

from pytest_nash.backends.ctranslate2_runtime import CTranslate2Runtime
from pytest_nash.backends.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.shape import SIDES
from pytest_nash.models.operations import cut, stack
from pytest_nash.pruning.balancing import balanced
from pytest_nash.pruning.calibration import calibrate, load_rows, save_rows
from tests import tiny


@pytest.fixture
def rows(dense):
    return calibrate(dense.model, tokenize(dense, tiny.texts(16), 32), Decoding(max_new_tokens=6))


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_it_changes_no_logit_and_leaves_the_model_alone(dense, rows, seed):
    model = dense.model if seed is None else cut(dense.model, tiny.random_shape(dense.size, seed))
    (inputs, prefix), before = tiny.batch(), [weight.clone() for weight in model.parameters()]
    found, wanted = (each(**inputs, decoder_input_ids=prefix).logits for each in (balanced(model, rows), model))
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(list(model.parameters()), before, atol=0, rtol=0)


def test_it_rescues_int8_from_a_few_large_features(dense, rows):
    for sublayer in (sub for side in SIDES for sub in stack(dense.model, side).sublayers if sub.kind != "ffn"):
        for weight in sublayer.inputs[-1].parameters():
            weight[:2] *= 100
        sublayer.output.weight[:, :2] /= 100
    inputs, texts = [row.tokens for row in rows], tokenize(dense, tiny.texts(16, seed=1), 32)

    def nats(model, dtype):
        return torch.tensor(CTranslate2Runtime(model, dtype).nats(inputs, texts))

    wanted = nats(dense.model, "float32")
    plain, ready = ((nats(model, "int8") - wanted).abs().mean() for model in (dense.model, balanced(dense.model, rows)))
    assert ready < plain / 3


@pytest.mark.parametrize("family", ["t5"])
def test_calibration_rows_are_read_back_as_they_were(rows, tmp_path):
    save_rows(rows, tmp_path / "rows")
    for found, row in zip(load_rows(tmp_path / "rows", torch.device("cpu")), rows, strict=True):
        torch.testing.assert_close(*([each.tokens, each.memory, vars(each.text)] for each in (found, row)))
