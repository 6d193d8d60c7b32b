"""Servers, programs, downloads and webhooks that never stop."""

import sys

import pytest

from pytest_nash import Decoding, Environment, Input, ModelSpec, NashError
from pytest_nash.backends.external import command, openai, program
from pytest_nash.report import webhook
from pytest_nash.report.run import Run
from pytest_nash.store import http, network
from tests.endless_server import EndlessServer

TOO_LONG = "with over 8MB, the limit for one answer"
UNSIZED = "sent over 2MB, the limit for a download"


@pytest.fixture
def endless(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF_S", 0)
    with EndlessServer() as server:
        yield server.url


def error_of(model):
    with pytest.raises(NashError) as caught:
        model.generate([Input("text")], Decoding())
    return str(caught.value)


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("flood", f"answered 200 {TOO_LONG}"),
        ("compressed", f"answered 200 {TOO_LONG}"),
        ("refusal", f"answered 400 {TOO_LONG}"),
        ("retried", f"answered 503 {TOO_LONG}"),
        ("redirect", "answered 307"),
        ("drip", "gave no answer in 0.1 s"),
    ],
)
def test_a_servers_answer_is_bounded(endless, way, message):
    environment = Environment("cpu", {}, {}, "quick", timeout=0.1 if way == "drip" else 60)
    model = openai.load(ModelSpec("openai", f"model@{endless}/{way}"), environment)
    assert error_of(model).startswith(f"the server openai:model@{endless}/{way} {message}")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("while True: os.write(1, b'x' * 9999)", "wrote a line of over 16MB, the limit for one answer"),
        ("while True: os.write(2, b'loading\\n' * 999)", "wrote over 1MB to standard error, the limit for one answer"),
        ("os.write(2, b'x' * 500_000 + b'\\nthe end')", "\n  stderr    the end"),
    ],
)
def test_a_programs_answer_and_log_are_bounded(monkeypatch, script, message):
    monkeypatch.setattr(program, "MAX_LOG", 10**6)
    monkeypatch.setattr(program, "GRACE_S", 0.3)
    arguments = [sys.executable, "-S", "-c", f"import os\n{script}"]
    error = error_of(command.CommandModel(ModelSpec("command", "serve"), arguments, 60))
    assert error.startswith("the program command:serve ")
    assert message in error
    assert len(error) < 2500


def test_a_program_may_log_more_than_the_limit_over_many_answers(monkeypatch, tmp_path):
    monkeypatch.setattr(program, "MAX_LOG", 10**6)
    script = "import sys\nfor line in sys.stdin: sys.stderr.write('x' * 400_000); print('answer', flush=True)"
    talkative = program.Program([sys.executable, "-S", "-c", script], tmp_path)
    assert {talkative.ask(b"request", 60) for _ in range(5)} == {b"answer\n"}
    talkative.stop()


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("flood", UNSIZED),
        ("compressed", UNSIZED),
        ("redirect", UNSIZED),
        ("oversized", "is over 50GB, the limit for a download"),
        ("retried", "answered 503"),
        ("drip", "timed out"),
        ("header", "timed out"),
    ],
)
def test_a_download_is_bounded(endless, monkeypatch, tmp_path, way, message):
    monkeypatch.setattr(network, "MAX_UNSIZED", 2 * 10**6)
    if way in ("drip", "header"):
        monkeypatch.setattr(network, "READ_TIMEOUT_S" if way == "drip" else "PROBE_TIMEOUT_S", 0.2)
    with pytest.raises(NashError, match=f"{endless.removeprefix('http://')}.*{message}"):
        network.Network().download(f"{endless}/{way}/rows.jsonl", tmp_path / "rows.jsonl")


def test_a_download_that_failed_is_not_tried_for_each_item(server, tmp_path):
    shared = network.Network()
    for _ in range(2):
        with pytest.raises(NashError, match="answered 404"):
            shared.download(f"{server.url}/absent.jsonl", tmp_path / "rows.jsonl")
    assert server.requests == ["/absent.jsonl"]


def test_a_download_that_states_its_size_may_be_larger(server, monkeypatch, tmp_path):
    monkeypatch.setattr(network, "MAX_UNSIZED", 10)
    server.files["/rows.jsonl"] = b"x" * 100
    network.Network().download(f"{server.url}/rows.jsonl", tmp_path / "rows.jsonl")
    assert (tmp_path / "rows.jsonl").read_bytes() == b"x" * 100


@pytest.mark.parametrize(
    ("way", "cause"), [("flood", None), ("drip", None), ("retried", "it answered 503"), ("header", "TimeoutError")]
)
def test_a_webhooks_answer_is_not_read(endless, monkeypatch, way, cause):
    if way == "header":
        monkeypatch.setattr(webhook, "TIMEOUT_S", 0.05)
    assert webhook.post(f"{endless}/{way}", Run([], 1)) == cause
