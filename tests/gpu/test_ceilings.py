"""Ceilings on what the simulated GPU is asked to launch and to wait for."""

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, MT5Config

from pytest_nash.backends import folder
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.model import CHECKPOINT, Execution, Input, ModelSpec
from pytest_nash.models.attention import _layout
from tests import tiny, tiny_decoder
from tests.gpu import counts


@pytest.mark.parametrize(
    ("runtime", "beams", "launches", "waits"),
    [("graphs", 1, 15, 0.25), ("graphs", 4, 40, 0.25), ("native", 1, 160, 1.1), ("native", 4, 180, 1.1)],
)
def test_a_timed_token(gpu, runtime, beams, launches, waits):
    found = counts.per_token(gpu, counts.t5(layers=4), runtime, beams)
    assert 0 < found["launches"] <= launches and 0 < found["waits"] <= waits
    assert found["captures"] == found["blocking uploads"] == 0


def test_a_distillation_step(gpu):
    found = counts.per_distillation_step(gpu, counts.t5(layers=4))
    assert 0 < found["optimiser"] <= 5 and found["launches"] <= 600
    assert (found["waits"], found["blocking uploads"]) == (1, 0)


def test_a_mask_step(gpu, tmp_path):
    found = counts.per_mask_step(gpu, counts.t5(layers=2), tmp_path)
    assert found["waits"] <= 2 and 0 < found["launches"] <= 1500
    assert found["blocking uploads"] == 0 < found["uploads"]


@pytest.mark.parametrize("kind", ["t5", "decoder-only", "mt5"])
def test_likelihoods_are_scored_in_batches(gpu, folders, tmp_path, kind):
    if kind == "decoder-only":
        tiny_decoder.save(tmp_path)
    elif kind == "mt5":
        sizes = {"vocab_size": 64, "d_model": 16, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        tiny.save(tmp_path, AutoModelForSeq2SeqLM.from_config(MT5Config(**sizes)))
    spec = ModelSpec(CHECKPOINT, str(folders.get(kind, tmp_path)), Execution(), "alone")
    model = folder.load(spec, Environment("cuda:0", {}, {}, "quick"))

    def cost(rows):
        gpu.reset()
        model.loglikelihood(list(map(Input, tiny.texts(rows))), [["bal", "del got"]] * rows, Decoding(max_new_tokens=4))
        return gpu.counts["waits"], gpu.kernels["mm"] + gpu.kernels["addmm"]

    passes = [cost(rows) for rows in (3, 4, 16)]
    assert passes[1] == passes[2] and min(passes[1]) > 0


def test_padding_is_spread_over_the_tokens():
    """The backward pass adds the gradients of one token's copies one after another."""
    places, _, real = _layout((40, 9, 9, 9), 1, torch.device("cpu"))
    assert places.flatten()[real].tolist() == list(range(67))
    assert places.flatten().bincount().max() <= 4
