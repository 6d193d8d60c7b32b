"""`nash search --try`, on scripted models."""

import json
import time

import pytest

from pytest_nash.core.estimate import Estimate
from pytest_nash.core.model import Output
from pytest_nash.core.tool_calls import ToolCall
from pytest_nash.search.measuring import Meter
from tests import scripted as backend
from tests.project import jsonl

ROWS = [{"text": f"row {number} of some words", "target": f"row {number} of some words"} for number in range(400)]
SPEEDS = {"dense": 1, "good": 2, "near": 2.1, "bad": 9}


def timed(script, speed):
    model = backend.Scripted(script)
    model.speed = speed
    return model


@pytest.fixture
def search(scripted, monkeypatch):
    """Against the first model, the slower of two near forms seems the faster."""

    def speedup(self, suite, model, rounds, size, over=None):
        ratio = model.speed / over.speed if over else model.speed * (1.2 if model.speed == 2 else 1)
        return Estimate(ratio, ratio * (1 - 1 / rounds), ratio * (1 + 1 / rounds))

    monkeypatch.setattr(Meter, "speedup", speedup)
    monkeypatch.setattr("pytest_nash.runner.models.HookModel", lambda spec, model: model)
    scripted.models.update({name: timed(str, speed) for name, speed in SPEEDS.items()})
    scripted.models["bad"] = timed(lambda text: text[:-6], 9)
    scripted.write("suites/validation.jsonl", jsonl(ROWS[:100]))
    scripted.write("suites/train.jsonl", jsonl(ROWS[100:]))

    def run(*names, suite="", options=()):
        scripted.suite(suite, files="{train: train.jsonl, validation: validation.jsonl}")
        common = ["suites", "-p", "tests.scripted", "--nash-model=script:dense", "--nash-cache=cache", "--out=fast"]
        return scripted.nash("search", *common, "--nash-device=cpu", *(f"--try={name}" for name in names), *options)

    return run


def test_near_forms_are_timed_against_each_other_until_they_are_told_apart(search, scripted):
    result = search("script:good", "script:bad", "script:near")
    assert (result.exit_code, "Confirmed: script:near keeps 97%" in result.output) == (0, True)
    record = json.loads((scripted.path / "fast/search.json").read_text())
    assert record["command"].endswith("--nash-candidate=script:near --nash-update")
    assert record["trials"][2]["speedup"]["low"] > record["trials"][0]["speedup"]["value"]
    assert not (scripted.path / "fast/model").exists()


@pytest.mark.parametrize(
    "limit", ["gates: {min_score: 0.95}", "gates: {max_p95_latency: 2ms}\ntiming: {max_seconds: 1}"]
)
def test_a_faster_form_that_misses_an_absolute_limit_is_ruled_out(search, scripted, limit):
    scripted.models["bad"] = timed(lambda text: time.sleep(0.003 * ("p95" in limit)) or text[:-6], 9)
    result = search("script:good", "script:bad", suite=limit, options=["--keep=0.5"])
    assert ("ruled out" in result.output, "Confirmed: script:good" in result.output) == (True, True)


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("script:good", "--minimize=size", "the size of script:good is unknown"),
        ("recorded:a.csv#b", "--keep=0.9", "which saved outputs cannot do"),
        ("absent.gguf", "--keep=0.9", "There is no file"),
    ],
)
def test_a_form_that_cannot_be_tried_ends_the_search_at_once(search, name, option, message):
    result = search(name, options=[option])
    assert (result.exit_code, message in result.output) == (2, True)


def test_a_secret_in_a_forms_command_is_not_stored(search, scripted):
    scripted.models["good --api-key=hunter2hunter2"] = scripted.models["good"]
    result = search("script:good --api-key=hunter2hunter2")
    stored = [file.read_text() for file in (scripted.path / "fast").rglob("*.*")]
    assert (result.exit_code, "hunter2" in "".join([result.output, *stored])) == (0, False)


def test_a_limit_that_cannot_be_measured_is_left_to_the_confirmation_with_its_remedy(search):
    result = search("script:good", suite="gates: {max_p95_first_token: 1s}")
    assert (result.exit_code, "qualifies, chosen" in result.output, "serve the model" in result.output) == (
        1,
        True,
        True,
    )


def test_a_form_that_calls_other_tools_is_ruled_out(search, scripted):
    def calling(tool, speed):
        return timed(lambda text: Output(text, tool_calls=(ToolCall(tool, "{}"),)), speed)

    scripted.models.update(dense=calling("get", 1), good=calling("get", 2), bad=calling("delete", 9))
    result = search("script:good", "script:bad")
    assert ("ruled out: tool calls differ" in result.output, "Confirmed: script:good" in result.output) == (True, True)


def test_a_second_name_of_the_first_model_is_no_form(search, chat):
    chat.models = [{"id": "one.gguf", "owned_by": "llamacpp"}]
    url = chat.name.partition("@")[2]
    result = search(f"openai:small@{url}", options=[f"--nash-model=openai:big@{url}"])
    assert (result.exit_code, "are the same model" in result.output) == (2, True)


def test_one_key_does_not_go_to_two_hosts(search, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2hunter2")
    monkeypatch.setattr("pytest_nash.backends.external.openai.load", None)
    assert "would be sent to both" in search("openai:a@https://a.invalid/v1", "openai:b@https://b.invalid/v1").output
