from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import like_generate, tokenize
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.models import checkpoint
from pytest_nash.models.operations import cast, cut
from tests import tiny
from tests.tiny import outputs


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.shallow
def test_batch_size_changes_neither_text_nor_order(dense, beams):
    texts = tiny.texts(9, longest=200)
    decoding = Decoding(max_new_tokens=10, num_beams=beams, no_repeat_ngram_size=2)
    wanted = []
    for text in texts:
        ids = dense.tokenizer(text, return_tensors="pt")["input_ids"]
        row = dense.model.generate(ids, max_new_tokens=10, num_beams=beams, no_repeat_ngram_size=2)[0]
        wanted.append(dense.tokenizer.decode(row, skip_special_tokens=True))
    assert len(set(wanted)) > 1
    for batch_size in (1, 4, 9):
        assert [output.text for output in outputs(dense, texts, decoding, batch_size)] == wanted


def test_a_long_input_is_cut_to_barts_positions(folders):
    bart = checkpoint.load(folders["bart"])
    inputs = tokenize(bart, ["bal " * 5000, "bal " * 1023, "bal"], max_tokens=100_000)
    assert [len(row) for row in inputs] == [1024, 1024, 2]
    assert len(outputs(bart, ["bal " * 5000, "bal"], Decoding(max_input_tokens=100_000, max_new_tokens=2))) == 2


def test_a_checkpoints_own_settings_are_ignored_and_there_is_no_20_token_cap(tmp_path):
    model = tiny.model("bart")
    model.final_logits_bias[0, 1] = -100  # never ends
    plain = checkpoint.load(tiny.save(tmp_path / "plain", model))
    model.generation_config.update(num_beams=4, max_length=20, no_repeat_ngram_size=1, repetition_penalty=5.0)
    opinionated = checkpoint.load(tiny.save(tmp_path / "opinionated", model))
    [output] = outputs(opinionated, ["bal del"], Decoding())
    assert (output.tokens, output.cut_off) == (128, True)
    assert [output] == outputs(plain, ["bal del"], Decoding())


def test_an_output_that_ends_is_not_cut_off(folders):
    bart = checkpoint.load(folders["bart"])
    bart.model.final_logits_bias[0, 1] = 100
    assert [(o.text, o.tokens, o.cut_off) for o in outputs(bart, ["bal"], Decoding())] == [("", 1, False)]


def test_t5_keeps_wo_in_float32_under_float16(folders):
    dense = checkpoint.load(folders["flan-t5"])
    for model in (dense.model, cut(dense.model, tiny.random_shape(dense.size, 2))):
        half = cast(model, torch.float16)
        dtypes = {(name.endswith("wo.weight"), weight.dtype) for name, weight in half.named_parameters()}
        assert dtypes == {(True, torch.float32), (False, torch.float16)}
        assert (
            outputs(replace(dense, model=model), ["bal del"], Decoding(max_new_tokens=3), dtype="float16")[0].tokens
            <= 3
        )
        assert model.dtype == torch.float32


def test_non_finite_logits_are_an_error(folders):
    dense = checkpoint.load(folders["flan-t5"])
    dense.model.lm_head.weight.mul_(1e5)
    with pytest.raises(NashError, match=r"non-finite logits in float16\. Use --nash-dtype=bfloat16"):
        outputs(dense, ["bal"], Decoding(max_new_tokens=3), dtype="float16")


def test_a_fault_of_generate_late_in_a_long_row_is_not_hidden_by_the_native_loop(folders, monkeypatch):
    model = tiny.model("bart")
    model.final_logits_bias[0, 1] = -100  # never ends
    rows, decoding = [torch.randint(3, 50, (length,)) for length in (3, 4, 200, 5)], Decoding(max_new_tokens=20)
    assert isinstance(like_generate(model, rows, decoding), NativeRuntime)
    decode = TransformersRuntime.decode

    def faulty(self, memories, decoding):
        return [
            row[:15] if len(own) > 100 else row
            for own, row in zip(memories, decode(self, memories, decoding), strict=True)
        ]

    monkeypatch.setattr(TransformersRuntime, "decode", faulty)
    assert isinstance(like_generate(model, rows, decoding), TransformersRuntime)
