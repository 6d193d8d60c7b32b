import copy
from dataclasses import replace

import pytest
import torch

from pytest_nash.core.shape import ModelSize, StackSize
from pytest_nash.models import attention, checkpoint
from pytest_nash.models.operations import cut
from pytest_nash.pruning.learned_masks import harden, rounded, within
from pytest_nash.pruning.nash_shape import whole_decoder_layers
from pytest_nash.training.forward import forward
from pytest_nash.training.masks import BOUND, LearnedMasks
from tests import tiny

T5_BASE = ModelSize(*(StackSize(12, 12, 3072, 4 * 768 * 64, 2 * 768, attentions) for attentions in (1, 2)), 768)


def random_masks(size, start, everything, seed):
    masks = LearnedMasks(size, start, everything, 2 / 3, "cpu")
    masks.logits.uniform_(-BOUND, BOUND, generator=torch.Generator().manual_seed(seed))
    return masks


def stock_logits(model, pairs):
    return torch.cat(
        [model(input_ids=pair.input[None], decoder_input_ids=pair.prefix[None]).logits[0] for pair in pairs]
    )


@pytest.mark.parametrize("attend", [attention.row_by_row, attention.padded])
def test_the_training_pass_equals_transformers(dense, attend, monkeypatch):
    monkeypatch.setattr(attention, "row_by_row", attend)
    pairs = tiny.pairs(dense, 5)
    for model in (dense.model, cut(dense.model, tiny.random_shape(dense.size, 1))):
        torch.testing.assert_close(forward(model, pairs).logits, stock_logits(model, pairs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["nash", "cofi"])
def test_the_cut_model_matches_the_masked_one_and_survives_saving(dense, method, tmp_path):
    size, pairs = dense.size, tiny.pairs(dense, 4)
    for seed, choice in enumerate(["uniform", "lowest", "highest"] * 2):
        start = replace(size.whole(), decoder=whole_decoder_layers(size, 2 if method == "nash" else 4, choice))
        model, masks = cut(dense.model, start), random_masks(size, start, method == "cofi", seed)
        budget = masks.weights * (1 - float(masks.sparsity()))
        wanted = forward(model, pairs, within(rounded(size, start, masks.chances(), budget), masks.means())).logits
        model, shape = harden(copy.deepcopy(model), masks, start, budget)
        torch.testing.assert_close(stock_logits(model, pairs), wanted, atol=1e-4, rtol=0)

        linears = [m for m in model.modules() if isinstance(m, torch.nn.Linear) and m is not model.lm_head]
        assert size.sparsity(shape) == pytest.approx(1 - sum(m.weight.numel() for m in linears) / size.weights)
        assert (model.lm_head.weight.shape[1] < size.width) == (method == "cofi")
        replace(dense, model=model, shape=shape).save(tmp_path / str(seed))
        loaded = checkpoint.load(tmp_path / str(seed)).model
        torch.testing.assert_close(stock_logits(loaded, pairs), wanted, atol=1e-4, rtol=0)
        tied = [each.lm_head.weight is each.get_input_embeddings().weight for each in (dense.model, loaded)]
        assert tied[0] == tied[1]


def test_chances_means_and_sparsity_are_those_of_the_samples(dense):
    masks = random_masks(dense.size, dense.size.whole(), True, 0)
    samples = [masks.sample(seed) for seed in range(1500)]
    hidden = torch.stack([sample.hidden for sample in samples])
    torch.testing.assert_close((hidden > 0).float().mean(0), masks.chances().hidden, atol=0.05, rtol=0)
    torch.testing.assert_close(hidden.mean(0), masks.means().hidden, atol=0.05, rtol=0)

    def kept(sample):
        total = 0
        for side, own in sample.stacks.items():
            size = getattr(dense.size, side)
            for units, whole in own:
                each = size.head_weights if len(units) == size.heads else size.neuron_weights
                total += each * int((units * whole).count_nonzero())
        return total * float((sample.hidden > 0).float().mean()) / dense.size.weights

    assert 1 - sum(map(kept, samples)) / len(samples) == pytest.approx(float(masks.sparsity()), abs=0.01)


@pytest.mark.parametrize("sparsity", [0.02, 0.3, 0.6, 0.95])
def test_rounding_meets_any_target_with_round_widths(sparsity):
    start = T5_BASE.whole()
    for seed in range(3):
        chances = random_masks(T5_BASE, start, True, seed).chances()
        shape = rounded(T5_BASE, start, chances, (1 - sparsity) * T5_BASE.weights)
        assert T5_BASE.sparsity(shape) == pytest.approx(sparsity, abs=0.005)
        assert {len(layer.kept[-1]) % 64 for layer in shape.encoder + shape.decoder} == {0}
        assert T5_BASE.kept_width(shape) % 8 == 0


def test_rounding_keeps_what_is_open(dense):
    start = dense.size.whole()
    masks = LearnedMasks(dense.size, start, True, 2 / 3, "cpu")
    chances = masks.chances()
    chances.stacks["encoder"].heads[1, 0, 2] = chances.stacks["decoder"].sublayers[3, 1] = 0.05
    budget = dense.size.weights - 5 * dense.size.encoder.head_weights
    shape = rounded(dense.size, start, chances, budget)
    assert (shape.encoder[1].kept[0], shape.decoder[3].kept[1]) == ((0, 1, 3), ())
    assert (1 - dense.size.sparsity(shape)) * dense.size.weights == pytest.approx(budget)
