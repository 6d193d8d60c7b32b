from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.shape import Layer
from pytest_nash.models.operations import cut, stack
from pytest_nash.pruning.calibration import calibrate, corrections, encode, hold_out, loop_start
from pytest_nash.pruning.refit import refit
from pytest_nash.training import distillation, precision
from tests import tiny

DECODING = Decoding(max_new_tokens=8)


@pytest.fixture
def rows(dense):
    return calibrate(dense.model, tokenize(dense, tiny.texts(24), 32), DECODING)


@pytest.fixture
def pruned(dense):
    return cut(dense.model, tiny.random_shape(dense.size, seed=1))


def check_text(text, tokens, output, reader, loops=False):
    assert text.prefix[1:].tolist() == output[:-1]
    logits = reader(input_ids=tokens[None], decoder_input_ids=text.prefix[None]).logits[0]
    if loops:
        logits[-1, output[-1]] = -torch.inf
    wanted = logits.topk(text.top_tokens.shape[1]).values
    torch.testing.assert_close(logits.gather(1, text.top_tokens), wanted, atol=1e-3, rtol=0)
    torch.testing.assert_close(text.top_probabilities, wanted.softmax(-1), atol=1e-4, rtol=0)


@pytest.mark.shallow
def test_targets_are_the_dense_models_outputs_and_predictions(dense, rows):
    for row in rows:
        check_text(
            row.text, row.tokens, TransformersRuntime(dense.model).decode([row.tokens], DECODING)[0], dense.model
        )


@pytest.mark.shallow
def test_only_rows_beyond_the_exact_tokens_get_bfloat16_targets(dense, rows, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: True)
    mixed = calibrate(dense.model, [row.tokens for row in rows], DECODING, sum(len(row.tokens) for row in rows[:5]))
    assert [row.memory.dtype for row in mixed] == [torch.float32] * 5 + [torch.bfloat16] * 19
    for exact, rough in zip(rows, mixed, strict=True):
        assert (rough.memory - exact.memory).norm() < 0.05 * exact.memory.norm()
        assert (rough.text.top_probabilities[0] - exact.text.top_probabilities[0]).abs().max() < 0.1


@pytest.mark.parametrize(("count", "held"), [(2, 1), (17, 3), (2560, 320), (6000, 320)])
def test_every_eighth_row_is_held_out_up_to_a_limit(count, held):
    fitted, judged = hold_out(range(count))
    assert judged == list(range(0, 8 * held, 8))
    assert sorted(fitted + judged) == list(range(count))


def test_corrections_are_the_dense_models_predictions_along_the_pruned_ones_outputs(dense, pruned, rows, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    texts = corrections(dense.model, pruned, rows, encode(pruned, [row.tokens for row in rows], ""), DECODING)
    outputs = TransformersRuntime(pruned).decode([row.tokens for row in rows], DECODING)
    assert any(map(loop_start, outputs))
    for row, text, output in zip(rows, texts, outputs, strict=True):
        check_text(text, row.tokens, output[: loop_start(output)], dense.model, loops=bool(loop_start(output)))


@pytest.mark.parametrize(
    ("output", "length"),
    [([1], None), ([5, 6, 7, 5, 6, 1], None), ([5, 6, 7, 5, 6, 7, 5], 6), ([9, 9, 9, 9, 9], 4), ([4, 5, 4, 5, 4], 5)],
)
def test_a_loop_starts_when_three_tokens_come_again(output, length):
    assert loop_start(output) == length


@pytest.mark.parametrize(("bfloat16", "whole_vocabulary"), [(False, True), (False, False), (True, False)])
def test_the_loss_pairs_each_text_with_its_own_input(dense, pruned, rows, monkeypatch, bfloat16, whole_vocabulary):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: bfloat16)
    memories = encode(pruned, [row.tokens for row in rows], "")
    own = corrections(dense.model, pruned, rows, memories, DECODING)
    batch = [
        distillation.DistillExample(memory, (row.text, text))
        for memory, row, text in zip(memories, rows, own, strict=True)
    ]
    likely = torch.cat([text.top_tokens for example in batch for text in example.texts]).unique()
    terms = []
    for row, example in zip(rows, batch, strict=True):
        for text in example.texts:
            predicted = pruned(input_ids=row.tokens[None], decoder_input_ids=text.prefix[None]).logits[0].softmax(-1)
            predicted /= 1 if whole_vocabulary else predicted[:, likely].sum(1, keepdim=True)
            wanted = text.top_probabilities
            terms += (wanted * (wanted / predicted.gather(1, text.top_tokens)).log()).sum(1).tolist()
    found = float(
        distillation.loss(pruned, batch, None if whole_vocabulary else [t for row in batch for t in row.texts])
    )
    assert found == pytest.approx(sum(terms) / len(terms), rel=0.05 if bfloat16 else 1e-4)


@pytest.mark.parametrize("on_dense_stream", [False, True])
@pytest.mark.shallow
def test_a_refit_hands_the_work_of_lost_neurons_to_their_twins(dense, on_dense_stream):
    for linear in stack(dense.model, "decoder").layers[1][-1].inputs:
        for tensor in linear.parameters():
            tensor[96:] = tensor[:32]
    whole = dense.size.whole()
    narrowed = Layer(1, (*whole.decoder[1].kept[:2], tuple(range(96))))
    shape = replace(whole, decoder=(whole.decoder[0], narrowed, *whole.decoder[2:]))
    inputs, prefixes = (tokenize(dense, tiny.texts(96, seed), 32) for seed in range(2))
    model, memories = cut(dense.model, shape), encode(dense.model, inputs, "")

    def error():
        padded, prefix = tiny.batch(8)
        wanted, got = (each(**padded, decoder_input_ids=prefix).logits for each in (dense.model, model))
        return float((wanted - got).square().mean())

    before = error()
    refit(dense.model, model, shape, prefixes, memories, memories if on_dense_stream else None)
    assert error() < 0.1 * before
