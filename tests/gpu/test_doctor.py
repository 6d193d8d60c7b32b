import re
import socket
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock, patch

import ctranslate2
import pytest
import torch

from pytest_nash.backends.ctranslate2 import bounded_int8
from pytest_nash.backends.native import decoder
from pytest_nash.commands.doctor import trials
from pytest_nash.hardware import latency
from pytest_nash.models import random_model
from pytest_nash.pruning import latency_probe
from tests import preambles, tiny
from tests.gpu.simulation import NAME, simulated_gpu

# As on a runner that has only torch, transformers and our lightest dependencies, and no network.
BARE = f"""
{preambles.NO_GARBAGE_COLLECTION}
import socket, sys
sys.modules |= dict.fromkeys(["datasets", "nltk", "rouge_score", "ctranslate2", "peft", "xdist"])
socket.socket.connect = lambda *address: sys.exit("it tried the network")
{preambles.FIXED_FORECAST}
{preambles.SHORT_WAITS}
from pytest_nash.commands.app import app
from pytest_nash.commands.doctor import trials
from pytest_nash.models import random_model
from pytest_nash.pruning import latency_probe
config = random_model.config
random_model.config = lambda family: config(family) if family == "bart" else config(family, num_layers=2)
trials.TRAINING_ROWS = 8
latency_probe.ROUNDS = 1
app()
"""


def shallow_config(family, **changes):
    return tiny.config(family, **tiny.two_layers(family), **changes)


def lines(output, status):
    return dict(re.findall(rf"^  {status} +(.+?)  +(.*)$", output, re.MULTILINE))


@pytest.fixture
def doctor(empty_project, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", Mock(side_effect=AssertionError("it tried the network")))
    return lambda *options: empty_project.nash("doctor", "--cache=cache", *options)


@pytest.fixture
def only(monkeypatch):
    """Of the trials, run those with this in their titles."""

    def choose(word):
        for name in ("run_checks", "pruning"):
            every = getattr(trials.DeviceChecks, name)
            monkeypatch.setattr(
                trials.DeviceChecks, name, lambda self, every=every: (t for t in every(self) if word in t[0])
            )

    return choose


@pytest.mark.early
def test_on_a_cpu_it_says_what_is_not_installed_and_goes_on(tmp_path):
    command = [sys.executable, "-c", BARE, "doctor", "--device=cpu", f"--cache={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    skipped, passed = lines(done.stdout, "skipped"), lines(done.stdout, "ok")
    assert skipped["datasets"].endswith("pip install datasets") and skipped["WordNet"].endswith("pip install nltk")
    assert skipped["T5, ctranslate2, int8"].endswith("pip install ctranslate2") and "a LoRA adapter" in skipped
    assert {"cofi, at quick effort", "a suite, scored and timed"} < passed.keys()


@pytest.mark.early
def test_every_path_passes_on_the_simulated_gpu(doctor, monkeypatch):
    monkeypatch.setattr(latency, "MOST_WARM_UPS", 1)
    monkeypatch.setattr(latency_probe, "ROUNDS", 1)
    monkeypatch.setattr(random_model, "config", shallow_config)
    monkeypatch.setattr(trials, "TRAINING_ROWS", 8)
    monkeypatch.setattr(trials, "GREEDY", replace(trials.GREEDY, max_new_tokens=4))
    with simulated_gpu(bfloat16=True) as gpu:
        result = doctor()
    assert (result.exit_code, lines(result.output, "FAILED")) == (0, {})
    passed = lines(result.output, "ok")
    assert passed["GPU"].startswith(NAME) and passed["training"] == "in bfloat16" and gpu.counts["captures"]
    assert {"clock against CUDA events", "T5, native-graphs, TF32", "T5, ctranslate2, float16"} < passed.keys()
    assert lines(result.output, "skipped").keys() <= {"WordNet"}


def test_a_converted_folder_is_compared_with_its_source(doctor, only, monkeypatch):
    only("int8")
    monkeypatch.setattr(bounded_int8, "LARGEST", 1)
    assert (
        "disagrees with the CPU in float32" in lines(doctor("--device=cpu").output, "FAILED")["T5, ctranslate2, int8"]
    )


def test_a_clock_that_does_not_wait_for_the_gpu_fails(doctor, gpu, only, monkeypatch):
    only("no trial")
    monkeypatch.setattr(latency, "synchronize", lambda device: None)
    result = doctor()
    [(title, detail)] = lines(result.output, "FAILED").items()
    assert (result.exit_code, title) == (1, "clock against CUDA events") and "speed gates would be wrong" in detail


def test_wrong_arithmetic_fails_and_a_crash_names_its_place(doctor, gpu, only, monkeypatch):
    def attend(queries, *args, **options):
        if queries.is_cuda and queries.dtype == torch.float16:
            raise RuntimeError("CUDA error: no kernel image is available")
        return stock(queries, *args, **options) * (-1 if queries.is_cuda and queries.dtype == torch.float32 else 1)

    only("T5, native, ")
    stock = decoder.scaled_dot_product_attention
    monkeypatch.setattr(decoder, "scaled_dot_product_attention", attend)
    result = doctor()
    failed = lines(result.output, "FAILED")
    assert failed["T5, native, float32"].startswith("it disagrees with the CPU in float32")
    assert re.match(r"RuntimeError in backends/native/decoder.py:\d+: CUDA error", failed["T5, native, float16"])
    assert result.exit_code == 1 and "T5, native, bfloat16" in lines(result.output, "ok")


@pytest.mark.shallow
def test_missing_cublas_names_its_package_before_anything_is_pruned(project, doctor, gpu, only):
    only("ctranslate2")
    missing = RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")
    with patch.object(ctranslate2, "Translator", **{"return_value.translate_batch.side_effect": missing}):
        [(title, detail)] = lines(doctor().output, "FAILED").items()
        run = project.run("--nash-candidate-runtime=ctranslate2", device="cuda")
    assert title == "CTranslate2 on the device" and "pip install nvidia-cublas-cu12" in detail
    assert run.code and detail in run.text and not (project.path / "cache/models").exists()


def test_an_absent_gpu_or_a_cache_that_cannot_be_written(doctor, empty_project, only):
    only("no trial")
    assert doctor("--device=cuda:99").exit_code == 2
    empty_project.write("cache", "a file")
    assert "cannot be written" in lines(doctor("--device=cpu").output, "FAILED")["cache"]
