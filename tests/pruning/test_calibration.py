import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.pruning.calibration import calibrate, load_rows, save_rows
from tests import tiny


@pytest.mark.parametrize("family", ["t5"])
def test_calibration_rows_are_read_back_as_they_were(dense, tmp_path):
    rows = calibrate(dense.model, tokenize(dense, tiny.texts(16), 32), Decoding(max_new_tokens=6))
    save_rows(rows, tmp_path / "rows")
    for found, row in zip(load_rows(tmp_path / "rows", torch.device("cpu")), rows, strict=True):
        torch.testing.assert_close(*([each.tokens, each.memory, vars(each.text)] for each in (found, row)))
