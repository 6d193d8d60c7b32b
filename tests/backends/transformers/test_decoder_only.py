import pytest
import torch
from transformers import BartForCausalLM

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Input
from tests import tiny, tiny_decoder
from tests.models_in_use import load, predictions, written
from tests.tiny_decoder import row_by_row

TEXTS = tiny.texts(12)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return load(tiny_decoder.save(tmp_path_factory.mktemp("llama")))


@pytest.mark.parametrize("architecture", tiny_decoder.ARCHITECTURES)
def test_a_batch_gives_what_generate_and_the_forward_pass_give_row_by_row(tmp_path, architecture):
    built, tokenizer = tiny_decoder.model(architecture), tiny_decoder.tokenizer()
    model = load(tiny_decoder.save(tmp_path, built))
    assert written(model, TEXTS, max_new_tokens=40) == row_by_row(built, TEXTS, max_new_tokens=40)
    assert model._has_plain_states == (architecture != "mamba")

    answers = ["bal dem", "kur"]
    found = model.loglikelihood(list(map(Input, TEXTS[:3])), [answers] * 3, Decoding(max_new_tokens=8))
    for text, likelihoods in zip(TEXTS, found, strict=False):
        for answer, likelihood in zip(answers, likelihoods, strict=True):
            ids, count = (
                tokenizer(f"bal {text} not {answer} </s>", return_tensors="pt").input_ids,
                len(answer.split()) + 1,
            )
            scores = built(ids).logits[0, -count - 1 : -1].log_softmax(-1)
            expected = float(scores[range(count), ids[0, -count:]].sum())
            assert (likelihood.log_probability, likelihood.text) == (pytest.approx(expected, abs=1e-3), answer)


def test_rows_end_at_different_stages(llama):
    outputs = [row.output for row in predictions(llama, TEXTS, max_new_tokens=40)]
    assert {output.cut_off for output in outputs} == {True, False}
    assert all(output.cut_off <= (output.tokens == 40) for output in outputs)


def test_a_model_that_counts_padding_as_positions_is_run_row_by_row(tmp_path):
    torch.manual_seed(0)
    built = BartForCausalLM(tiny.config("bart", is_decoder=True, is_encoder_decoder=False)).eval()
    built.save_pretrained(tmp_path)
    tiny_decoder.tokenizer().save_pretrained(tmp_path)
    assert written(load(tmp_path), TEXTS, max_new_tokens=6) == row_by_row(built, TEXTS, max_new_tokens=6)


@pytest.mark.parametrize("settings", [{"chat": False}, {"num_beams": 3}, {"no_repeat_ngram_size": 1}])
def test_a_suites_settings_are_followed(llama, settings):
    expected = row_by_row(tiny_decoder.model(), TEXTS, max_new_tokens=8, **settings)
    assert written(llama, TEXTS, max_new_tokens=8, **settings) == expected != written(llama, TEXTS, max_new_tokens=8)


def test_an_output_ends_before_a_stop_text(llama):
    whole = written(llama, TEXTS, max_new_tokens=40)
    longest = max(whole, key=len)
    stop = " ".join(longest.split()[15:17])  # across two stages
    found = predictions(llama, TEXTS, max_new_tokens=40, stop=(stop,))
    assert [row.output.text for row in found] == [text.partition(stop)[0].strip() for text in whole]
    assert found[whole.index(longest)].output.cut_off is False


def test_a_long_input_loses_its_middle_and_keeps_its_template(llama):
    words = tiny.WORDS[:20]
    [prompt] = llama.prompts([Input(" ".join(words))], Decoding(max_input_tokens=7))
    assert llama.tokenizer.spelled(prompt).split() == ["bal", *words[:3], *words[-3:], "not"]


def test_an_input_and_its_output_fit_the_models_positions(tmp_path):
    model, text = load(tiny_decoder.save(tmp_path, tiny_decoder.model("gpt2"))), " ".join(tiny.WORDS * 3)
    assert predictions(model, [text], [text], max_new_tokens=40)[0].target_loss > 0
    with pytest.raises(NashError, match="max_new_tokens leaves no room"):
        written(model, [text], max_new_tokens=64)


def test_it_runs_in_the_precision_that_it_is_stored_in(tmp_path):
    tiny_decoder.save(tmp_path, tiny_decoder.model().to(torch.bfloat16))
    assert [load(tmp_path, dtype).model.dtype for dtype in ("auto", "float32")] == [torch.bfloat16, torch.float32]


def test_a_checkpoints_own_sampling_is_set_aside(tmp_path, llama):
    built = tiny_decoder.model()
    built.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=3.0)
    model = load(tiny_decoder.save(tmp_path, built))
    assert written(model, TEXTS, max_new_tokens=8) == written(llama, TEXTS, max_new_tokens=8)


def test_non_finite_logits_are_an_error(tmp_path):
    built = tiny_decoder.model()
    built.model.norm.weight[0] = torch.nan
    with pytest.raises(NashError, match="non-finite"):
        written(load(tiny_decoder.save(tmp_path, built)), TEXTS)


def test_labels_are_chosen_by_likelihood(empty_project):
    project, built = empty_project, tiny_decoder.model()
    tiny_decoder.save(project.path / "chat", built)
    ids = [tiny_decoder.tokenizer()(text, return_tensors="pt").input_ids for text in TEXTS]
    best = [int(built(row).logits[0, -1, 5] > built(row).logits[0, -1, 4]) for row in ids]
    project.write("suites/rows.csv", "text,target\n" + "".join(map("{},{}\n".format, TEXTS, best)))
    keys = f"labels: [{tiny.WORDS[1]}, {tiny.WORDS[2]}]\nscoring: likelihood\nchat: false"
    project.suite(keys, files="{validation: rows.csv}", metrics="[accuracy]")
    [result] = project.quality("--nash-method=none", model="chat").results
    assert (result["metrics"]["accuracy"]["pruned"], set(best)) == (1, {0, 1})
