"""A model's stock and CTranslate2 forms, against the cut model itself."""

import copy
from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.ctranslate2 import conversion
from pytest_nash.backends.ctranslate2.runtime import CTranslate2Runtime
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.shape import SIDES
from pytest_nash.models import checkpoint
from pytest_nash.models.operations import cut, head, stack
from pytest_nash.models.to_transformers import as_stock_model
from tests import tiny

DECODING = Decoding(max_new_tokens=10)
NARROW = tuple(range(4, 28))


def assert_same(runtime, model, dense):
    rows, stock = tokenize(dense, tiny.texts(6), 99), TransformersRuntime(model)
    assert runtime.decode(runtime.encode(rows), DECODING) == stock.decode(rows, DECODING)
    start = torch.tensor([model.generation_config.decoder_start_token_id])
    texts = [torch.cat([start, row]) for row in rows * 2]
    assert runtime.nats(runtime.encode(rows), texts) == pytest.approx(stock.nats(stock.encode(rows), texts), rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_any_shape_is_the_same_model_in_both_forms(dense, seed):
    model = cut(dense.model, tiny.random_shape(dense.size, seed))
    assert_same(TransformersRuntime(as_stock_model(model)), model, dense)
    assert_same(CTranslate2Runtime(model, "float32"), model, dense)


def test_so_is_one_with_fewer_hidden_dimensions(dense, family):
    model = cut(dense.model, replace(tiny.random_shape(dense.size, 5), hidden=NARROW))
    assert_same(CTranslate2Runtime(model, "float32"), model, dense)
    if family == "bart":
        with pytest.raises(NashError, match="Choose another --format"):
            as_stock_model(model)
    else:
        assert_same(TransformersRuntime(as_stock_model(model)), model, dense)


def test_bart_keeps_its_first_token_and_its_embedding_scale(folders):
    model = tiny.model("bart", scale_embedding=True)
    model.generation_config.forced_bos_token_id = 5
    model.final_logits_bias.normal_()
    dense = checkpoint.load(folders["bart"])
    assert_same(CTranslate2Runtime(model, "float32"), model, dense)
    assert_same(TransformersRuntime(as_stock_model(model)), model, dense)


def test_a_timed_batch_cannot_stop_early_and_converting_changes_no_weight(dense):
    before, rows = dense.fingerprint(), tokenize(dense, tiny.texts(6), 99)
    for beams in (1, 3):
        outputs = CTranslate2Runtime(dense.model, "int8").decode(
            rows, replace(DECODING, num_beams=beams), fixed_length=True
        )
        assert set(map(len, outputs)) == {10}
    assert dense.fingerprint() == before


@pytest.mark.parametrize("family", ["t5", "flan-t5"])
def test_a_t5_whose_stream_overflows_float16_is_converted_to_fit(dense):
    for side in SIDES:
        stack(dense.model, side).layers[1][-1].output.weight.mul_(1e5)
    inputs, prefix = tiny.batch()

    def logits(model, dtype):
        """With every weight in that precision, as CTranslate2 has them, and no clamping."""
        encoder, decoder = (stack(model := copy.deepcopy(model).to(dtype), side) for side in SIDES)
        return head(model)(decoder.run(list(prefix), encoder.run(list(inputs["input_ids"]))).values).float()

    wanted, twin = logits(dense.model, torch.float32), conversion.with_small_stream(dense.model)
    assert not logits(dense.model, torch.float16).isfinite().all()
    assert (logits(twin, torch.float16) - wanted).abs().max() < 0.05 * wanted.std()
    assert torch.equal(logits(twin, torch.float32), wanted)
