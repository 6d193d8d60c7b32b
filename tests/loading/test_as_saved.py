"""Checkpoints as people save them: gated with transformers' own text, or refused with the true cause."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM

from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Execution
from tests import tiny, tiny_decoder
from tests.models_in_use import load, predictions, written

TEXTS = tiny.texts(6)


@pytest.fixture
def folder(folders, tmp_path):
    return shutil.copytree(folders["flan-t5"], tmp_path / "model")


def edit(file, drop=(), **changes):
    file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k not in drop} | changes))


def rewrite(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


def without_head(folder):
    rewrite(folder, lambda weights: {name: weight for name, weight in weights.items() if name != "lm_head.weight"})
    edit(folder / "config.json", drop=["scale_decoder_outputs"], tie_word_embeddings=False)


def as_trainer_output(folder):
    shutil.move(folder, moved := folder.with_name("moved"))
    for step in (500, 1000):
        shutil.copytree(moved, folder / f"checkpoint-{step}")


def without_start(folder):
    for name in ("config.json", "generation_config.json"):
        edit(folder / name, decoder_start_token_id=None)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without_head, "lacks 1 of its config's weights, such as lm_head.weight"),
        (as_trainer_output, "2 folder.s. in it do. Name one, such as .*checkpoint-1000"),
        (without_start, "sets no `decoder_start_token_id`"),
        (lambda f: rewrite(f, lambda w: {f"wrapper.{k}": v for k, v in w.items()}), "under 'wrapper.'"),
        (lambda f: edit(f / "config.json", d_ff=64), r"as \[128, 32\], but its config.json makes that \[64, 32\]"),
        (lambda f: (f / "model.safetensors").rename(f / "encoder_model.onnx"), "holds an ONNX export"),
        (lambda f: (f / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer"),
        (lambda f: (f / "tokenizer.json").write_text("{"), "Cannot load the tokenizer"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_damaged_folder_gets_its_true_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(NashError, match=message):
        load(folder)


@pytest.mark.parametrize("keys", [{"return_dict": False}, {"output_hidden_states": True}, {"use_cache": False}])
def test_what_a_script_left_in_the_config_changes_nothing(folder, folders, keys):
    edit(folder / "config.json", **keys)
    assert written(load(folder), TEXTS, max_new_tokens=6) == written(load(folders["flan-t5"]), TEXTS, max_new_tokens=6)


def test_weights_that_the_config_leaves_out_are_named(folder):
    edit(folder / "config.json", num_decoder_layers=3)
    assert "are not used, such as decoder.block.3." in load(folder).info.notices[0]


def test_a_token_with_no_embedding_is_an_error_only_where_it_occurs(folder):
    (tokenizer := tiny.tokenizer()).add_tokens(["<hl>"])
    tokenizer.save_pretrained(folder)
    model = load(folder)
    assert written(model, TEXTS, max_new_tokens=2)
    for inputs, references in ((["bal <hl>"], None), (["bal"], ["<hl>"])):
        with pytest.raises(NashError, match="has 60 tokens, but the model has 59 embeddings, and none for '<hl>'"):
            predictions(model, inputs, references, max_new_tokens=2)


def test_its_own_decoding_settings_are_said_to_be_set_aside(project):
    edit(project.path / "tiny/generation_config.json", num_beams=4, min_length=5, _from_model_config=False)
    assert "set aside (num_beams: 4, min_new_tokens: 4)" in project.quality("--nash-method=none").text
    project.suite(generation="{max_new_tokens: 6, num_beams: 1, min_new_tokens: 4}")
    assert "set aside" not in project.quality("--nash-method=none").text


@pytest.mark.parametrize(("runtime", "beams"), [("transformers", 1), ("native", 1), ("native", 3), ("ctranslate2", 1)])
def test_a_minimum_length_is_that_of_generate(folder, runtime, beams):
    rewrite(
        folder,
        lambda weights: weights | {"lm_head.weight": weights["lm_head.weight"].index_fill(0, torch.arange(2, 50), 0)},
    )
    stock, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), tiny.tokenizer()
    stock.lm_head.weight.data[1] *= 4
    stock.save_pretrained(folder)
    settings, texts = {"max_new_tokens": 9, "min_new_tokens": 5, "num_beams": beams}, tiny.texts(20)
    expected = [
        tokenizer.decode(stock.generate(**tokenizer(text, return_tensors="pt"), **settings)[0], True) for text in texts
    ]
    model = load(folder, execution=Execution(runtime=runtime))
    assert written(model, texts, **settings) == expected != written(model, texts, **settings | {"min_new_tokens": 0})


def test_a_decoder_keeps_it_across_stages(tmp_path):
    model, settings = load(tiny_decoder.save(tmp_path)), {"max_new_tokens": 40, "min_new_tokens": 20}
    assert written(model, TEXTS, **settings) == tiny_decoder.row_by_row(tiny_decoder.model(), TEXTS, **settings)
