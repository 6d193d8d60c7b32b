import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM

import pytest_nash
from pytest_nash.core.errors import NashError
from pytest_nash.core.shape import Layer
from pytest_nash.models import checkpoint
from pytest_nash.models.operations import cut
from tests import forked, tiny

RELOAD = """
import json, sys, torch, pytest_nash
inputs = {key: torch.tensor(value) for key, value in json.loads(sys.argv[1]).items()}
found = []
for folder in sys.argv[2:]:
    model, _ = pytest_nash.load(folder)
    found.append([model(**inputs).logits.tolist(), model.lm_head.weight is model.get_input_embeddings().weight])
print(json.dumps(found))
"""


def pruned(dense, shape):
    return replace(dense, model=cut(dense.model, shape), shape=shape)


@pytest.mark.early
def test_uneven_layers_load_in_a_new_process_with_the_same_logits_and_ties(folders, tmp_path):
    inputs, prefix = tiny.batch()
    inputs["decoder_input_ids"] = prefix
    wanted = []
    for family in tiny.FAMILIES:
        dense = checkpoint.load(folders[family])
        model = pruned(dense, tiny.random_shape(dense.size, 5))
        model.save(tmp_path / family)
        wanted.append(model.model(**inputs).logits)
    arguments = [json.dumps({k: v.tolist() for k, v in inputs.items()}), *(tmp_path / f for f in tiny.FAMILIES)]
    printed = forked.python("-c", RELOAD, *arguments).splitlines()[-1]
    logits, tied = zip(*json.loads(printed), strict=True)
    torch.testing.assert_close(torch.tensor(logits), torch.stack(wanted), atol=1e-5, rtol=0)
    assert dict(zip(tiny.FAMILIES, tied, strict=True)) == {"t5": True, "flan-t5": False, "bart": True}


def test_a_reloaded_model_has_the_same_fingerprint(dense, tmp_path):
    model = pruned(dense, tiny.random_shape(dense.size, 1))
    model.tokenizer(["bal del"], truncation=True, max_length=3)
    model.save(tmp_path)
    assert checkpoint.load(tmp_path).fingerprint() == model.fingerprint() != dense.fingerprint()


def test_bart_attention_really_shrinks(folders, tmp_path):
    dense = checkpoint.load(folders["bart"])
    whole = dense.size.whole()
    model = pruned(dense, replace(whole, encoder=tuple(Layer(i, ((1,), tuple(range(128)))) for i in range(4))))
    attention = model.model.model.encoder.layers[0].self_attn
    assert (attention.q_proj.weight.shape, attention.out_proj.weight.shape) == ((8, 32), (32, 8))
    dense.save(tmp_path / "whole")
    model.save(tmp_path / "cut")
    before, after = ((tmp_path / name / "pruned.safetensors").stat().st_size for name in ("whole", "cut"))
    assert before - after >= 4 * 3 * (4 * 32 * 8) * 4  # layers, heads, a head's weights, bytes


def test_stock_transformers_refuses_a_pruned_folder(dense, tmp_path):
    pruned(dense, tiny.random_shape(dense.size, 1)).save(tmp_path)
    with pytest.raises(OSError, match="no file named"):
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path)


def drop_a_weight(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file({k: v.clone() for k, v in tensors.items() if "block.3" not in k}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_a_weight, "which would be made up"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut off"), "Save or fetch it again"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickled weights"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is missing or damaged"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "gpt2"}'), "Supported: T5"),
        (lambda folder: (folder / "nash.json").write_text('{"format": 2}'), "Upgrade pytest-nash"),
        (shutil.rmtree, "no folder and no Hub name"),
    ],
)
def test_a_bad_folder_is_a_clear_error(folders, tmp_path, damage, message):
    damage(shutil.copytree(folders["t5"], tmp_path / "model"))
    with pytest.raises(NashError, match=message):
        pytest_nash.load(tmp_path / "model")
