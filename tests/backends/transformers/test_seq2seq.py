import pytest

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Execution, Input
from pytest_nash.inference.generate import Task, predict
from tests import tiny

DECODING = Decoding(max_new_tokens=20)


def read(dense, texts, references, reference_texts=None):
    task = Task(list(map(Input, texts)), references, DECODING, reference_texts=reference_texts)
    return predict(Seq2SeqModel(dense, Execution(runtime="native")), task, "")


def own_loss(dense, text, target):
    """transformers' loss is per token, and the tiny tokenizer has a token per word, and one for the end."""
    encode = dense.tokenizer
    return float(
        dense.model(**encode(text, return_tensors="pt"), labels=encode(target, return_tensors="pt").input_ids).loss
    )


def test_losses_are_the_models_own(dense):
    texts, references, others = (tiny.texts(9, seed) for seed in range(3))
    others[0] = ""
    readings = read(dense, texts, references, others)
    for reading, text, reference, other in zip(readings, texts, references, others, strict=True):
        wanted = [own_loss(dense, text, target) for target in (reference, other)]
        assert [reading.target_loss, reading.reference_text_loss] == pytest.approx(wanted, abs=1e-4)


def test_the_dense_model_is_read_on_its_own_text(dense):
    texts = tiny.texts(5)
    first = read(dense, texts, texts)
    assert read(dense, texts, texts, [prediction.output.text for prediction in first]) == first


def test_one_pass_of_the_encoder_serves_the_outputs_and_the_losses(dense, monkeypatch):
    encoded, encode = [], NativeRuntime.encode
    monkeypatch.setattr(NativeRuntime, "encode", lambda self, rows: encoded.extend(rows) or encode(self, rows))
    read(dense, tiny.texts(9), tiny.texts(9))
    assert len(encoded) == 9
