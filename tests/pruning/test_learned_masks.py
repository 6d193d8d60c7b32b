from dataclasses import replace

import pytest
import torch

from pytest_nash.models.operations import cut
from pytest_nash.pruning import learned_masks
from pytest_nash.pruning.nash_shape import whole_decoder_layers
from pytest_nash.training.forward import forward
from pytest_nash.training.masks import LearnedMasks
from tests import tiny


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.parametrize(("everything", "target"), [(False, 0.3), (True, 0.6)], ids=["nash", "cofi"])
@pytest.mark.shallow
def test_masks_reach_their_target(dense, tmp_path, everything, target):
    size = dense.size
    start = replace(size.whole(), decoder=whole_decoder_layers(size, 2 if everything else 1))
    model, masks = cut(dense.model, start), LearnedMasks(size, start, everything, 2 / 3, "cpu")
    budget = (1 - target) * masks.weights
    training_run = tiny.training_run(dense, tmp_path, checks=10, masks={"steps": 100, "batch_size": 2})
    learned_masks.learn(model, masks, start, budget, training_run)
    assert float(masks.sparsity()) == pytest.approx(target, abs=0.01)
    torch.testing.assert_close(model.lm_head.weight, dense.model.lm_head.weight, rtol=0, atol=0)

    _, shape = learned_masks.harden(model, masks, start, budget)
    wanted = size.sparsity(start) + target * masks.weights / size.weights
    assert size.sparsity(shape) == pytest.approx(wanted, abs=0.005)


def test_each_kept_layer_is_compared_with_the_one_that_it_came_from(dense):
    start = replace(dense.size.whole(), decoder=whole_decoder_layers(dense.size, 2, "uniform"))
    [pair] = tiny.pairs(dense, 1)
    student = cut(dense.model, start)

    def layer_outputs(model):
        decoder, seen = model.get_decoder(), []
        for block in getattr(decoder, "block", None) or decoder.layers:
            block.register_forward_hook(lambda _, args, out: seen.append(out[0] if isinstance(out, tuple) else out))
        model(input_ids=pair.input[None], decoder_input_ids=pair.prefix[None])
        return seen

    ours, theirs = layer_outputs(student), layer_outputs(dense.model)
    errors = [(ours[i] - theirs[source]).norm(dim=-1) / theirs[source].norm(dim=-1) for i, source in enumerate([0, 3])]
    wanted = sum(error.square().mean() for error in errors)
    found = learned_masks.distance(forward(student, [pair]), forward(dense.model, [pair]), start, "decoder", None)
    assert float(found) / len(pair.target) == pytest.approx(float(wanted), rel=1e-4)
