from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.pruning.calibration import calibrate, load_rows, save_rows, select_inputs
from tests import tiny


@pytest.mark.parametrize("family", ["t5"])
def test_calibration_rows_are_read_back_as_they_were(dense, tmp_path):
    rows = calibrate(dense.model, tokenize(dense, tiny.texts(16), 32), Decoding(max_new_tokens=6))
    save_rows(rows, tmp_path / "rows")
    for found, row in zip(load_rows(tmp_path / "rows", torch.device("cpu")), rows, strict=True):
        torch.testing.assert_close(*([each.tokens, each.memory, vars(each.text)] for each in (found, row)))


@pytest.mark.parametrize(("limit", "lengths"), [(99, [4, 4, 8, 8, 8]), (6, [4, 4, 6, 6, 6])])
def test_the_later_half_of_the_inputs_is_cut_longer_at_no_cost_in_rows(dense, limit, lengths):
    effort = replace(EFFORTS["quick"], input_tokens=4, long_input_tokens=8, calibration_tokens=20)
    texts = [" ".join(tiny.texts(9, seed)) for seed in range(9)]
    inputs = select_inputs(dense, texts, Decoding(max_input_tokens=limit), effort)
    assert [row.tolist() for row in inputs] == [
        tokenize(dense, [text], length)[0].tolist() for text, length in zip(texts, lengths, strict=False)
    ]
