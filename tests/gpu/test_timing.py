"""A GPU is timed as it is deployed, and scored and pruned so that it repeats."""

from itertools import chain, repeat

import pytest
import torch

from pytest_nash.backends.native.graphs import padded_length
from pytest_nash.backends.transformers.seq2seq import Seq2SeqModel
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.model import Execution, Input
from pytest_nash.gate import rounds
from pytest_nash.hardware import latency
from pytest_nash.inference import generate
from pytest_nash.measure import speed
from pytest_nash.runner.pruning.pruner import Pruner
from tests import tiny
from tests.gpu.simulation import CUDA, NAME


def kernels():
    return torch.are_deterministic_algorithms_enabled(), torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.shallow
def test_which_kernels_each_stage_may_use(project, gpu, monkeypatch, tf32):
    seen = {}

    def watch(stage, owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: seen.setdefault(stage, set()).add(kernels()) or function(*a))

    watch("pruning", Pruner, "prune")
    watch("scoring", generate, "predict")
    watch("timing", speed.SpeedMeter, "more")
    monkeypatch.setattr(rounds, "LOOKS", rounds.LOOKS[:1])
    project.suite(generation="{max_new_tokens: 2}")
    options = ["--sparsity=0", "--nash-runtime=native", "--nash-cuda-graphs=on", *["--nash-tf32=on"] * tf32]
    run = project.run(*options, "--nash-limit=4", device="auto")
    assert seen == {"pruning": {(True, False)}, "scoring": {(True, tf32)}, "timing": {(False, tf32)}}
    assert (run.code, run.results[1]["id"].endswith("native-graphs-tf32]")) == (0, tf32)
    signature = run.results[1]["baseline"]["content"]["signature"]
    assert (signature["gpu"], signature["effort"], signature["kernels"]) == (NAME, "standard", "default")


def test_tf32_needs_a_gpu(project):
    run = project.run("--nash-tf32=on")
    assert run.code and "--nash-tf32=on needs a GPU" in run.text


@pytest.mark.parametrize(
    ("times", "calls"), [([9, 5, 2, 1, 1.01, 1.02], 6), ([1, 1, 1], 3), ([1, 2] * 9, 12), ([60, 60, 60], 2)]
)
def test_warming_up_lasts_until_the_time_is_stable(monkeypatch, times, calls):
    script, made = chain(times, repeat(1)), []
    monkeypatch.setattr(latency, "seconds", lambda work, device: work() or next(script) / 10)
    latency.warm_up(lambda: made.append(1), CUDA)
    latency.warm_up(lambda: made.append(1), torch.device("cpu"))
    assert len(made) == calls


@pytest.mark.parametrize("family", ["t5"])
def test_no_graph_is_captured_after_a_first_call(dense, gpu):
    model = Seq2SeqModel(dense, Execution(runtime="native", cuda_graphs=True), device="cuda:0")
    answer = model.deployed(Decoding(max_input_tokens=90, max_new_tokens=2))
    answer([Input("bal")])
    assert gpu.counts["captures"] == 3
    for words in (5, 200, 40, 70):
        answer([Input(" ".join(tiny.WORDS[word % 7] for word in range(words)))])
    assert gpu.counts["captures"] == 3


def test_few_padded_lengths_cover_every_input():
    padded = {length: padded_length(length) for length in range(1, 4097)}
    assert all(length <= longer <= max(length + 31, 1.25 * length) for length, longer in padded.items())
    assert set(padded.values()) == {padded[length] for length in padded.values()}
    assert len({padded[length] for length in range(1, 513)}) == 12
