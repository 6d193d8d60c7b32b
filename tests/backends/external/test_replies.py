"""The replies and refusals of real servers, as their docs and source give them."""

import json
import time

import pytest

from tests.chat_server import KEY, ChatServer, call, completion, echo, question, reply


def error(message, status=400, **more):
    return status, {"error": {"message": message, **more}}


def on_first_half(answer):
    return lambda body: answer if int(question(body).split()[0]) < 20 else echo(body)


def examples(project):
    return [json.loads(line) for line in next(project.path.glob("report/examples/*")).read_text().splitlines()]


@pytest.mark.parametrize("field", ["content", "reasoning_content", "reasoning"])
def test_reasoning_is_kept_and_never_scored(scripted, chat, field):
    def answer(body):
        text = question(body) if question(body).startswith("1") else "I cannot help."
        thought = f"It is {question(body)}"
        return (
            reply(content=f"<think>{thought}</think>{text}")
            if field == "content"
            else reply(content=text, **{field: thought})
        )

    chat.answer = answer
    scripted.suite("answer: '\\d+'", metrics="[accuracy]")
    assert scripted.quality().results[0]["metrics"]["accuracy"]["pruned"] == pytest.approx(11 / 40)
    lines = examples(scripted)
    assert [line["reasoning"]["pruned"] for line in lines] == [f"It is {line['input']}" for line in lines]


@pytest.mark.parametrize(
    ("answer", "defect"),
    [
        (reply("length", content=None, reasoning_content="First,"), "cut_off"),
        (reply("stop", content="<think>First,"), "cut_off"),
        (error("Could not finish the message because max_tokens or model output limit was reached."), "cut_off"),
        (reply(content=None), "empty"),
        (reply(content=None, refusal="I can't."), "refused"),
        (reply("content_filter", content="Hal"), "refused"),
        (reply("content_filter", role="assistant"), "refused"),
        (error("The response was filtered.", code="content_filter", param="prompt"), "refused"),
    ],
)
def test_a_reply_without_an_answer_is_its_rows_defect(scripted, chat, answer, defect):
    scripted.quality("--nash-update")
    chat.answer = on_first_half(answer)
    [result] = scripted.quality().results
    assert (result["defects"][defect]["pruned"], result["metrics"]["rougeL"]["pruned"]) == (0.5, 0.5)
    assert {check["gate"]: check["verdict"] for check in result["checks"]}[defect] == "fail"


def test_a_plain_answer_has_no_reasoning(scripted, chat):
    scripted.quality()
    assert not any("reasoning" in line for line in examples(scripted))


def test_a_server_that_refuses_everything_is_not_stored(scripted, chat):
    chat.answer = lambda body: reply(refusal="No.")
    assert "not stored, as 100% of the model's outputs are refused" in scripted.quality("--nash-update").text


def calling(name, changed=range(40), **arguments):
    def answer(body):
        is_changed = int(question(body).split()[0]) in changed
        return reply(
            "tool_calls",
            content=question(body),
            tool_calls=[call(name, **arguments) if is_changed else call("get_order")],
        )

    return answer


@pytest.mark.parametrize(
    ("answer", "strict", "verdict", "message"),
    [
        (calling("get_order"), True, "pass", "the same as the baseline's"),
        (calling("delete_account"), False, "fail", "40 of 40 rows (get_order -> delete_account in 40)"),
        (calling("get_order", id=1), False, "fail", "the arguments of get_order in 40"),
        (echo, False, "fail", "get_order -> none"),
        (calling("delete_account", [3]), True, "fail", "1 of 40 rows"),
        (calling("delete_account", [3]), False, "inconclusive", "1 of 40 rows"),
    ],
)
def test_calls_that_no_metric_scores_are_held_to_the_baseline(scripted, chat, answer, strict, verdict, message):
    chat.answer = calling("get_order")
    scripted.quality("--nash-update")
    chat.answer = answer
    options = ["--nash-strict"] if strict else []
    [result] = scripted.quality(*options).results
    assert (result["verdict"], message in result["message"]) == (verdict, True)
    scripted.quality("--nash-update")
    assert scripted.quality("--nash-strict").verdicts == ["pass"]


def test_other_calls_than_the_reference_models_fail_min_retention(scripted, chat):
    chat.answer = calling("get_order")
    scripted.suite("gates: {min_retention: 0.9}")
    with ChatServer(calling("delete_account")) as other:
        [result] = scripted.quality(f"--nash-candidate={other.name}").results
    assert (result["verdict"], "get_order -> delete_account" in result["message"]) == ("fail", True)


@pytest.mark.parametrize("told_by", ["reply", "llama.cpp's list", "vLLM's list"])
@pytest.mark.parametrize("kind", ["quality", "speed"])
def test_two_names_for_one_model_are_an_error(scripted, chat, told_by, kind):
    chat.answer = lambda body: (200, echo(body)[1] | {"model": "one.gguf" if told_by == "reply" else body["model"]})
    if told_by == "llama.cpp's list":
        chat.models = [{"id": "one.gguf", "owned_by": "llamacpp"}]
    if told_by == "vLLM's list":
        chat.models = [{"id": name, "root": "one.gguf", "owned_by": "vllm"} for name in ("org/chat", "small")]
    [result] = scripted.run("-k", kind, f"--nash-candidate={chat.name.replace('org/chat', 'small')}").results
    assert (result["verdict"], "are the same model" in result["message"], "one.gguf" in result["message"]) == (
        "error",
        True,
        True,
    )


def test_what_the_server_says_it_is_goes_in_the_provenance(scripted, chat):
    for name in ("chat-may", "chat-june"):
        chat.answer = lambda body, name=name: (200, echo(body)[1] | {"model": name})
        [result] = scripted.quality("--nash-update").results
    assert result["changed"] == {"served": ["chat-may", "chat-june"]}


def as_a_reasoning_model(body):
    if "max_tokens" in body:
        return error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", param="max_tokens")
    if "temperature" in body:
        return error("Unsupported value: 'temperature' does not support 0 with this model.", param="temperature")
    return error("Unsupported parameter: 'stop' is not supported.", param="stop") if "stop" in body else echo(body)


def test_following_the_errors_makes_a_reasoning_model_work(scripted, chat):
    chat.answer = as_a_reasoning_model
    for request, field in [("{}", "temperature"), ("{temperature: null}", "stop")]:
        scripted.suite(f"request: {request}", generation="{stop: END}")
        assert f"add `request: {{{field}: null}}`" in scripted.quality().results[0]["message"]
    scripted.suite("request: {temperature: null, stop: null}", generation="{stop: END}")
    assert scripted.quality().results[0]["metrics"]["rougeL"]["pruned"] == 1
    assert chat.bodies[-1]["max_completion_tokens"] == 128


def test_tgis_refusal_names_the_field(scripted, chat):
    chat.answer = lambda body: (422, {"error": "Input validation error: `top_p` must be > 0.0 and < 1.0"})
    scripted.suite("strategies: [{name: vote, self_consistency: {samples: 2}}]")
    assert "`request: {top_p: null}`" in scripted.quality().results[0]["message"]


@pytest.mark.parametrize(
    ("owner", "field"),
    [("vllm", "repetition_penalty"), ("sglang", "repetition_penalty"), ("llamacpp", "repeat_penalty")],
)
def test_a_servers_own_penalty_is_set_aside_unless_the_suite_keeps_it(scripted, chat, owner, field):
    chat.models = [{"id": "org/chat", "owned_by": owner}]
    scripted.quality()
    assert chat.bodies[-1][field] == 1
    scripted.suite(f"request: {{{field}: null}}")
    scripted.quality()
    assert field not in chat.bodies[-1]


def test_an_input_that_the_server_cut_silently_is_an_error(scripted, chat):
    scripted.suite(f"system: {'word ' * 3000}")
    chat.answer = lambda body: (200, echo(body)[1] | {"usage": {"prompt_tokens": 2051}})
    assert "read only 2,051 tokens of an input of 3,0" in scripted.quality().results[0]["message"]


def test_azures_url_keeps_its_query_and_takes_its_header(scripted, chat):
    path = "/openai/deployments/chat/chat/completions?api-version=2024-10-21"
    assert scripted.quality(f"--nash-model={chat.name}{path}").verdicts == ["new"]
    assert (chat.requests[0][0], chat.last_headers["api-key"]) == (path, KEY)


def test_each_server_has_its_own_key(scripted, chat, monkeypatch):
    monkeypatch.setenv("FIRST", "first-1234567")
    monkeypatch.setenv("SECOND", "second-1234567")
    with ChatServer(lambda body: completion("second-1234567")) as other:
        run = scripted.quality(
            f"--nash-candidate={other.name}", "--nash-key-env=FIRST", "--nash-candidate-key-env=SECOND"
        )
    assert [{key for _, key, _ in each.requests} for each in (chat, other)] == [
        {"Bearer first-1234567"},
        {"Bearer second-1234567"},
    ]
    assert {line["pruned"] for line in examples(scripted)} == {"***"}
    assert "1234567" not in run.text
    assert "--nash-key-env names no variable that is set" in scripted.quality("--nash-key-env=UNSET").text


@pytest.mark.parametrize("header", [("Retry-After", "0.3"), ("retry-after-ms", "300")])
def test_retry_after_is_honoured(scripted, chat, header):
    times = []

    def answer(body):
        times.append(time.monotonic())
        return (429, {}, [header]) if len(times) == 1 else echo(body)

    chat.answer = answer
    run = scripted.quality("--nash-concurrency=1")
    assert times[1] - times[0] >= 0.3
    assert "1 call(s) of the quality test failed at first and were sent again" in run.text


def test_a_rate_limit_is_waited_out_and_a_spent_quota_is_not(scripted, chat):
    chat.answer = lambda body: (429, {}) if len(chat.requests) < 8 else echo(body)
    assert scripted.quality("--nash-concurrency=1").verdicts == ["new"]
    chat.requests.clear()
    chat.answer = lambda body: error("No credit.", 429, code="insufficient_quota")
    assert (scripted.quality("--nash-concurrency=1").verdicts, len(chat.requests)) == (["error"], 1)
    chat.answer = lambda body: (429, {}, [("Retry-After", "3600")])
    assert "raise --nash-timeout, which bounds the wait" in scripted.quality().results[0]["message"]


def test_arguments_that_always_vary_do_not_excuse_another_tool(scripted, chat):
    chat.answer = lambda body: calling("get_order", note=len(chat.requests))(body)
    scripted.quality("--nash-update", "--nash-concurrency=1")
    assert scripted.quality("--nash-strict").code == 0
    chat.answer = calling("delete_account")
    assert scripted.quality().verdicts == ["fail"]


@pytest.mark.parametrize(("listed", "verdict"), [(["org/chat"], "error"), (["org/chat", "small"], "new")])
def test_a_name_that_the_server_lists_is_a_model_of_its_own(scripted, chat, listed, verdict):
    chat.models = [{"id": name} for name in listed]
    chat.answer = lambda body: (200, echo(body)[1] | {"model": "base" if len(listed) > 1 else body["model"]})
    assert scripted.quality(f"--nash-candidate={chat.name.replace('org/chat', 'small')}").verdicts == [verdict]


def test_a_proxy_may_be_named_without_its_scheme(scripted, chat, monkeypatch):
    monkeypatch.setattr("pytest_nash.backends.external.client.LOOPBACK", ())
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"127.0.0.1:{chat.server_port}")
    assert scripted.quality().verdicts == ["new"]
    assert chat.requests[0][0].startswith("http://127.0.0.1:")  # as a proxy is asked


@pytest.mark.parametrize("left", ["Hm.</think>{}", '{} <tool_call>{{"name": "a", "arguments": {{}}}}</tool_call>'])
def test_a_server_that_loses_a_parser_is_red(scripted, chat, left):
    scripted.suite("request: {tools: [{type: function, function: {name: a}}]}")
    scripted.quality("--nash-update")
    chat.answer = lambda body: completion(left.format(question(body)))
    run = scripted.quality()
    assert (run.verdicts, "broke     unparsed (40 of 40 rows)" in run.text) == (["fail"], True)
