"""Every pass of a method goes on with smaller batches when memory runs out, and makes the same model."""

import re

import pytest
import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.hardware import memory
from pytest_nash.models import view
from pytest_nash.training import precision
from tests import tiny
from tests.gpu.comparisons import assert_near
from tests.gpu.test_agreement import METHODS

SHARED = {"writing calibration targets", "measuring curvature", "refitting the encoder", "distilling"}
SHARED |= {"encoding with the pruned model", "checking on held-out rows"}
PASSES = {
    "nash": SHARED | {"merging the decoder's layers", "reading the dense decoder's states"},
    "adaptive": SHARED
    | {"refitting the decoder", "correcting the pruned model's outputs", "distilling with corrections"},
    "cofi": {"learning masks", "fine-tuning", "checking on held-out rows"},
}


@pytest.mark.parametrize("family", ["flan-t5"])
@pytest.mark.parametrize("method", PASSES)
@pytest.mark.shallow
def test_with_room_for_two_rows(dense, method, tmp_path, monkeypatch, capsys):
    def cramp(owner, name, rows):
        function = getattr(owner, name)

        def cramped(*args, **options):
            if rows(*args) > 2:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return function(*args, **options)

        monkeypatch.setattr(owner, name, cramped)

    monkeypatch.setattr(precision, "has_bfloat16", lambda device: False)
    monkeypatch.setattr(memory, "release", lambda: None)
    wanted = METHODS[method](dense, tmp_path / "whole")
    cramp(view, "attention", lambda queries, keys, *_: len(keys.lengths))
    cramp(NativeRuntime, "decode", lambda self, memories, *_: len(memories))
    found = METHODS[method](dense, tmp_path / "halved")
    assert set(re.findall(r"out of memory while (.*) with \d+ rows", capsys.readouterr().err)) == PASSES[method]
    assert found.shape == wanted.shape
    inputs, prefix = tiny.batch()
    assert_near(*(each.model(**inputs, decoder_input_ids=prefix).logits for each in (found, wanted)), 0.02)
