"""Split batches and a vocabulary map, as a CTranslate2 folder asks for them."""

import json

import pytest
import torch

from pytest_nash.backends.ctranslate2.tuning import Tuning
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.export import formats
from pytest_nash.models import checkpoint
from pytest_nash.pruning import vocabulary
from pytest_nash.pruning.calibration import calibrate
from tests import tiny
from tests.models_in_use import load, written

TEXTS = tiny.texts(9)


@pytest.fixture
def folder(folders, tmp_path):
    formats.ctranslate2(checkpoint.load(folders["flan-t5"]), tmp_path, "float32", {})
    return tmp_path


def test_split_batches_change_no_text_and_leave_torch_its_threads(folder):
    wanted, threads = written(load(folder), TEXTS, max_new_tokens=6), torch.get_num_threads()
    Tuning(split_batches=True).write(folder, [])
    try:
        torch.set_num_threads(2)
        assert written(load(folder), TEXTS, max_new_tokens=6) == wanted
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


def test_a_map_allows_the_common_tokens_and_the_inputs_own(folder):
    plain = load(folder)
    Tuning(vocabulary_map=True).write(folder, range(3, 13))
    mapped = load(folder)
    allowed = {*tiny.WORDS[:10], *TEXTS[0].split()}
    before, after = (set(written(model, TEXTS[:1], min_new_tokens=20)[0].split()) for model in (plain, mapped))
    assert after <= allowed and not before <= allowed
    assert "vocabulary_map" in mapped.info.variation and mapped.info.fingerprint != plain.info.fingerprint


def test_the_common_tokens_are_those_that_the_model_writes_without_reading_them(folders, monkeypatch):
    monkeypatch.setattr(vocabulary, "FEWEST", 12)
    dense = checkpoint.load(folders["flan-t5"])
    rows = calibrate(dense.model, tokenize(dense, tiny.texts(40), 99), Decoding(max_new_tokens=8))
    new = [token for row in rows for token in row.text.prefix[1:].tolist() if token not in row.tokens]
    kept = vocabulary.common_tokens(rows, dense.config.vocab_size)
    assert len(kept) == 12 and max(set(new), key=new.count) in kept


@pytest.mark.parametrize(
    ("asked", "message"), [({"vocabulary_map": True}, "vmap.txt is missing"), ({"split": 1}, "may only set")]
)
def test_a_folder_that_asks_for_what_it_cannot_have(folder, asked, message):
    config = json.loads((folder / "config.json").read_text()) | {"pytest_nash": asked}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(NashError, match=message):
        load(folder)
