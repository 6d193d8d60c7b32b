from dataclasses import replace

import pytest
import torch

from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.models.operations import cut
from pytest_nash.pruning.both_stacks import train_both_stacks
from pytest_nash.pruning.calibration import calibrate
from pytest_nash.pruning.nash_shape import whole_decoder_layers
from pytest_nash.pruning.references import with_references
from pytest_nash.training import distillation, precision
from pytest_nash.training.joint_distillation import JointDistiller
from tests import tiny

DECODING = Decoding(max_new_tokens=8)
TEXTS = tiny.texts(4)
[REFERENCE] = tiny.texts(1, seed=5)


def trained_on(dense, shape, references, monkeypatch):
    """The examples of the first pass and of the second. The first text is held out."""
    passes = []
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    monkeypatch.setattr(JointDistiller, "train", lambda self, title, rows, *rest: passes.append(rows))
    rows = with_references(calibrate(dense.model, tokenize(dense, TEXTS, 32), DECODING), TEXTS, references)
    train_both_stacks(dense, cut(dense.model, shape), shape, rows, DECODING, EFFORTS["standard"], seed=0)
    return passes


def shallow(dense, encoder_layers, decoder_layers):
    encoder = dense.size.whole().encoder[:encoder_layers]
    return replace(dense.size.whole(), encoder=encoder, decoder=whole_decoder_layers(dense.size, decoder_layers))


def check(text, probabilities):
    wanted = probabilities.gather(1, text.top_tokens)
    torch.testing.assert_close(text.top_probabilities, wanted / wanted.sum(1, keepdim=True), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("layers", "is_capped"), [((9, 3), False), ((1, 1), True)])
def test_a_sparser_model_gets_cooler_targets_and_more_of_the_references(dense, monkeypatch, layers, is_capped):
    shape = shallow(dense, *layers)
    sparsity = dense.size.sparsity(shape)
    assert (sparsity > 0.5) == is_capped
    share = 0.5 if is_capped else sparsity

    _, [example, *_] = trained_on(dense, shape, {TEXTS[1]: REFERENCE}, monkeypatch)

    def logits(text):
        return dense.model(input_ids=example.tokens[None], decoder_input_ids=text.prefix[None]).logits[0]

    output, reference, corrected = example.texts
    check(output, (logits(output) / (1 - share)).softmax(-1))
    check(corrected, (logits(corrected) / (1 - share)).softmax(-1))
    labels = dense.tokenizer(text_target=REFERENCE, return_tensors="pt")["input_ids"][0, :8]
    assert reference.prefix[1:].tolist() == labels[:-1].tolist()
    predicted = (logits(reference) / (1 - share)).softmax(-1)
    check(reference, (1 - share) * predicted + share * torch.nn.functional.one_hot(labels, predicted.shape[1]))


@pytest.mark.shallow
def test_a_row_without_a_reference_gets_the_dense_output_in_its_place(dense, monkeypatch):
    [taught, plain, _], _ = trained_on(dense, shallow(dense, 1, 1), {TEXTS[1]: REFERENCE}, monkeypatch)
    assert [row.texts[0].prefix.equal(row.texts[1].prefix) for row in (taught, plain)] == [False, True]


@pytest.mark.shallow
def test_at_a_low_temperature_the_best_model_is_still_the_dense_one(dense, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: False)
    rows = calibrate(dense.model, tokenize(dense, TEXTS, 32), DECODING)
    examples = [distillation.DistillExample(row.memory, (row.text.at_temperature(0.5),)) for row in rows]
    cooled, plain = (float(distillation.loss(dense.model, examples, temperature=each)) for each in (0.5, 1))
    assert cooled < 0.1 * plain


@pytest.mark.shallow
def test_without_references_no_text_is_added(dense, monkeypatch):
    passes = trained_on(dense, shallow(dense, 1, 1), {}, monkeypatch)
    assert [{len(row.texts) for row in rows} for rows in passes] == [{1}, {2}]
