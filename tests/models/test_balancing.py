from unittest.mock import Mock

import pytest
import torch

from pytest_nash.backends.ctranslate2 import bounded_int8, conversion
from pytest_nash.core.shape import SIDES
from pytest_nash.export import formats
from pytest_nash.models.balancing import balanced
from pytest_nash.models.operations import cut, stack
from tests import models_in_use, tiny


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_it_changes_no_logit_and_leaves_the_model_alone(dense, seed):
    model = dense.model if seed is None else cut(dense.model, tiny.random_shape(dense.size, seed))
    (inputs, prefix), before = tiny.batch(), [weight.clone() for weight in model.parameters()]
    found, wanted = (each(**inputs, decoder_input_ids=prefix).logits for each in (balanced(model), model))
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(list(model.parameters()), before, atol=0, rtol=0)


def test_it_rescues_int8_from_a_few_large_features(dense, tmp_path, monkeypatch):
    for sublayer in (sub for side in SIDES for sub in stack(dense.model, side).sublayers if sub.kind != "ffn"):
        for weight in sublayer.inputs[-1].parameters():
            weight[:2] *= 100
        sublayer.output.weight[:, :2] /= 100

    def losses(name, dtype):
        formats.ctranslate2(dense, tmp_path / name, dtype, {})
        found = models_in_use.predictions(models_in_use.load(tmp_path / name), tiny.texts(16), tiny.texts(16, seed=1))
        return torch.tensor([row.target_loss for row in found])

    wanted, ready = losses("wanted", "float32"), losses("ready", "int8")
    monkeypatch.setattr(conversion, "balanced", lambda model: model)
    plain = losses("plain", "int8")
    assert (ready - wanted).abs().mean() < (plain - wanted).abs().mean() / 3


def test_a_gate_and_an_export_write_the_same_balanced_and_bounded_int8(project, monkeypatch):
    monkeypatch.setattr(conversion, "balanced", balancing := Mock(wraps=balanced))
    monkeypatch.setattr(bounded_int8, "quantise", bounding := Mock(wraps=bounded_int8.quantise))
    [gated] = project.quality("--nash-method=none", "--nash-runtime=ctranslate2", "--nash-dtype=int8").results
    assert project.nash("export", "report", "--out=out", "--format=ctranslate2").exit_code == 0
    [exported] = project.quality("--nash-method=none", model="out").results
    assert (balancing.call_count, bounding.call_count, exported["metrics"]) == (2, 2, gated["metrics"])
