"""The families for translation and speech, against transformers' own way of running each."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers as hf
from faster_whisper import WhisperModel

from pytest_nash.backends.ctranslate2.tuning import Tuning, allows_map
from pytest_nash.backends.transformers import long_clips
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.runtime import pad
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Execution, Input
from pytest_nash.core.recipe import Goal
from pytest_nash.export import formats, usage
from pytest_nash.inference.generate import Task, predict
from pytest_nash.loading.pretrained import auto_class
from pytest_nash.models import checkpoint
from pytest_nash.models.balancing import balanced
from pytest_nash.models.operations import cut, logits, stack
from pytest_nash.pruning import adaptive, nash
from tests import models_in_use, tiny, tiny_families
from tests.backends.test_folder import adapter
from tests.models.test_surgery import masked
from tests.search.test_search import TABLE
from tests.tiny_families import LANGUAGES, clip, tones, wav

EFFORT = replace(EFFORTS["quick"], steps=2, epochs=1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda name: tiny_families.save(name, tmp_path_factory.mktemp(name), tmp_path_factory.mktemp("spm")))


def decoding_of(name, **changes):
    source, target = LANGUAGES[name]
    return Decoding(**{"max_new_tokens": 7, "source_language": source, "target_language": target} | changes)


def inputs_of(name, count=3):
    return [clip(wav(tones(seed))) for seed in range(count)] if name == "whisper" else tiny.texts(count)


def predictions(model, name, **changes):
    inputs = [Input("", each) if name == "whisper" else Input(each) for each in inputs_of(name)]
    return predict(model, Task(inputs, ["bal dem"] * 3, decoding_of(name, **changes), alone=True), "")


def texts(found):
    return [row.output.text for row in found]


def by_transformers(folder, name, beams):
    """As each family's documentation has it."""
    model = auto_class(hf.AutoConfig.from_pretrained(folder)).from_pretrained(folder)
    tokenizer, settings = hf.AutoTokenizer.from_pretrained(folder), {"max_new_tokens": 7, "num_beams": beams}
    if name.startswith("mbart") or name == "nllb":
        tokenizer.src_lang, target = LANGUAGES["nllb" if name == "nllb" else "mbart50"]
        key = "decoder_start_token_id" if name == "mbart" else "forced_bos_token_id"
        settings[key] = tokenizer.convert_tokens_to_ids(target)
    elif name == "m2m100":
        tokenizer.src_lang, settings["forced_bos_token_id"] = "fr", tokenizer.get_lang_id("de")
    for each in inputs_of(name):
        if name == "whisper":
            features = hf.WhisperFeatureExtractor(chunk_length=1)(each.samples(), sampling_rate=16_000)
            tokens = model.generate(torch.tensor(features.input_features), language="de", **settings)
        else:
            tokens = model.generate(**tokenizer(each, return_tensors="pt"), **settings)
        yield tokenizer.decode(tokens[0], skip_special_tokens=True, clean_up_tokenization_spaces=False).strip()


@pytest.mark.parametrize("name", LANGUAGES)
def test_the_dense_text_is_that_of_generate_in_every_runtime(saved, name):
    dense = checkpoint.load(saved(name))
    for beams, runtimes in ((1, ["transformers", "native", "ctranslate2"]), (3, ["transformers", "native"])):
        wanted = list(by_transformers(saved(name), name, beams))
        found = [predictions(Seq2SeqModel(dense, Execution(runtime=each)), name, num_beams=beams) for each in runtimes]
        assert any(wanted) and list(map(texts, found)) == [wanted] * len(runtimes)
        losses = [[row.target_loss for row in rows] for rows in found if rows[0].target_loss]
        assert len(losses) >= 2 and all(each == pytest.approx(losses[0], rel=1e-3) for each in losses)


@pytest.mark.parametrize("name", ["mt5", "marian", "mbart", "m2m100", "pegasus", "whisper"])
def test_a_cut_model_is_the_dense_one_with_those_units_zeroed(saved, name):
    dense, prefix = checkpoint.load(saved(name)), tiny.batch()[1] % 20 + 4
    rows = tokenize(dense, inputs_of(name), 99)
    for seed in range(4):
        model = cut(dense.model, shape := tiny.random_shape(dense.size, seed))
        wanted = masked(dense.model, shape)(**pad(model, rows), decoder_input_ids=prefix).logits
        torch.testing.assert_close(
            model(**pad(model, rows), decoder_input_ids=prefix).logits, wanted, atol=1e-4, rtol=0
        )
        for each in (model, balanced(model)):
            hidden = stack(each, "decoder").run(list(prefix), stack(each, "encoder").run(rows))
            torch.testing.assert_close(logits(each, hidden.values), wanted.flatten(0, 1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["mt5", "marian", "mbart", "m2m100", "pegasus"])
def test_bounded_int8_keeps_the_losses_of_tied_and_padded_weights(saved, name, tmp_path):
    dense = checkpoint.load(saved(name))
    pruned = replace(dense, model=cut(dense.model, tiny.random_shape(dense.size, 0)))
    formats.ctranslate2(pruned, tmp_path, "int8", {})
    found, wanted = (
        [row.target_loss for row in predictions(model, name)]
        for model in (models_in_use.load(tmp_path), Seq2SeqModel(pruned, Execution()))
    )
    assert found == pytest.approx(wanted, rel=0.05) and found != pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("name", LANGUAGES)
def test_a_pruned_models_text_survives_saving_and_each_export_and_its_card(saved, name, tmp_path):
    dense, decoding = checkpoint.load(saved(name)), decoding_of(name)
    by_adaptive = adaptive.prune(dense, inputs_of(name, 9), decoding, Goal(sparsity=0.4), TABLE, EFFORT)
    pruned = nash.prune(dense, inputs_of(name, 9), decoding, 0.4, EFFORT)
    assert [dense.size.sparsity(each.shape) for each in (by_adaptive, pruned)] == pytest.approx([0.4] * 2, abs=0.02)
    wanted = predictions(Seq2SeqModel(pruned, Execution()), name)
    for form, write in formats.WRITERS.items():
        write(pruned, folder := tmp_path / form, "float32", {})
        found = predictions(loaded := models_in_use.load(folder), name)
        assert (texts(found), loaded.info.family) == (texts(wanted), dense.family.name), form
        if (name, form) != ("whisper", "ctranslate2"):
            assert found[0].target_loss == pytest.approx(wanted[0].target_loss, rel=1e-3)
        loading = usage.Loading(form, pruned.tokenizer, pruned.model.generation_config)
        code = "\n".join(usage.section("", loading, "", decoding, ())).split("```")[1].removeprefix("python")
        [first, *_] = inputs_of(name)
        exec(code, scope := {"folder": str(folder), "text": first, "audio": name == "whisper" and first.samples()})
        assert scope["output"] == wanted[0].output.text, form
    if name == "whisper":
        assert WhisperModel(str(tmp_path / "ctranslate2"), device="cpu").feature_extractor.chunk_length == 1


@pytest.mark.parametrize("name", ["mbart", "nllb", "whisper"])
def test_an_adapter_keeps_the_languages(saved, name, tmp_path):
    adapted = adapter(saved(name), tmp_path / "adapter", auto_class(hf.AutoConfig.from_pretrained(saved(name))))
    for part in (adapted.merge_and_unload(), hf.AutoTokenizer.from_pretrained(saved(name))):
        part.save_pretrained(tmp_path / "merged")
    found, wanted = (predictions(models_in_use.load(tmp_path / each), name) for each in ("adapter", "merged"))
    assert texts(found) == texts(wanted)
    assert found[0].target_loss == pytest.approx(wanted[0].target_loss, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("nllb", {"target_language": "de"}, "no language 'de'.*deu_Latn"),
        ("mbart50", {"source_language": "xx"}, "no language 'xx'"),
        ("whisper", {"source_language": None}, "needs the language of the audio"),
        ("whisper", {"target_language": "zh"}, "translates only into English"),
    ],
)
def test_a_language_that_the_model_lacks(saved, name, changes, message):
    with pytest.raises(NashError, match=message):
        predictions(models_in_use.load(saved(name)), name, **changes)


@pytest.mark.parametrize("form", ["transformers", "native", "ctranslate2", "folder"])
def test_a_long_clip_is_transcribed_whole_in_parts_that_end_at_its_pauses(saved, form, tmp_path):
    """The window is one second."""
    dense, pause = checkpoint.load(saved("whisper")), np.zeros(800)
    parts = [np.concatenate([pause[: 800 * bool(seed)], tones(seed, 0.7), pause]) for seed in range(3)]
    if form == "folder":
        formats.ctranslate2(dense, tmp_path, "float32", {})
    model = models_in_use.load(tmp_path) if form == "folder" else Seq2SeqModel(dense, Execution(runtime=form))
    short = [Input("", clip(wav(part))) for part in parts]
    inputs, decoding = [Input("", clip(wav(np.concatenate(parts)))), short[1]], decoding_of("whisper")
    heard = [entry.audio.seconds for entry in long_clips._parts(inputs[0], 1)]
    assert heard == pytest.approx([0.75, 0.8, 0.8], abs=0.001)
    apart = model.generate(long_clips._parts(inputs[0], 1), decoding)
    found = predict(model, Task(inputs, ["bal"] * 2, decoding, alone=True), "")
    assert texts(found) == [" ".join(output.text for output in apart), model.generate(short[1:2], decoding)[0].text]
    assert (found[0].output.tokens, found[0].target_loss) == (sum(output.tokens for output in apart), None)
    assert list(model.deployed(decoding)(inputs)) == [row.output for row in found]
    assert [bool(model.corrections(some, decoding)) for some in (inputs, short)] == [True, False]


@pytest.mark.parametrize("name", ["mt5", "marian", "mbart", "nllb"])
def test_a_vocabulary_map_is_refused_where_a_token_is_forced_or_banned(saved, name, tmp_path):
    dense = checkpoint.load(saved(name))
    formats.ctranslate2(dense, tmp_path, "float32", {})
    Tuning(vocabulary_map=True).write(tmp_path, range(10))
    assert allows_map(dense.model.generation_config, decoding_of(name)) == (name == "mt5")
    with nullcontext() if name == "mt5" else pytest.raises(NashError, match="deploy it without `use_vmap`"):
        predictions(models_in_use.load(tmp_path), name)
