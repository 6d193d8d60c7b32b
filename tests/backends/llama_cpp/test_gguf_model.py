"""A GGUF file as a model, under a real `llama-server`."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest
import requests

from pytest_nash.backends.external import child, replies
from pytest_nash.backends.llama_cpp import server
from pytest_nash.backends.llama_cpp.files import GgufFile
from pytest_nash.backends.llama_cpp.model import GgufModel
from pytest_nash.core.decoding import Decoding
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError
from pytest_nash.core.model import Input
from pytest_nash.gate import rounds
from pytest_nash.hardware import latency
from pytest_nash.measure import placement
from tests import tiny_gguf
from tests.project import jsonl

pytestmark = tiny_gguf.needs_llama_cpp
INPUTS = [Input(f"question {number}") for number in range(24)]
DECODING = Decoding(max_new_tokens=6)


def load(file):
    return closing(GgufModel(GgufFile.at(file), Environment("cpu", {}, {}, "quick")))


def texts(file, inputs=INPUTS[:3]):
    with load(file) as model:
        return [output.text for output in model.generate(inputs, DECODING)]


@pytest.fixture
def file(empty_project):
    yield tiny_gguf.write(empty_project.path / "one.gguf")
    assert tiny_gguf.servers(empty_project.path) == []


@pytest.fixture
def gate(file, empty_project):
    rows = [{"text": asked.text, "target": text} for asked, text in zip(INPUTS, texts(file, INPUTS), strict=True)]
    empty_project.write("suites/validation.jsonl", jsonl(rows))
    empty_project.suite(files="{validation: validation.jsonl}")
    return empty_project


def test_two_files_are_compared_and_their_outputs_cached(gate, monkeypatch):
    tiny_gguf.write(gate.path / "two.gguf")
    assert gate.quality("--nash-candidate=two.gguf", "--nash-update", model="one.gguf").results[0]["agreement"] == 1
    assert [path.parts[-3] for path in gate.baselines()] == ["one-vs-two"]
    with monkeypatch.context() as patch:
        patch.setattr(server.Server, "__init__", None)
        assert gate.quality("--nash-candidate=two.gguf", "--nash-strict", model="one.gguf").verdicts == ["pass"]
    tiny_gguf.write(gate.path / "two.gguf", seed=1)
    assert gate.quality("--nash-candidate=two.gguf", model="one.gguf").verdicts == ["fail"]


def test_it_is_timed_at_a_fixed_length_and_its_memory_is_measured(gate, monkeypatch):
    monkeypatch.setattr(rounds, "LOOKS", rounds.LOOKS[:1])
    monkeypatch.setattr(latency, "MOST_WARM_UPS", 1)
    monkeypatch.setattr(placement, "TRIAL_S", 0.1)
    gate.suite("timing: {batch_size: 2}\ngates: {max_memory: 1MB}", files="{validation: validation.jsonl}")
    run = gate.speed("--nash-method=none", model="one.gguf")
    [result] = run.results
    assert (result["verdict"], "chooses how much it writes" in run.text) == ("fail", False)
    assert min(result["peak_memory_bytes"]["pruned"], result["limits"]["max_memory"]["value"]) > 10**7


def test_timed_work_has_its_length_and_no_cached_prompt(file, monkeypatch):
    answers, post = [], server.Server.post
    monkeypatch.setattr(server.Server, "post", lambda *args: answers.extend(found := post(*args)) or found)
    with load(file) as model:
        model.workload(INPUTS[:2], DECODING, steps=40).run()
    timings = [answer["timings"] for answer in answers if "timings" in answer]
    assert [(each["predicted_n"], each["cache_n"]) for each in timings] == [(40, 0)] * 4


def test_its_server_is_ours_alone_whatever_the_environment_says(file, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_HOST", "0.0.0.0")
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE", "chatml")
    with socket.create_server(("127.0.0.1", 0)) as taken, load(file) as model:
        ports = [taken.getsockname()[1], server._free_port()]
        monkeypatch.setattr(server, "_free_port", Mock(side_effect=ports))
        assert model.prompts(INPUTS[:1], DECODING) == ["user: question 0\nassistant:"]
        [pid] = model.processes()
        listening = [each.laddr for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
        assert listening == [("127.0.0.1", ports[1])]
        assert requests.post(f"http://127.0.0.1:{ports[1]}/completion", json={"prompt": "a"}).status_code == 401


def test_a_server_that_ends_before_its_log_is_written_is_started_again(file, monkeypatch):
    monkeypatch.setattr(child._Log, "text", lambda log: "")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(server, "_free_port", Mock(side_effect=[taken.getsockname()[1], server._free_port()]))
        assert texts(file) != [""] * 3


def test_a_model_without_a_template_gets_the_plain_prompt(file):
    with load(tiny_gguf.write(file, template=None)) as model:
        assert model.prompts(INPUTS[:1], DECODING) == ["question 0"]
        assert model.generate(INPUTS[:1], DECODING)[0].tokens == 6


def test_a_long_input_is_read_whole_or_is_an_error(file):
    assert texts(file, [Input("x" * 900)]) != [""]
    with pytest.raises(NashError, match=r"one\.gguf answered 400.*context"):
        texts(file, [Input("x" * 5000)])


def test_a_split_file_works_by_any_part_unless_one_is_missing(file):
    tiny_gguf.write(file.with_name("split.gguf"), split_max_tensors=12)
    first, second, third = sorted(file.parent.glob("split-*"))
    assert texts(second) == texts(file)
    third.unlink()
    with pytest.raises(NashError, match=f"{third.name} is missing"):
        texts(first)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-1000]), "is cut off or damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:500]), "is cut off or damaged"),
        (lambda file: file.write_text("<html>Not found"), "is no GGUF file: it starts with b'<htm'"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1"), "is a Git LFS pointer"),
        (lambda file: file.unlink(), "There is no file"),
        (lambda file: tiny_gguf.write(file, architecture="novel"), "is no model that this llama.cpp knows"),
    ],
)
def test_a_bad_file_gets_its_cause(file, damage, cause):
    damage(file)
    with pytest.raises(NashError, match=cause):
        texts(file)


def test_a_missing_program_is_a_message(file, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(NashError, match=r"conda install -c conda-forge llama\.cpp"):
        texts(file)


def test_a_server_that_dies_is_an_error_and_the_next_call_gets_another(file):
    with load(file) as model:
        expected = model.generate(INPUTS[:1], DECODING)
        psutil.Process(*model.processes()).kill()
        with pytest.raises(NashError, match="ended with code -9"):
            model.generate(INPUTS[:1], DECODING)
        assert model.generate(INPUTS[:1], DECODING) == expected


@pytest.mark.parametrize(
    ("ending", "code"), [(signal.SIGINT, pytest.ExitCode.INTERRUPTED), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_no_server_outlives_a_run(gate, ending, code):
    gate.suite(files="{validation: validation.jsonl}", generation="{max_new_tokens: 3000}")
    options = ["--nash-model=one.gguf", "--nash-method=none", "--nash-device=cpu", "--nash-cache=cache"]
    command = [sys.executable, "-m", "pytest", "-p", "pytest_nash.plugin", "suites", *options]
    # A shell's background job starts with Ctrl-C ignored.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        while not tiny_gguf.servers(gate.path):
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(ending)
    assert run.returncode == code
    deadline = time.monotonic() + 10
    while tiny_gguf.servers(gate.path):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("at_once", [1, 2])
def test_only_rows_that_are_sent_at_once_share_a_cached_prefix(file, monkeypatch, at_once):
    cached_tokens = []
    read = replies.from_completion

    def spy(completion):
        reply = read(completion)
        cached_tokens.append(reply.cached_tokens)
        return reply

    monkeypatch.setattr(replies, "from_completion", spy)
    with load(file) as model:
        model.generate(INPUTS[:6], DECODING, at_once)
    assert any(cached_tokens) == (at_once > 1)
