"""A GPU computes what the CPU does. These run on the simulation, and on a real GPU where there is one."""

import copy
from dataclasses import replace

import pytest
import torch

from pytest_nash.backends import folder
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.environment import Environment
from pytest_nash.core.latency_table import LatencyTable, StackLatency
from pytest_nash.core.model import Execution, ModelSpec
from pytest_nash.core.recipe import Goal
from pytest_nash.hardware.modes import repeatable
from pytest_nash.models import checkpoint
from pytest_nash.models.operations import cast, cut
from pytest_nash.pruning import adaptive, cofi, nash
from pytest_nash.training.optimizer import Group, Optimizer
from tests import models_in_use, tiny, tiny_decoder
from tests.backends.native.test_native import end_early
from tests.gpu.comparisons import SHARE_OF_SPREAD, assert_near, check_decoding

DECODING = Decoding(max_new_tokens=4)
TABLE = LatencyTable(1, StackLatency(1, (1, 1), (1, 0.05)), StackLatency(1, (1, 1, 1), (2, 2, 0.1)))
STAGES = {"masks": {"steps": 2, "batch_size": 4}, "final": {"steps": 2, "batch_size": 4}, "dropout": 0, "checks": 1}
BRIEF = {name: replace(effort, epochs=1) for name, effort in EFFORTS.items()}
METHODS = {
    "nash": lambda dense, home: nash.prune(dense, tiny.texts(18), DECODING, 0.6, BRIEF["quick"]),
    "adaptive": lambda dense, home: adaptive.prune(
        dense, tiny.texts(18), DECODING, Goal(0.5), TABLE, BRIEF["standard"]
    ),
    "paper": lambda dense, home: nash.learn(tiny.training_run(dense, home, **STAGES), 0.6, 1),
    "cofi": lambda dense, home: cofi.prune(tiny.training_run(dense, home, **STAGES), 0.3),
}


@pytest.mark.parametrize("dtype", SHARE_OF_SPREAD)
@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.shallow
def test_the_native_loops_logits(dense, cuda, graphs, dtype):
    check_decoding(dense, cuda, graphs, dtype)


@pytest.mark.parametrize("dtype", SHARE_OF_SPREAD)
def test_a_pruned_models_logits_under_transformers(dense, cuda, dtype):
    def logits(model):
        loaded, runtime = replace(dense, model=model), TransformersRuntime(model)
        inputs, prefixes = (tokenize(loaded, tiny.texts(3, seed), 64) for seed in range(2))
        return runtime.logits(runtime.encode(inputs), prefixes).values

    pruned = cut(dense.model, tiny.random_shape(dense.size, seed=1))
    with repeatable():
        assert_near(
            logits(cast(copy.deepcopy(pruned), getattr(torch, dtype)).to(cuda)), logits(pruned), SHARE_OF_SPREAD[dtype]
        )


@pytest.mark.parametrize("family", ["flan-t5"])
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.shallow
def test_rows_that_end_between_two_reads_get_generates_tokens(dense, cuda, beams):
    end_early(dense.model, rows := tokenize(dense, tiny.texts(9), 64))
    decoding = Decoding(max_new_tokens=9, num_beams=beams, no_repeat_ngram_size=2)
    wanted = TransformersRuntime(dense.model).decode(rows, decoding)
    assert len(set(map(len, wanted))) > 1
    for graphs in (False, True):
        native = NativeRuntime(dense.model.to(cuda), graphs)
        with repeatable():
            assert native.decode(native.encode([row.to(cuda) for row in rows]), decoding) == wanted


@pytest.mark.parametrize("family", ["flan-t5"])
def test_a_seed_gives_the_cpus_sample(dense, cuda):
    end_early(dense.model, rows := tokenize(dense, tiny.texts(4), 64))
    decoding, seeds = Decoding(max_new_tokens=6, temperature=1), range(len(rows))
    wanted = TransformersRuntime(dense.model).decode(rows, decoding, seeds=seeds)
    assert wanted != TransformersRuntime(dense.model).decode(rows, replace(decoding, temperature=0))
    for graphs in (False, True):
        native = NativeRuntime(dense.model.to(cuda), graphs)
        with repeatable():
            assert native.decode(native.encode([row.to(cuda) for row in rows]), decoding, seeds=seeds) == wanted


@pytest.mark.parametrize(
    ("method", "family"), [("nash", "t5"), ("nash", "bart"), ("adaptive", "bart"), ("paper", "flan-t5"), ("cofi", "t5")]
)
def test_a_method_makes_the_cpus_model(shallow_folders, family, method, tmp_path, float32_training, cuda):
    saved = shallow_folders[family]
    with repeatable():
        wanted, found = (METHODS[method](checkpoint.load(saved, d), tmp_path / str(d)) for d in ("cpu", cuda))
    assert (found.model.device, found.shape) == (cuda, wanted.shape)
    inputs, prefix = tiny.batch()
    assert_near(*(each.model.cpu()(**inputs, decoder_input_ids=prefix).logits for each in (found, wanted)), 0.02)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_decoder_only_model_scores_as_on_the_cpu(cuda, tmp_path, architecture):
    saved = tiny_decoder.save(tmp_path, tiny_decoder.model(architecture))
    spec, texts = (
        replace(ModelSpec.parse(str(saved), Execution()), role="alone"),
        (tiny.texts(5), tiny.texts(5, seed=1)),
    )
    models = folder.load(spec, Environment(str(cuda), {}, {}, "quick")), models_in_use.load(saved)
    with repeatable():
        found, wanted = (models_in_use.predictions(model, *texts, max_new_tokens=5, stop=("del",)) for model in models)
    assert [row.output for row in found] == [row.output for row in wanted]
    assert [row.target_loss for row in found] == pytest.approx([row.target_loss for row in wanted], abs=1e-3)


def test_one_fused_step_is_adam_at_each_weights_own_rate(cuda):
    torch.manual_seed(0)
    start, scales, gradients = torch.randn(3, 5), [0.01, 1, 30], torch.randn(4, 3, 5)
    ours, theirs = ([torch.nn.Parameter(row.to(device, copy=True)) for row in start] for device in (cuda, "cpu"))
    fused = Optimizer([Group(ours, 0.1, scales=scales)], (0.9, 0.98))
    groups = [{"params": [weight], "lr": 0.05 * scale} for weight, scale in zip(theirs, scales, strict=True)]
    stock = torch.optim.Adam(groups, betas=(0.9, 0.98))
    for step in gradients:
        for weight, gradient in zip([*ours, *theirs], [*step, *step], strict=True):
            weight.grad = gradient.to(weight.device, copy=True)
        fused.step(0.5)
        stock.step()
    torch.testing.assert_close([weight.detach().cpu() for weight in ours], [weight.detach() for weight in theirs])
