import resource
import subprocess
import sys

import psutil
import pytest
import torch

from pytest_nash.backends.transformers.generation import fixed_length_work
from pytest_nash.backends.transformers.runtime import TransformersRuntime
from pytest_nash.core.decoding import Decoding
from pytest_nash.hardware import contention
from pytest_nash.hardware.contention import CpuTimes
from pytest_nash.hardware.latency import paired_round, paired_rounds, seconds
from tests import tiny


def test_a_model_that_stops_at_once_still_decodes_every_step():
    model, steps = tiny.model("bart"), []
    model.final_logits_bias[0, 1] = 100
    model.lm_head.register_forward_hook(lambda *_: steps.append(1))
    fixed_length_work(TransformersRuntime(model), [torch.tensor([5, 6, 1])], 9, Decoding())()
    assert len(steps) == 9


def test_the_driver_sees_only_the_pruned_round():
    calls = []

    def driver(timed):
        calls.extend(["driver"])
        calls.append(timed())

    timing = paired_round(lambda: calls.append("dense"), lambda: calls.append("pruned"), torch.device("cpu"), driver)
    assert calls == ["dense", "driver", "pruned", timing.candidate]


@pytest.mark.parametrize(
    ("busy", "stolen", "cores", "cause"),
    [(4.1, 0, 2, None), (5, 0, 2, "other processes"), (4, 1, 2, "the host"), (10, 0, 64, None), (99, 0, 64, "other")],
)
def test_contention_is_foreign_time_beyond_the_spare_cores(busy, stolen, cores, cause):
    found = contention.between(CpuTimes(0, 0, 0, 0, cores), CpuTimes(2, 4, busy, stolen, cores), threads=2).disturbance
    assert found.startswith(cause) if cause else found is None


def test_a_real_neighbour_is_noticed():
    spin = "import time\nwhile time.process_time() < 0.6: pass"
    before = contention.read()
    subprocess.run([sys.executable, "-c", spin], check=True)
    assert contention.between(before, contention.read(), threads=psutil.cpu_count()).disturbance is not None


def test_the_models_take_turns_to_go_first():
    calls = []
    rounds = paired_rounds(lambda: calls.append("d"), lambda: calls.append("p"), torch.device("cpu"), lambda f: f())
    for _ in range(4):
        next(rounds)
    assert "".join(calls) == "dppddppd"


def test_no_depth_of_the_caller_makes_the_work_map_frames():
    """Each crossing of a chunk's edge would be a page fault."""

    def below(depth, then):
        return below(depth - 1, then) if depth else then()

    def work():
        for _ in range(200):
            below(20, int)

    def faults(depth):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        below(depth, lambda: seconds(work, torch.device("cpu")))
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    assert max(min(faults(depth), faults(depth)) for depth in range(0, 300, 10)) < 100
