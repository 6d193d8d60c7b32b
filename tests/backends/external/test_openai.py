import subprocess
import sys
import threading
import time

import pytest

from pytest_nash.gate import rounds
from pytest_nash.hardware import contention, latency
from tests import chat_server
from tests.chat_server import KEY, completion, echo
from tests.server import closed_url


def everything_written(project, run):
    return run.text + "".join(
        file.read_text() for file in project.path.rglob("*.*") if file.suffix != ".pyc" and file.is_file()
    )


def test_a_server_is_gated_and_never_cached(scripted, chat):
    run = scripted.quality("--nash-update")
    assert run.results[0]["id"].endswith("quality[openai-chat-none]")
    path, authorization, body = chat.requests[0]
    assert (path, authorization) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (body["model"], body["max_tokens"], body["temperature"]) == ("org/chat", 6, 0)
    assert scripted.quality().verdicts == ["pass"]
    chat.answer = lambda body: completion("worse")
    assert (run := scripted.quality()).verdicts == ["fail"]
    assert KEY not in everything_written(scripted, run)


def test_without_chat_it_is_asked_to_continue_the_text(scripted, chat):
    scripted.suite("chat: false", generation='{stop: " "}')
    scripted.quality()
    assert {(path, *body["stop"]) for path, _, body in chat.requests} == {("/v1/completions", " ")}
    assert '"pruned": "0",' in next(scripted.path.glob("report/examples/*")).read_text()


def test_requests_overlap_up_to_the_limit(scripted, chat):
    open_now, most, together = set(), [], threading.Barrier(4, timeout=30)

    def answer(body):
        open_now.add(threading.get_ident())
        together.wait()
        most.append(len(open_now))
        together.wait()
        open_now.remove(threading.get_ident())
        return echo(body)

    chat.answer = answer
    assert scripted.quality("--nash-concurrency=4").results[0]["metrics"]["rougeL"]["pruned"] == 1
    assert max(most) == 4


@pytest.mark.parametrize("fault", [(429, {}), (503, {}), None])
def test_a_passing_fault_is_tried_again(scripted, chat, fault):
    faults = [fault] * 2
    chat.answer = lambda body: faults.pop() if faults else echo(body)
    assert scripted.quality("--nash-concurrency=1").results[0]["metrics"]["rougeL"]["pruned"] == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, {"error": f"wrong key {KEY}"}), 'answered 401: {"error": "wrong key ***"}. Check OPENAI_API_KEY'),
        ((500, b"broken"), "answered 500: broken"),
        ((307, b""), "answered 307"),
        ((200, b"<html>"), "gave no whole completion: <html>"),
        ((200, {"choices": []}), "gave no whole completion"),
        ((200, [1]), "gave no whole completion"),
        (completion(None, None), "gave no whole completion"),
        (completion("half", "abort"), "gave no whole completion"),
        (None, "cannot be reached"),
        ("hang", "gave no answer in 0.3 s"),
    ],
)
def test_a_fault_is_an_error_that_names_the_server(scripted, chat, answer, message):
    def faulty(body):
        if not body["messages"][0]["content"].startswith("17 "):
            return echo(body)
        return time.sleep(2) if answer == "hang" else answer

    chat.answer = faulty
    run = scripted.quality("--nash-update", f"--nash-timeout={0.3 if answer == 'hang' else 60}", "--showlocals")
    assert (run.verdicts, scripted.baselines()) == (["error"], {})
    assert f"the server {chat.name}/v1 " in run.results[0]["message"]
    assert message in run.results[0]["message"]
    assert KEY not in everything_written(scripted, run)


def test_a_server_that_is_not_there_is_an_error(scripted, chat):
    assert "Start it, or correct the URL" in scripted.quality(f"--nash-model=openai:m@{closed_url()}").text


@pytest.mark.parametrize("location", ["m@http://me:secret@127.0.0.1/v1", "m@http://127.0.0.1/v1?key=secret", "secret"])
def test_a_location_that_may_hold_a_secret_is_refused_unseen(scripted, location):
    run = scripted.run(f"--nash-model=openai:{location}")
    assert (run.code, "secret" in run.text) == (pytest.ExitCode.USAGE_ERROR, False)


def test_settings_that_a_server_cannot_follow_are_errors(scripted, chat):
    assert "--nash-dtype cannot change how openai:" in scripted.run("--nash-dtype=float16").text
    scripted.suite(generation="{num_beams: 2}")
    assert "a server has no beam search" in scripted.quality().text


def test_a_local_servers_work_is_not_contention_and_its_memory_is_its_own(scripted, monkeypatch):
    ours = []  # CPU seconds in each round

    def no_load(since, device):
        ours.append(contention.read().ours - since.ours)
        return contention.Load()

    monkeypatch.setattr(latency, "cpu_load", no_load)
    monkeypatch.setattr(rounds, "LOOKS", rounds.LOOKS[:1])
    scripted.suite("gates: {max_memory: 200MB}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, chat_server.__file__], stderr=subprocess.DEVNULL, **pipes) as server:
        scripted.options = [f"--nash-model={server.stdout.readline().strip()}", "--nash-method=none"]
        [result] = scripted.speed().results
    assert (min(ours) > 0.07, result["flags"]) == (True, [])
    assert (result["limits"]["max_memory"]["verdict"], result["limits"]["max_memory"]["low"] > 5e6) == ("pass", True)
