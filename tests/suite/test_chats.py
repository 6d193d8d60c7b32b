"""Suites of chats, from the file to the request."""

import json
import sys

import pandas as pd
import pytest

from pytest_nash import Model, ModelInfo
from tests.chat_server import call, completion, question, reply
from tests.project import jsonl

TOOL = {"name": "get_order", "description": "Look it up.", "parameters": {"type": "object"}}
WRAPPED = {"type": "function", "function": TOOL}
CALL = {"id": "call00001", "type": "function", "function": {"name": "get_order", "arguments": '{"id": 7}'}}


def turns(number):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where is 7?"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "sent", "tool_call_id": "call00001"},
        {"role": "user", "content": f"Say word{number}"},
    ]


def in_form(form, number):
    answer = f"Say word{number}"
    if form == "evals":
        return {"input": turns(number), "ideal": answer, "tools": [WRAPPED]}
    if form == "sharegpt":
        said = [("human", "Where is 7?"), ("function_call", '{"name": "get_order", "arguments": {"id": 7}}')]
        said += [("observation", "sent"), ("human", answer), ("gpt", answer)]
        conversation = [{"from": who, "value": text} for who, text in said]
        return {"conversations": conversation, "system": "Be brief.", "tools": json.dumps([TOOL])}
    last = {"role": "assistant", "content": f"<think>Easy.</think>{answer}"}
    if form == "requests":
        return {
            "request": {"messages": turns(number), "tools": [WRAPPED]},
            "response": {"choices": [{"message": last}]},
        }
    return {"messages": [*turns(number), last], "tools": [WRAPPED]}


def suite(project, keys, rows, metrics="[rougeL]"):
    project.write("suites/validation.jsonl", jsonl(rows))
    project.write(
        "suites/toy.yaml", f"nash: 1\ndata: {{files: {{validation: validation.jsonl}}}}\nmetrics: {metrics}\n{keys}\n"
    )


@pytest.mark.parametrize("form", ["openai", "evals", "sharegpt", "requests", "csv", "parquet"])
def test_two_commands_take_logged_chats_to_a_baseline(scripted, chat, form):
    rows = [in_form(form, number) for number in range(24)]
    file = f"logs.{form if form in ('csv', 'parquet') else 'jsonl'}"
    if form in ("csv", "parquet"):
        getattr(pd.DataFrame(rows), f"to_{form}")(scripted.path / file, index=False)
    else:
        scripted.write(file, jsonl(rows))
    assert scripted.nash("init", file).exit_code == 0
    [result] = scripted.quality("--nash-update", suites=["suites/logs.yaml"]).results
    assert (result["store"], result["data"]["examples"], result["metrics"]["rougeL"]["pruned"]) == (True, 24, 1)
    assert [body["messages"] for body in chat.bodies if question(body) == "Say word3"] == [turns(3)] * 2
    assert chat.bodies[0]["tools"] == [WRAPPED]


def test_system_and_request_reach_the_server_and_the_provenance(scripted, chat):
    scripted.suite('system: "Half {half}."\nrequest: {temperature: null, user: nash}')
    scripted.quality("--nash-update")
    [body, _] = [body for body in chat.bodies if question(body).startswith("39 ")]
    assert (body["messages"][0], body["user"]) == ({"role": "system", "content": "Half 1."}, "nash")
    assert "temperature" not in body
    scripted.suite('system: "Be kind."')
    [result] = scripted.quality().results
    assert (result["verdict"], set(result["changed"])) == ("pass", {"system", "request"})


def test_a_new_system_prompt_replaces_the_logged_one_and_keeps_the_baseline(scripted, chat):
    rows = [in_form("openai", number) for number in range(24)]
    suite(scripted, "messages: messages", rows)
    scripted.quality("--nash-update")
    suite(scripted, "messages: messages\nsystem: Be rude.", rows)
    chat.answer = lambda body: completion(body["messages"][0]["content"])
    [result] = scripted.quality().results
    assert (result["verdict"], result["since_baseline"]["compared"]) == ("fail", 24)
    assert chat.bodies[-1]["messages"][:2] == [{"role": "system", "content": "Be rude."}, turns(0)[1]]


def test_chats_without_replies_are_held_to_the_baselines_outputs(scripted, chat):
    suite(scripted, "messages: messages", [{"messages": turns(number)} for number in range(24)])
    assert scripted.quality("--nash-update").verdicts == ["new"]
    chat.answer = lambda body: completion(f"{len(chat.requests)} others")
    assert scripted.quality().verdicts == ["fail"]


def test_a_chat_without_a_reply_among_others_is_counted(scripted, chat):
    suite(scripted, "messages: messages", [in_form("openai", 1), {"messages": turns(2)}, {"messages": []}, {"id": 1}])
    assert "left out 3 row(s) with no question, or no last turn by the assistant" in scripted.quality().text


class Counting(Model):
    info = ModelInfo(request_fields=None)

    def __init__(self):
        self.inputs = []

    def generate(self, inputs, decoding):
        self.inputs += inputs
        return [asked.question for asked in inputs]

    def count_tokens(self, text):
        return len(text.split())


def test_a_long_chat_loses_whole_early_turns(scripted):
    suite(scripted, "messages: messages\ngeneration: {max_input_tokens: 3}", [in_form("openai", 1)])
    scripted.models["dense"] = scripted.models["candidate"] = model = Counting()
    assert "dropped 1 early turn(s) from 1 of 1 chats, to fit 3 tokens" in scripted.quality().text
    assert [message.content for message in model.inputs[0].messages] == ["Be brief.", "Say word1"]


def test_a_server_that_finds_chats_too_long_gets_their_last_turns_and_that_is_a_defect(scripted, chat):
    suite(scripted, "messages: messages", [in_form("openai", number) for number in range(24)])
    scripted.quality("--nash-update")
    too_long = 400, {"error": {"message": "This model's maximum context length is 9 tokens."}}
    chat.answer = lambda body: too_long if len(body["messages"]) > 2 else completion(question(body))
    [result] = scripted.quality().results
    assert (result["verdict"], result["metrics"]["rougeL"]["pruned"]) == ("fail", 1)
    assert "shortened outputs went from 0% to 100%" in result["message"]
    chat.answer = lambda body: too_long
    assert "Give the server a longer context" in scripted.quality().text


def test_a_strategys_calls_keep_the_chat(scripted, chat):
    scripted.suite("system: Be brief.\nstrategies: [{name: vote, self_consistency: {samples: 2}}]")
    scripted.quality()
    assert {body["messages"][0]["content"] for body in chat.bodies} == {"Be brief."}


PROGRAM = """\
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    name = request["tools"][0]["function"]["name"]
    calls = [{"name": name, "arguments": {"turns": len(chat)}} for chat in request["messages"]]
    print(json.dumps({"outputs": [{"tool_calls": [call], "tokens": 4} for call in calls]}), flush=True)
"""


def test_a_program_gets_each_chat_with_its_own_tools_and_may_call_them(scripted):
    rows = [
        {
            "messages": [*turns(n), {"role": "assistant", "tool_calls": [call(f"t{n % 3}", turns=5)]}],
            "tools": [{"name": f"t{n % 3}"}],
        }
        for n in range(24)
    ]
    suite(scripted, "messages: messages\ngates: {max_output_tokens: 5}", rows, "[tool_calls]")
    scripted.write("serve.py", PROGRAM)
    scripted.options = [f"--nash-model=command:{sys.executable} -S serve.py", "--nash-method=none"]
    [result] = scripted.quality().results
    assert (result["metrics"]["tool_calls"]["pruned"], result["limits"]["max_output_tokens"]["verdict"]) == (1, "pass")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("messages: text", "`messages` takes the place of `prompt`"),
        ("request: {model: other}", "`model` is set for each call"),
        ("request: {seed: 1, stop: null}", "this model cannot take seed in a request"),
        ("system: 'Write {\"a\": 1}'", "double them"),
    ],
)
def test_keys_that_would_be_ignored_or_misread_are_errors(scripted, keys, message):
    scripted.suite(keys)
    assert message in scripted.quality().text


@pytest.mark.parametrize("name", ["extraction", "tools"])
def test_an_example_scores_1_for_its_own_references(scripted, chat, name):
    assert scripted.nash("init", f"--example={name}").exit_code == 0
    [file] = scripted.path.glob(f"suites/{name}/*.jsonl")
    rows = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]

    def answer(body):
        if name == "extraction":
            return next(completion(json.dumps(row["order"])) for row in rows if row["email"] == question(body))
        sent = [message["content"] for message in body["messages"][1:]]
        return next(
            reply(**row["messages"][-1]) for row in rows if [m["content"] or "" for m in row["messages"][:-1]] == sent
        )

    chat.answer = answer
    [result] = scripted.quality("--nash-update", suites=[f"suites/{name}.yaml"]).results
    assert (result["store"], {metric["pruned"] for metric in result["metrics"].values()}) == (True, {1})


def test_a_logged_call_that_failed_is_left_out(scripted, chat):
    rows = [in_form("requests", number) for number in range(3)]
    scripted.write("logs.jsonl", jsonl([*rows, rows[0] | {"response": {"error": {"message": "overloaded"}}}]))
    assert "left out 1 row(s) with no reference" in scripted.nash("init", "logs.jsonl").output
