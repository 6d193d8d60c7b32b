"""Timing a server: under load, to its first token, without its prefix cache, and without retried calls."""

import itertools
import threading
import time

import pytest

from pytest_nash import Decoding, Input, ModelSpec, NashError
from pytest_nash.backends.external import in_flight, openai
from pytest_nash.backends.external.replies import Stream
from pytest_nash.core.model import Execution
from pytest_nash.gate import rounds
from tests.chat_server import ChatServer, echo, stream
from tests.models_in_use import ENVIRONMENT
from tests.project import jsonl


def delta(reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": reason}]}


def timed(answer, count=1, concurrency=1, streams=False, models=(), request=None):
    with ChatServer(answer) as server:
        server.models = models
        model = openai.load(ModelSpec.parse(server.name, Execution()), ENVIRONMENT)
        try:
            inputs = [Input("text", request=request or {})] * count
            return model.time_calls(inputs, Decoding(), concurrency, streams), server.bodies
        finally:
            model.close()


@pytest.fixture
def served(scripted, chat, monkeypatch):
    """Run the speed test of 100 rows. The mock shares this process, so the client's lag says nothing."""
    monkeypatch.setattr(rounds, "LOOKS", rounds.LOOKS[:1])
    monkeypatch.setattr(in_flight, "MAX_BUSY_SHARE", 2)
    monkeypatch.setattr(in_flight, "TIMER_SLACK_S", 60)
    scripted.write("suites/validation.jsonl", jsonl({"text": f"row {n}", "target": "row"} for n in range(100)))

    def run(keys, *options):
        scripted.suite(keys)
        return scripted.speed(*options).results[0]

    return run


def test_a_server_that_takes_one_request_at_a_time_fails_under_load(served, chat):
    one_at_a_time = threading.Lock()

    def answer(body):
        with one_at_a_time:
            time.sleep(0.005)
        return echo(body)

    chat.answer = answer
    result = served("timing: {concurrency: 8}\ngates: {max_p95_latency: 20ms, min_throughput: 600}")
    assert [limit["verdict"] for limit in result["limits"].values()] == ["fail", "fail"]
    assert "with 8 requests in flight, p95 latency over 96 calls" in result["message"]


def test_a_pass_under_load_takes_a_hundred_waves(served):
    result = served("timing: {concurrency: 2}\ngates: {max_p95_latency: 60s, max_p95_first_token: 60s}")
    assert [(limit["verdict"], limit["count"]) for limit in result["limits"].values()] == [("pass", 200)] * 2


def test_a_client_that_is_the_bottleneck_passes_nothing(served, monkeypatch):
    monkeypatch.setattr(in_flight, "MAX_BUSY_SHARE", 0)
    result = served("timing: {concurrency: 2, max_seconds: 0}\ngates: {max_p95_latency: 60s}", "--nash-strict")
    assert result["limits"]["max_p95_latency"]["verdict"] == "fail"
    assert "this client was the bottleneck" in result["message"]


def test_the_asked_number_of_requests_is_in_flight_for_every_timed_call():
    together = threading.Barrier(5, timeout=1)

    def answer(body):
        try:
            together.wait()
        except threading.BrokenBarrierError:  # the calls after the timed ones
            return 200, echo(body)[1]
        return echo(body)

    calls, bodies = timed(answer, count=10, concurrency=5)
    assert (len(calls), 15 <= len(bodies) < 20, together.broken) == (10, True, len(bodies) > 15)


@pytest.mark.parametrize(
    "keys", ["gates: {max_p95_first_token: 9s}", "timing: {concurrency: 2}\ngates: {max_p95_latency: 9s}"]
)
def test_what_only_a_server_can_show_is_never_passed_on_another_model(scripted, clock, keys):
    scripted.suite(keys)
    [limit] = scripted.speed().results[0]["limits"].values()
    assert (limit["verdict"], limit["value"]) == ("inconclusive", None)


def test_no_two_timed_calls_start_alike(served, chat):
    served("system: Be brief.\nrequest: {tools: [{type: function, function: {name: a}}]}\ngates: {max_p95_latency: 9s}")
    _, *bodies = chat.bodies  # the first finds the length, and is not timed
    assert len({body["messages"][0]["content"][:11] for body in bodies}) == len(bodies) > 100
    assert len({body["tools"][0]["function"]["description"] for body in bodies}) == len(bodies)


def test_llama_cpp_gets_its_switch_and_the_prompt_as_it_is():
    _, [body, *_] = timed(echo, models=[{"id": "one.gguf", "owned_by": "llamacpp"}])
    assert (body["cache_prompt"], body["messages"][0]["content"]) == (False, "text")


def test_a_call_from_the_cache_is_an_error_unless_the_suite_asks_for_that():
    def answer(body):
        return 200, echo(body)[1] | {"usage": {"prompt_tokens": 300, "prompt_tokens_details": {"cached_tokens": 256}}}

    with pytest.raises(NashError, match="took 256 tokens of a timed call's prompt from its prefix cache"):
        timed(answer)
    _, [body, *_] = timed(answer, request={"prompt_cache_key": "nash"})
    assert body["messages"][0]["content"] == "text"


def failing(every):
    numbers = itertools.count(1)
    return lambda body: (500, {}, [("Retry-After", "0.001")]) if next(numbers) % every == 0 else echo(body)


def test_a_few_retried_calls_are_counted_and_not_timed(served, chat):
    chat.answer = failing(every=50)
    result = served("gates: {max_p95_latency: 9s}")
    assert result["limits"]["max_p95_latency"]["verdict"] == "pass"
    assert result["limits"]["max_p95_latency"]["count"] == 100
    assert any("sent again, and were not timed" in notice for notice in result["notices"])


@pytest.mark.parametrize("gates", ["", "gates: {max_p95_latency: 9s}"])
def test_a_server_that_fails_every_first_try_is_not_passed_or_stored(served, scripted, chat, gates):
    chat.answer = failing(every=2)
    result = served(gates, "--nash-strict", "--nash-update")
    assert (result["verdict"], scripted.baselines()) == ("fail", {})
    assert "see in the server's log why calls fail" in result["message"]


@pytest.mark.parametrize("token", [{"content": "é"}, {"reasoning": "Hm"}, {"tool_calls": [{"index": 0}]}])
def test_the_first_token_is_not_the_role_and_may_come_in_pieces(token):
    _, before = stream({"choices": []}, delta(role="assistant", content=""))
    _, event = stream(delta(**token))
    events = Stream()
    seen = []
    for byte in b": ping\r\n\r\n" + before + event.rstrip() + b"\n":
        events.add(bytes([byte]))
        seen.append(events.shows_a_token())
    assert seen.index(True) == len(seen) - 1


@pytest.mark.parametrize(
    "answer",
    [
        stream(delta(content="Hal")),
        stream(delta(content="Hal"), {"error": {"message": "out of memory"}}),
        stream(delta("abort", content="Hal")),
        (200, b"data: {oops\n\n"),
        (200, b"data: [DONE]\n\n"),
    ],
)
def test_a_stream_that_breaks_off_is_an_error_and_no_quick_call(answer):
    with pytest.raises(NashError, match="gave no whole completion"):
        timed(lambda body: answer, streams=True)
    [call], _ = timed(lambda body: stream(delta(content="Hal"), delta("stop")), streams=True)
    assert 0 < call.first_token <= call.seconds


@pytest.mark.parametrize(("limit", "verdict"), [(3, "pass"), (2, "fail")])
def test_max_output_tokens_holds_the_servers_count(scripted, chat, limit, verdict):
    scripted.suite(f"gates: {{max_output_tokens: {limit}}}")
    found = scripted.quality().results[0]["limits"]["max_output_tokens"]
    assert (found["verdict"], found["value"]) == (verdict, 3)


def test_max_output_tokens_is_red_in_strict_mode_if_the_model_counts_none(scripted):
    scripted.suite("gates: {max_output_tokens: 5}")
    [result] = scripted.quality("--nash-strict", "--nash-update").results
    assert (result["verdict"], "does not say how many tokens" in result["message"]) == ("fail", True)


def test_a_server_that_turns_the_other_requests_away_passes_nothing(served, chat):
    busy = threading.Lock()

    def answer(body):
        if not busy.acquire(blocking=False):
            return 429, {}, [("Retry-After", "0.3")]
        time.sleep(0.002)
        busy.release()
        return echo(body)

    chat.answer = answer
    result = served("timing: {concurrency: 3, batch_size: 1, max_seconds: 0}\ngates: {min_throughput: 1}")
    assert result["limits"]["min_throughput"]["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    "nothing",
    [stream(delta(role="assistant"), delta("stop")), (400, {"error": {"message": "No.", "code": "content_filter"}})],
)
def test_calls_that_bring_nothing_pass_nothing(served, chat, nothing):
    chat.answer = lambda body: nothing if body["stream"] else echo(body)
    result = served("gates: {max_p95_first_token: 9s}", "--nash-strict", "--nash-update")
    assert (result["verdict"], "100 of 100 calls were refused or brought no token" in result["message"]) == (
        "fail",
        True,
    )
