"""Loading a model unpickles nothing and runs none of its code."""

import json
import pickle
import shutil

import pytest
import torch

import pytest_nash
from pytest_nash.core.errors import NashError


@pytest.fixture
def folder(folders, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("something was unpickled")

    for module, name in ((torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.setattr(module, name, refuse)
    return shutil.copytree(folders["t5"], tmp_path / "model")


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"transformers_weights": "adapter_model.bin"},
        {"text_config": {"_attn_implementation": "someone/kernel"}},
        {"attn_implementation": "someone/kernel"},
        {"_attn_implementation": "someone/kernel"},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_config_that_reaches_for_more_is_refused(folder, changes):
    edit(folder / "config.json", **changes)
    with pytest.raises(NashError, match=r"sets `(transformers_weights|_?attn_implementation)`"):
        pytest_nash.load(folder)


@pytest.mark.parametrize("shard", ["part.bin", "../part.safetensors"])
def test_an_index_may_name_only_safetensors_beside_it(folder, shard):
    (folder / "model.safetensors").rename(folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"shared.weight": shard}}))
    with pytest.raises(NashError, match="no safetensors file beside it"):
        pytest_nash.load(folder)


def test_an_adapter_is_refused(folder):
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(NashError, match="Merge it"):
        pytest_nash.load(folder)


def test_code_in_the_folder_is_not_run(folder):
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text(f"open({str(folder / 'ran')!r}, 'w')")
    edit(folder / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModelForSeq2SeqLM": "own.Model"})
    edit(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Slow", "own.Fast"]})
    assert type(pytest_nash.load(folder)[0]).__name__ == "T5ForConditionalGeneration"
    assert not (folder / "ran").exists()
