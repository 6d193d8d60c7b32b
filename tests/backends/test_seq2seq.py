import pytest

from pytest_nash.backends.generation import tokenize
from pytest_nash.backends.seq2seq import read
from pytest_nash.core.decoding import Decoding
from tests import tiny

DECODING = Decoding(max_new_tokens=20)


def own_loss(dense, text, target):
    """transformers' loss is per token, and the tiny tokenizer has a token per word, and one for the end."""
    encode = dense.tokenizer
    return float(
        dense.model(**encode(text, return_tensors="pt"), labels=encode(target, return_tensors="pt").input_ids).loss
    )


def test_losses_are_the_models_own(dense):
    texts, references, others = (tiny.texts(9, seed) for seed in range(3))
    others[0] = ""
    readings = read(dense, tokenize(dense, texts, 512), DECODING, references, others, "")
    for reading, text, reference, other in zip(readings, texts, references, others, strict=True):
        wanted = [own_loss(dense, text, target) for target in (reference, other)]
        assert [reading.reference_loss, reading.dense_text_loss] == pytest.approx(wanted, abs=1e-4)


def test_the_dense_model_is_read_on_its_own_text(dense):
    texts = tiny.texts(5)
    inputs = tokenize(dense, texts, 512)
    first = read(dense, inputs, DECODING, texts, None, "")
    assert read(dense, inputs, DECODING, texts, [reading.output.text for reading in first], "") == first
