from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.models import checkpoint
from pytest_nash.models.operations import stack
from pytest_nash.pruning.calibration import CalibrationRow, calibrate
from pytest_nash.pruning.importance import GROUP_WIDTH, _sampled_tokens, importance, removal_costs
from pytest_nash.training.distillation import SoftTargets
from tests import tiny


def scores(dense, **options):
    rows = calibrate(dense.model, tokenize(dense, tiny.texts(24), 32), Decoding(max_new_tokens=8))
    return importance(dense.model, rows, seed=0, **options)


@pytest.mark.parametrize("width", [GROUP_WIDTH, 20])
def test_units_with_no_effect_have_no_importance(folders, monkeypatch, width):
    monkeypatch.setattr("pytest_nash.pruning.importance.GROUP_WIDTH", width)
    dense = checkpoint.load(folders["flan-t5"])
    attention, ffn = dense.model.encoder.block[2].layer
    attention.SelfAttention.o.weight[:, 6:12] = 0
    ffn.DenseReluDense.wo.weight[:, 17] = 0
    ffn.DenseReluDense.wi_1.weight[99] = 0
    dense.model.decoder.block[1].layer[1].EncDecAttention.o.weight[:, 18:] = 0
    found = scores(dense)
    idle = [(side, i, int(unit)) for side in found for i, s in enumerate(found[side]) for unit in (s == 0).nonzero()]
    assert idle == [("encoder", 4, 1), ("encoder", 5, 17), ("encoder", 5, 99), ("decoder", 4, 3)]


def test_of_two_equal_heads_one_is_cheap_to_lose(dense):
    attention = stack(dense.model, "encoder").sublayers[0]
    first, second = (slice(i * attention.unit_width, (i + 1) * attention.unit_width) for i in range(2))
    for tensor in (attention.output.weight.T, *(w for linear in attention.inputs for w in linear.parameters())):
        tensor[second] = tensor[first]
    if attention.position_bias:
        dense.model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight.zero_()
    cheaper, dearer = sorted(scores(dense)["encoder"][0][:2].tolist())
    assert cheaper < 0.1 * dearer


@pytest.mark.shallow
def test_one_stack_can_be_ranked_alone(dense):
    torch.testing.assert_close(scores(dense, sides=["encoder"]), {"encoder": scores(dense)["encoder"]})


@pytest.mark.parametrize("unit_width", [1, 3])
def test_costs_add_up_to_the_error_that_least_squares_leaves(unit_width):
    torch.manual_seed(0)
    features = torch.randn(200, 6 * unit_width).double() + 0.3 * torch.randn(200, 1)
    sizes = 3.0 ** torch.tensor([2, 5, 0, 3, 1, 4]).repeat_interleave(unit_width)
    weight = torch.randn(6 * unit_width, 40).double() * sizes[:, None]
    costs, wanted = removal_costs(weight, torch.linalg.inv(features.T @ features), unit_width), features @ weight
    for count in range(1, 6):
        kept = costs >= costs.topk(count).values[-1]
        some = features[:, kept.repeat_interleave(unit_width)]
        error = (some @ torch.linalg.lstsq(some, wanted).solution - wanted).square().sum()
        assert float(costs[~kept].sum()) == pytest.approx(float(error), rel=0.002)


def test_a_transcriber_is_asked_about_the_tokens_that_it_is_sure_of():
    odds = torch.tensor([0.999, 0.001]).repeat(2000, 1)
    text = CalibrationRow(torch.zeros(5), None, SoftTargets(None, torch.arange(2).repeat(2000, 1), odds))
    for row, share in ((text, 0.001), (replace(text, tokens=torch.zeros(5, 2, 80)), 0.091)):
        [sampled] = _sampled_tokens([row], torch.Generator().manual_seed(0))
        assert sampled.float().mean() == pytest.approx(share, abs=0.02)
