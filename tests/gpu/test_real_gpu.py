"""What only a real GPU can show, on a random model of t5-base's shape."""

import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import pytest
import torch

from pytest_nash.backends.native.runtime import NativeRuntime
from pytest_nash.backends.transformers.generation import fixed_length_work
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import EFFORTS
from pytest_nash.hardware import gpu_load, memory
from pytest_nash.hardware.contention import Load
from pytest_nash.hardware.halving import Halving
from pytest_nash.hardware.latency import seconds
from pytest_nash.hardware.modes import as_deployed, repeatable
from pytest_nash.models import checkpoint
from pytest_nash.pruning import nash
from tests import tiny
from tests.project import jsonl

pytestmark = pytest.mark.gpu
T5_BASE = {"d_model": 768, "d_kv": 64, "d_ff": 3072, "num_heads": 12, "num_layers": 12, "vocab_size": 32128}
WORDS = [*tiny.WORDS, *(f"w{i}" for i in range(T5_BASE["vocab_size"] - len(tiny.WORDS) - 3))]
CUDA = torch.device("cuda", 0)
# It holds the GPU's memory, and works once its input is closed.
NEIGHBOUR = """
import sys, time, torch
matrix = torch.randn(4096, 4096, device="cuda")
print((matrix @ matrix).sum().item(), flush=True)
sys.stdin.read()
start = time.monotonic()
while time.monotonic() < start + 1:
    (matrix @ matrix).sum().item()
print(flush=True)
while True:
    (matrix @ matrix).sum().item()
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("base"), tiny.model("t5", **T5_BASE), WORDS)


@pytest.mark.parametrize(
    "form",
    [
        "--nash-dtype=float32",
        "--nash-dtype=bfloat16",
        "--nash-dtype=float16",
        "--nash-dtype=bfloat16 --nash-runtime=native --nash-cuda-graphs=on",
        "--nash-dtype=int8 --nash-runtime=ctranslate2",
    ],
)
def test_the_whole_gate(empty_project, base, form):
    rows = [{"text": text, "target": text} for text in tiny.texts(64, longest=100)]
    empty_project.write("suites/train.jsonl", jsonl(rows[:48]))
    empty_project.write("suites/validation.jsonl", jsonl(rows[48:]))
    empty_project.suite(generation="{max_new_tokens: 16}")
    options = {"model": base, "device": "auto"}
    stored = empty_project.run(*form.split(), "--nash-update", **options)
    assert (stored.code, stored.verdicts) == (0, ["new", "new"])
    signature = stored.results[1]["baseline"]["content"]["signature"]
    assert (signature["gpu"], signature["effort"]) == (torch.cuda.get_device_name(CUDA), "standard")
    assert stored.results[0]["sparsity"]["achieved"] == pytest.approx(0.6, abs=0.005)
    afresh = empty_project.quality(*form.split(), "--nash-strict", "--nash-cache=other", **options)
    assert afresh.verdicts == ["pass"]


def test_pruning_twice_gives_one_model(base):
    dense = checkpoint.load(base, CUDA)
    with repeatable():
        first, second = (
            nash.prune(dense, tiny.texts(48), Decoding(max_new_tokens=16), 0.6, EFFORTS["quick"]) for _ in range(2)
        )
    assert first.fingerprint() == second.fingerprint()


@contextmanager
def short_of_memory(work):
    """Leave this process half of the memory that `work` needs."""
    memory.release()
    torch.cuda.reset_peak_memory_stats(CUDA)
    before = torch.cuda.memory_reserved(CUDA)
    work()
    allowed = (before + torch.cuda.max_memory_reserved(CUDA)) / 2
    memory.release()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info(CUDA)[1], CUDA)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, CUDA)


@pytest.mark.parametrize("graphs", [False, True])
def test_a_batch_that_does_not_fit_is_halved_and_gets_the_same_tokens(base, graphs):
    model, decoding = checkpoint.load(base, CUDA).model, Decoding(max_new_tokens=4)
    rows = list(torch.randint(3, 1000, (64, 512), generator=torch.Generator().manual_seed(0)).to(CUDA))

    def decode(runtime, part):
        return runtime.decode(runtime.encode(part), decoding)

    wanted, halving = [], Halving("generating")
    with repeatable(), short_of_memory(lambda: wanted.extend(decode(NativeRuntime(model, graphs), rows))):
        parts = list(halving.parts(partial(decode, NativeRuntime(model, graphs)), rows))
    assert len(parts) > 1
    assert [tokens for part in parts for tokens in part] == wanted


def test_timing_agrees_with_cuda_events_and_leaves_out_queued_work(base):
    generate = fixed_length_work(
        TransformersRuntime(checkpoint.load(base, CUDA).model), [torch.arange(3, 131, device=CUDA)] * 8, 16, Decoding()
    )
    matrix = torch.randn(8192, 8192, device=CUDA)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def queue_work():
        for _ in range(20):
            matrix @ matrix

    def work():
        start.record()
        generate()
        queue_work()  # still running when this returns
        end.record()

    work()
    queue_work()
    assert seconds(work, CUDA) == pytest.approx(start.elapsed_time(end) / 1000, rel=0.05)


def test_the_doctor_finds_nothing_wrong(empty_project):
    result = empty_project.nash("doctor", "--device=cuda", "--cache=cache")
    assert result.exit_code == 0, result.output


def test_a_busy_neighbour_is_seen_and_an_idle_one_is_not():
    matrix = torch.randn(8192, 8192, device=CUDA)
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            for _ in range(20):
                matrix @ matrix
            assert gpu_load.look(CUDA) == Load()
            other.stdin.close()
            other.stdout.readline()
            assert gpu_load.look(CUDA) == Load(gpu_load.BUSY)
        finally:
            other.kill()


def test_convolutions_are_in_float32_unless_tf32_is_asked_for():
    torch.manual_seed(0)
    features, weight = torch.randn(8, 512, 3000, device=CUDA), torch.randn(512, 512, 3, device=CUDA)
    exact = torch.conv1d(features.double(), weight.double())

    def error(tf32):
        with as_deployed(tf32):
            return float((torch.conv1d(features, weight) - exact).norm() / exact.norm())

    assert error(tf32=False) < 1e-5 < error(tf32=True)
