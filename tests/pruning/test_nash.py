from dataclasses import replace

import pytest
import torch

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.models.operations import cut
from pytest_nash.pruning import nash
from pytest_nash.training import distillation, precision, state_distillation
from tests import tiny

DECODING = Decoding(max_new_tokens=8)
BRIEF = {"rows": 16, "epochs": 2, "importance_tokens": 40}


def prune(dense, sparsity=0.5, rows=48, **effort):
    return nash.prune(dense, tiny.texts(rows), DECODING, sparsity, replace(EFFORTS["quick"], **effort))


def divergence(dense, model):
    """From the dense model, on inputs that pruning never saw."""
    inputs = dense.tokenizer(tiny.texts(32, seed=9), padding=True, return_tensors="pt", return_token_type_ids=False)
    prefix = dense.model.generate(**inputs, max_new_tokens=8)
    wanted, got = (m(**inputs, decoder_input_ids=prefix).logits.log_softmax(-1) for m in (dense.model, model))
    return float((wanted.exp() * (wanted - got)).sum(-1).mean())


def test_recovery_beats_the_bare_cut(dense):
    pruned = prune(dense)
    assert [layer.source for layer in pruned.shape.decoder] == [0, 3]
    assert dense.size.sparsity(pruned.shape) == pytest.approx(0.5, abs=0.005)
    assert divergence(dense, pruned.model) < 0.7 * divergence(dense, cut(dense.model, pruned.shape))


@pytest.mark.shallow
def test_pruning_twice_gives_one_model_and_spares_the_dense_one(dense):
    before = dense.fingerprint()
    assert prune(dense, **BRIEF).fingerprint() == prune(dense, **BRIEF).fingerprint()
    assert dense.fingerprint() == before


@pytest.mark.shallow
def test_references_are_learned_where_rows_have_them(dense, monkeypatch):
    monkeypatch.setattr(state_distillation, "STATES_WEIGHT", 0)  # a random model's states would drown the tokens
    texts, [reference] = tiny.texts(48), tiny.texts(1, seed=5)
    inputs = dense.tokenizer(tiny.texts(8, seed=9), padding=True, return_tensors="pt", return_token_type_ids=False)
    labels = dense.tokenizer(text_target=[reference] * 8, return_tensors="pt")["input_ids"][:, :8].contiguous()
    plain, taught = (
        nash.prune(dense, texts, DECODING, 0.5, replace(EFFORTS["quick"], epochs=16), references=references).model
        for references in ({}, dict.fromkeys(texts[:40], reference))
    )
    assert taught(**inputs, labels=labels).loss < 0.9 * plain(**inputs, labels=labels).loss


def test_sparsity_zero_changes_nothing(dense):
    pruned = prune(dense, 0)
    torch.testing.assert_close(pruned.model.state_dict(), dense.model.state_dict(), atol=0, rtol=0)


def test_a_short_run_takes_larger_steps():
    assert [distillation.peak_rate(steps) for steps in (0, 48, 384, 2400)] == pytest.approx(
        [0.006, 0.004, 0.002, 0.002]
    )


@pytest.mark.parametrize("trains_encoder", [False, True])
def test_two_rows_and_a_nearly_empty_encoder_still_give_a_model(dense, trains_encoder):
    pruned = prune(dense, 0.85, rows=2, trains_encoder=trains_encoder)
    assert any(not layer.kept[0] for layer in pruned.shape.encoder)
    assert torch.tensor(divergence(dense, pruned.model)).isfinite()


@pytest.mark.parametrize("trains_encoder", [False, True])
@pytest.mark.shallow
def test_harmful_training_is_undone(dense, monkeypatch, trains_encoder):
    monkeypatch.setattr(distillation, "PEAK_RATE", 0)
    untrained = prune(dense, **BRIEF, trains_encoder=trains_encoder).fingerprint()
    monkeypatch.setattr(distillation, "PEAK_RATE", 1000)
    assert prune(dense, **BRIEF, trains_encoder=trains_encoder).fingerprint() == untrained


def encoder_error(dense, model):
    inputs = dense.tokenizer(tiny.texts(32, seed=9), padding=True, return_tensors="pt", return_token_type_ids=False)
    wanted, got = (each.get_encoder()(**inputs).last_hidden_state for each in (dense.model, model))
    return float((wanted - got)[inputs["attention_mask"].bool()].square().mean())


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.shallow
def test_training_both_stacks_brings_the_encoder_nearer_to_the_dense_one(dense, monkeypatch, bfloat16):
    monkeypatch.setattr(precision, "has_bfloat16", lambda _: bfloat16)
    before = dense.fingerprint()
    effort = {"exact_tokens": 40, "importance_tokens": 100, "epochs": 2}
    alone, both = (prune(dense, 0.7, trains_encoder=each, **effort) for each in (False, True))
    assert alone.shape == both.shape
    assert encoder_error(dense, both.model) < encoder_error(dense, alone.model)
    assert divergence(dense, both.model) < 0.7 * divergence(dense, cut(dense.model, both.shape))
    assert dense.fingerprint() == before
