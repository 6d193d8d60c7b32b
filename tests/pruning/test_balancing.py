from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.shape import SIDES
from pytest_nash.export import formats
from pytest_nash.models.operations import cut, stack
from pytest_nash.pruning.balancing import balanced
from pytest_nash.pruning.calibration import calibrate, load_rows, save_rows
from tests import models_in_use, tiny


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


def test_it_rescues_int8_from_a_few_large_features(dense, rows, tmp_path):
    for sublayer in (sub for side in SIDES for sub in stack(dense.model, side).sublayers if sub.kind != "ffn"):
        for weight in sublayer.inputs[-1].parameters():
            weight[:2] *= 100
        sublayer.output.weight[:, :2] /= 100

    def losses(name, model, dtype):
        formats.ctranslate2(replace(dense, model=model), tmp_path / name, dtype, {}, bounded=dtype == "int8")
        found = models_in_use.predictions(models_in_use.load(tmp_path / name), tiny.texts(16), tiny.texts(16, seed=1))
        return torch.tensor([row.reference_loss for row in found])

    wanted = losses("wanted", dense.model, "float32")
    plain, ready = losses("plain", dense.model, "int8"), losses("ready", balanced(dense.model, rows), "int8")
    assert (ready - wanted).abs().mean() < (plain - wanted).abs().mean() / 3


@pytest.mark.parametrize("family", ["t5"])
def test_calibration_rows_are_read_back_as_they_were(rows, tmp_path):
    save_rows(rows, tmp_path / "rows")
    for found, row in zip(load_rows(tmp_path / "rows", torch.device("cpu")), rows, strict=True):
        torch.testing.assert_close(*([each.tokens, each.memory, vars(each.text)] for each in (found, row)))
