"""Running short of the simulated GPU's memory, and not wasting it."""

import gc
from dataclasses import replace

import pytest
import torch

from pytest_nash.backends import folder
from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import tokenize
from pytest_nash.config.settings import Settings
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.model import CHECKPOINT, Execution, ModelSpec
from pytest_nash.core.recipe import Recipe
from pytest_nash.models import checkpoint
from pytest_nash.models.operations import cast, cut
from pytest_nash.pruning.calibration import calibrate
from pytest_nash.runner.session import Session
from pytest_nash.suite.loader import load_suite
from tests import tiny
from tests.gpu.simulation import CUDA

DECODING = Decoding(max_new_tokens=3)
pytestmark = pytest.mark.parametrize("family", ["flan-t5"])


def size_of(model):
    return sum(weight.nbytes for weight in model.parameters())


def test_calibration_halves_its_batch_until_it_fits(dense, gpu, capsys):
    texts = tiny.texts(16, longest=60)
    wanted = calibrate(dense.model, tokenize(dense, texts, 64), DECODING)
    dense.model.to(CUDA)
    calibrate(dense.model, inputs := tokenize(dense, texts, 64), DECODING)
    gpu.capacity = (gpu.allocated + gpu.peak) // 2
    for row, whole in zip(calibrate(dense.model, inputs, DECODING), wanted, strict=True):
        torch.testing.assert_close(row.text.top_probabilities.cpu(), whole.text.top_probabilities, atol=1e-4, rtol=0)
    assert "writing calibration targets with 16 rows at once, so the batch was halved to 8" in capsys.readouterr().err


def test_a_capture_that_runs_out_of_memory_is_closed_and_can_be_tried_again(dense, gpu):
    def run_out(name, args):
        if gpu.graph is not None:
            raise torch.OutOfMemoryError("CUDA out of memory")

    runtime = NativeRuntime(dense.model.to(CUDA), graphs=True)
    memories, gpu.on_kernel = runtime.encode(tokenize(dense, tiny.texts(4), 64)), run_out
    with pytest.raises(torch.OutOfMemoryError):
        runtime.decode(memories, DECODING)
    gpu.on_kernel = None
    assert runtime.decode(memories[:2], DECODING) == NativeRuntime(dense.model).decode(memories[:2], DECODING)


def test_a_dropped_runtime_frees_its_graphs_at_once(dense, gpu):
    rows, before = tokenize(replace(dense, model=dense.model.to(CUDA)), tiny.texts(4), 64), gpu.allocated
    gc.disable()
    try:
        runtime = NativeRuntime(dense.model, graphs=True)
        runtime.decode(runtime.encode(rows), DECODING)
        del runtime
        assert gpu.allocated == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("execution", "share"), [(Execution(), 1), (Execution("bfloat16"), 0.5), (Execution("int8", "ctranslate2"), 0)]
)
def test_loading_puts_one_form_on_the_device_and_reads_nothing_back(dense, folders, family, gpu, execution, share):
    model = folder.load(ModelSpec(CHECKPOINT, str(folders[family]), execution), Environment("cuda:0", {}, {}, "quick"))
    assert (gpu.peak, gpu.counts["waits"]) == (share * size_of(dense.model), 0)
    assert model.info.fingerprint == dense.fingerprint()


def test_a_model_in_bfloat16_has_a_fingerprint(dense):
    halved = replace(dense, model=cast(dense.model, torch.bfloat16))
    before = halved.fingerprint()
    halved.model.lm_head.weight[0, 0] += 1
    assert len({dense.fingerprint(), before, halved.fingerprint()}) == 3


def test_cutting_copies_only_what_is_kept(dense, gpu):
    whole = dense.size.whole()
    model = cut(dense.model.to(CUDA), replace(whole, encoder=whole.encoder[:1], decoder=whole.decoder[:1]))
    assert gpu.peak <= size_of(dense.model) + 1.05 * size_of(model)
    assert set(model.parameters()).isdisjoint(dense.model.parameters())


def test_the_float32_model_is_on_the_device_only_while_it_is_pruned(project, family, gpu):
    half, home = Execution("bfloat16"), project.path
    model, recipe = ModelSpec(CHECKPOINT, str(home / "tiny"), half), Recipe(execution=half)
    session = Session(Settings(home, home, home / "cache", model, (recipe,), effort="quick"))
    project.suite(generation="{max_new_tokens: 2}")
    pruned = session.models.source(load_suite(home / "suites/toy.yaml"), recipe).model()
    gc.collect()
    held = size_of(session.models.first.checkpoint.model) + size_of(pruned.checkpoint.model)
    assert held <= gpu.allocated <= 1.1 * held < size_of(checkpoint.load(home / "tiny").model)
