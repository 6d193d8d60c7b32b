"""A folder is loaded as what it holds."""

import json
import shutil
import sys
from collections import Counter

import ctranslate2
import peft
import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, BitsAndBytesConfig

from pytest_nash.core.errors import NashError
from pytest_nash.loading import safety
from tests import tiny, tiny_decoder
from tests.models_in_use import load, predictions, written

TEXTS = tiny.texts(10)


def generated(model, **settings):
    tokenizer = tiny.tokenizer()
    rows = (model.generate(**tokenizer(text, return_tensors="pt"), max_new_tokens=6, **settings)[0] for text in TEXTS)
    return [tokenizer.decode(row, skip_special_tokens=True) for row in rows]


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def adapter(base, folder, loader=AutoModelForCausalLM, config=None):
    torch.manual_seed(0)
    config = config or peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(loader.from_pretrained(base), config).eval()
    adapted.save_pretrained(folder)
    return adapted


def converted(source, folder, quantization=None):
    ctranslate2.converters.TransformersConverter(str(source)).convert(str(folder), quantization=quantization)
    return folder


@pytest.mark.parametrize("model_type", ["mt5", "pegasus", "blenderbot-small"])
def test_any_encoder_decoder_gives_the_text_and_the_loss_of_transformers(tmp_path, model_type):
    sizes = tiny.config("t5" if model_type == "mt5" else "bart").to_diff_dict()
    config = AutoConfig.for_model(**sizes | {"model_type": model_type, "forced_eos_token_id": None})
    torch.manual_seed(0)
    built = AutoModelForSeq2SeqLM.from_config(config).eval()
    found = predictions(load(tiny.save(tmp_path, built)), TEXTS, ["bal dem"] * len(TEXTS), max_new_tokens=6)
    assert [row.output.text for row in found] == generated(built)
    loss = built(**tiny.tokenizer()(TEXTS[0], text_target="bal dem", return_tensors="pt")).loss
    assert found[0].target_loss == pytest.approx(loss.item(), rel=1e-4)


def test_a_model_that_writes_no_text_is_refused(tmp_path):
    tiny.save(tmp_path, AutoModel.from_config(AutoConfig.for_model("bert", vocab_size=60, **tiny_decoder.SIZES)))
    with pytest.raises(NashError, match="'bert' model, which writes no text"):
        load(tmp_path)


def test_a_model_that_needs_its_own_code_is_refused(tmp_path):
    edit(tiny_decoder.save(tmp_path) / "config.json", model_type="novel", auto_map={"AutoConfig": "novel.Config"})
    (tmp_path / "novel.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(NashError, match=r"knows no 'novel' model, and code in .* is not run"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["lora", "prompt"])
def test_an_adapter_runs_on_its_base_model(tmp_path, kind):
    base = tiny_decoder.save(tmp_path / "base")
    learned_prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3) if kind == "prompt" else None
    adapted = adapter(base, tmp_path / "adapter", config=learned_prompt)
    edit(tmp_path / "adapter/adapter_config.json", base_model_name_or_path="base")  # as training was given it
    model = load(tmp_path / "adapter")
    found = predictions(model, TEXTS, TEXTS, max_new_tokens=6)
    expected = tiny_decoder.row_by_row(adapted, TEXTS, max_new_tokens=6)
    assert [row.output.text for row in found] == expected != written(load(base), TEXTS, max_new_tokens=6)

    tiny_decoder.save(base, tiny_decoder.model(seed=1))
    assert load(tmp_path / "adapter").info.fingerprint != model.info.fingerprint


def test_an_adapter_may_add_tokens(tmp_path):
    built, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tiny_decoder.save(tmp_path / "base")),
        tiny_decoder.tokenizer(),
    )
    built.resize_token_embeddings(len(tokenizer) + tokenizer.add_tokens(["<new>"]), mean_resizing=False)
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["embed_tokens", "lm_head"])
    (adapted := peft.get_peft_model(built, config).eval()).save_pretrained(tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    expected = tiny_decoder.row_by_row(adapted, ["bal <new>"], tokens=tokenizer, max_new_tokens=6)
    assert written(load(tmp_path / "adapter"), ["bal <new>"], max_new_tokens=6) == expected


def test_an_adapter_on_a_t5_gets_that_familys_prompt(tmp_path, folders):
    adapted = adapter(folders["flan-t5"], tmp_path, AutoModelForSeq2SeqLM)
    model = load(tmp_path)
    assert (model.info.family, written(model, TEXTS, max_new_tokens=6)) == ("flan-t5", generated(adapted))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_modules": ["q_proj", "lm_head"]}, "does not fit its base model"),
        ({"target_modules": ["q_proj"]}, "does not fit its base model"),
        ({"base_model_name_or_path": "./not/there"}, "The base model of the adapter"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "sets `megatron_config`"),
        ({"pickled": True}, "pickled weights are not read"),
        ({"no peft": True}, "pip install 'peft"),
    ],
)
def test_an_adapter_that_would_not_be_what_was_trained_is_refused(tmp_path, monkeypatch, changes, message):
    adapter(tiny_decoder.save(tmp_path / "base"), folder := tmp_path / "adapter")
    if "pickled" in changes:
        (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    if "no peft" in changes:
        monkeypatch.setitem(sys.modules, "peft", None)
    edit(folder / "adapter_config.json", **changes)
    with pytest.raises(NashError, match=message):
        load(folder)


def test_a_quantised_checkpoint_is_gated_as_it_is_stored(tmp_path):
    source, settings = tiny_decoder.save(tmp_path / "source"), BitsAndBytesConfig(load_in_8bit=True)
    with safety.no_hub_kernels(loading=True):
        quantised = AutoModelForCausalLM.from_pretrained(source, quantization_config=settings, device_map="cpu")
    model = load(tiny_decoder.save(tmp_path / "int8", quantised))
    assert written(model, TEXTS[:1], max_new_tokens=2) == tiny_decoder.row_by_row(
        quantised, TEXTS[:1], max_new_tokens=2
    )
    assert (model.info.precision, model.info.libraries[-1]) == ("bitsandbytes 8-bit, over float32", "bitsandbytes")


def test_no_kernel_is_fetched_while_a_model_loads():
    pytest.importorskip("kernels", reason="an older transformers comes without it")
    with safety.no_hub_kernels(loading=True), pytest.raises(ImportError, match="no code from the Hub"):
        from kernels import get_kernel

        get_kernel("someone/kernel")


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_decoder_from_ctranslate2s_converter_gives_its_sources_text_and_loss(tmp_path, architecture):
    source = tiny_decoder.save(tmp_path / "source", tiny_decoder.model(architecture))
    tiny_decoder.tokenizer().save_pretrained(converted(source, tmp_path / "converted"))
    theirs, ours = (
        predictions(load(folder), TEXTS, TEXTS, max_new_tokens=8) for folder in (source, tmp_path / "converted")
    )
    assert [row.output for row in ours] == [row.output for row in theirs]
    assert [row.target_loss for row in ours] == pytest.approx([row.target_loss for row in theirs], abs=0.01)


def test_a_converted_folder_borrows_the_tokenizer_and_says_how_each_side_runs(project, clock):
    converted(tiny.save(project.path / "source", tiny.model("t5", d_kv=8)), project.path / "int8", "int8")
    project.suite("gates: {max_memory: 1GB}", prompt='{t5: "{text}"}')
    quality, speed = project.run("--nash-candidate=int8", "--nash-dtype=float32", model="source").results
    assert quality["notices"][:2] == [
        "the candidate has no tokenizer, so it borrows the reference's",
        "the reference model runs in float32 under transformers, and the candidate in int8 under ctranslate2",
    ]
    assert (quality["agreement"] > 0.5, speed["verdict"]) == (True, "new")
    assert "has no tokenizer. Save it there" in project.run("--nash-method=none", model="int8").text
    tiny.tokenizer(tiny.WORDS[::-1]).save_pretrained(project.path / "int8")
    assert "does not fit the model" in project.run("--nash-method=none", model="int8").text


@pytest.mark.shallow
def test_an_export_to_ctranslate2_is_gated_with_the_text_that_was_exported(project, shallow_folders, family):
    shutil.copytree(shallow_folders[family], project.path / "tiny", dirs_exist_ok=True)
    project.suite(prompt=f'{{{family}: "{{text}}"}}')
    [pruned] = project.quality("--sparsity=0.3").results
    assert project.nash("export", "report", "--out=out", "--format=ctranslate2").exit_code == 0
    [exported] = project.quality("--nash-candidate=out").results
    assert exported["metrics"] == pruned["metrics"]


@pytest.mark.shallow
def test_each_side_has_its_own_runtime_and_precision(project):
    options = "--nash-candidate=tiny", "--nash-candidate-runtime=ctranslate2", "--nash-candidate-dtype=int8"
    [result] = project.quality(*options).results
    assert result["variant"] == "tiny-vs-tiny-candidate-as-int8-ctranslate2"
    assert (result["metrics"]["rougeL"]["dense"], result["model"]["execution"]["dtype"]) == (1, "int8")
    [pruned] = project.quality("--sparsity=0", "--nash-candidate-dtype=bfloat16").results
    assert pruned["variant"] == "tiny-nash-0-as-bfloat16"
    assert "the dense model runs in float32 under transformers, and the pruned in bfloat16" in pruned["notices"][0]


@pytest.mark.shallow
def test_a_t5_in_half_precision_keeps_it_unless_it_is_to_be_pruned(project):
    tiny.save(project.path / "half", tiny.model("flan-t5").to(torch.bfloat16))
    [alone] = project.quality("--nash-method=none", model="half").results
    assert alone["baseline"]["content"]["provenance"]["precision"] == "bfloat16"
    [beside] = project.quality("--nash-candidate=half", "--nash-runtime=native").results
    assert beside["baseline"]["content"]["provenance"]["candidate_precision"] == "bfloat16"
    [notice] = load(project.path / "half", role="dense").info.notices
    assert notice == "half is stored in bfloat16, but runs in float32; --nash-dtype sets that"


def test_a_t5s_banned_tokens_apply(tmp_path):
    built = tiny.model("flan-t5")
    commonest = Counter(" ".join(generated(built)).split()).most_common(1)[0][0]
    built.generation_config.suppress_tokens = [tiny.tokenizer().convert_tokens_to_ids(commonest)]
    model = load(tiny.save(tmp_path, built))
    assert written(model, TEXTS, max_new_tokens=6) == generated(built)
    assert model.info.corrections == ("the checkpoint's banned tokens now apply",)


def test_a_prompt_of_one_token_changes_no_other_row_of_a_converted_decoder(tmp_path):
    source = tiny_decoder.save(tmp_path / "source")
    tiny_decoder.tokenizer().save_pretrained(converted(source, tmp_path / "converted"))
    texts = [TEXTS[0], "bal", TEXTS[1]]
    wanted = tiny_decoder.row_by_row(tiny_decoder.model(), texts, chat=False, max_new_tokens=5)
    assert written(load(tmp_path / "converted"), texts, chat=False, max_new_tokens=5) == wanted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            "",
            "Pegasus and Whisper can. Gate it as it is with --nash-method=none",
        ),
        ("--nash-method=none --nash-runtime=native", "which --nash-runtime=native cannot run"),
        ("--nash-candidate=chat --nash-candidate-dtype=int8", "ct2-transformers-converter"),
        ("--nash-method=none --nash-candidate-dtype=float16", "there is no second model"),
        ("--nash-method=none --sparsity=0.5", "--nash-method=none prunes nothing"),
    ],
)
@pytest.mark.shallow
def test_what_a_model_cannot_do_is_a_usage_error(project, options, message):
    tiny_decoder.save(project.path / "chat")
    run = project.run(*options.split(), model="chat")
    assert (run.code, message in run.text) == (pytest.ExitCode.USAGE_ERROR, True)
