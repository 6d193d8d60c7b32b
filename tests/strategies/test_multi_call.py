import json
import random

import pytest

from pytest_nash import Output, Workload
from tests.chat_server import ChatServer, completion
from tests.project import ROOT
from tests.reasoner import Reasoner, reply

VOTE = "{name: vote, self_consistency: {samples: 16}}"
HOOK = """\
from pytest_nash import Call

def mine(prompt):
    {}

def pytest_nash_strategies():
    return {{"mine": mine}}
"""


def with_hook(project, *body):
    project.write("conftest.py", HOOK.format("\n    ".join(body)))


def accuracy(result):
    return result["metrics"]["accuracy"]["pruned"]


def lines(project, result):
    return list(map(json.loads, (project.path / "report" / result["examples_file"]).read_text().splitlines()))


def test_a_hooks_calls_are_batched_across_rows_and_its_steps_costs_and_notes_are_reported(quiz, scored_once):
    with_hook(
        quiz,
        "drafts = yield [Call(prompt.text, temperature=0.7, stop='X', max_new_tokens=9)] * 2",
        "if int(prompt.row['target']) % 2:",
        "    prompt.note('it was odd')",
        "    yield [Call(f'{prompt.text} <b>{drafts[0].text}')]",
        "return 'The answer is ' + prompt.answer(drafts[1].text)",
    )
    quiz.ask("mine")
    model = quiz.models["dense"] = Reasoner(lambda text, seed: f"answer is {text.split()[1]} {seed}X dropped")
    run = quiz.quality()
    [result] = run.results
    assert (accuracy(result), result["losses"]) == (1, {})
    settings = [(len(inputs), each.temperature, each.stop, each.max_new_tokens) for inputs, each in model.calls]
    assert settings == [(32, 0.7, ("X",), 9), (16, 0.7, ("X",), 9), (12, 0, (), 6)]
    assert len({entry.seed for entry in model.asked[:48]}) == 48
    assert result["cost"]["pruned"] == {"calls": 2.5, "input_tokens": 2 * 2 + 6 / 2, "output_tokens": 2.5 * 6}
    assert result["strategy_notes"]["pruned"] == {"it was odd": 12}
    assert "in 12 of 24 rows, it was odd" in run.text
    assert "mine: up to 24 rows, with 2 or more call(s) each" in run.text
    odd = next(line for line in lines(quiz, result) if line["references"] == ["3"])
    first, second = odd["steps"]["pruned"]
    assert (first["input"], first["temperature"], len(set(first["outputs"]))) == ("question 3", 0.7, 2)
    assert (second["step"], second["input"]) == (2, f"question 3 <b>{first['outputs'][0]}")


def test_the_suites_stop_ends_each_call_and_never_the_text_that_a_strategy_returns(quiz):
    with_hook(quiz, "[draft] = yield [Call(prompt.text)]", "return f'First; {draft.text}'")
    quiz.ask("mine", generation="{stop: [';']}")
    quiz.models["dense"] = lambda text: f"the answer is {text.split()[1]}; the answer is 99"
    [result] = quiz.quality().results
    assert accuracy(result) == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (["yield [Call(prompt.text)]", "return 1 / 0"], "raised ZeroDivisionError at {}conftest.py:5"),
        (["yield Call(prompt.text)"], "Yield a list of Call"),
        (["yield [Call(prompt.text)]"], "returned None. Return the answer"),
        (["yield [Call(prompt.text, temperature=-1)]"], "temperature must be 0 or more"),
        (["yield []", "return prompt.row['target']"], "never called the model"),
        (["while True: yield []"], "has not returned after 100 steps"),
        (["return (call for call in [])"], "returned a generator"),
    ],
)
def test_a_strategys_fault_is_an_error_and_never_a_score(quiz, body, message):
    with_hook(quiz, *body)
    quiz.ask("mine")
    [result] = quiz.quality().results
    assert result["verdict"] == "error"
    assert message.format(f"{quiz.path}/") in result["message"]


def test_the_vote_takes_the_commonest_answer_and_is_compared_on_the_same_rows(quiz, scored_once):
    quiz.ask("zero-shot", VOTE)
    run = quiz.quality()
    assert list(map(accuracy, run.results)) == [0, 1]
    assert "at most 408 calls and 2,448 new tokens" in run.text
    assert len(quiz.models["dense"].asked) == 408
    assert "+1.000 (+0.724 to +1.000)" in run.text  # Tango's interval starts at (n - z^2) / (n + z^2)


@pytest.mark.parametrize("cut_off", [False, True])
def test_reasoning_that_is_cut_off_before_its_answer_is_noticed(quiz, cut_off):
    quiz.models["dense"].generate = lambda inputs, decoding: [Output("First, we", 3, cut_off)] * len(inputs)
    quiz.ask("zero-shot")
    assert ("100% of the outputs were cut off" in quiz.quality().text) == cut_off


def test_a_backend_that_ignores_the_temperature_is_noticed(quiz):
    quiz.ask(VOTE)
    quiz.models["dense"] = str
    assert "may ignore the temperature" in quiz.quality().text


def test_a_run_that_broke_off_goes_on_and_more_samples_add_only_the_new_ones(quiz):
    def breaking(text, seed):
        if len(model.calls) == 5:
            raise OSError("gone")
        return reply(text, seed)

    quiz.ask(VOTE)
    model = quiz.models["dense"] = Reasoner(breaking, fingerprint="one")
    assert quiz.quality().verdicts == ["error"]
    model.write = reply
    assert accuracy(quiz.quality().results[0]) == 1
    assert len(model.asked) == len(set(model.asked)) == 24 * 16
    quiz.ask(VOTE.replace("16", "20"))
    quiz.quality()
    assert len(model.asked) == 24 * 20
    model = quiz.models["dense"] = Reasoner(fingerprint="two")
    quiz.quality()
    assert len(model.asked) == 24 * 20


def test_a_model_with_no_fingerprint_is_asked_again_unless_its_calls_have_a_label(quiz, scored_once):
    quiz.ask(VOTE)
    counts = []
    for label in ([], [], ["--nash-cache-calls=a"], ["--nash-cache-calls=b"], ["--nash-cache-calls=a"]):
        quiz.models["dense"].calls.clear()
        run = quiz.quality(*label)
        counts.append(len(quiz.models["dense"].asked))
    assert counts == [384, 384, 384, 384, 0]
    assert "cached under the label 'a'" in run.text


def test_samples_that_no_seed_decides_raise_no_alarm_but_a_real_fall_does(quiz):
    rng, skill = random.Random(0), 0.7
    quiz.ask(VOTE.replace("16", "3"))
    quiz.models["dense"] = Reasoner(lambda text, _: f"answer is {text.split()[1] if rng.random() < skill else 'no'}")
    assert "the intervals include that noise" in quiz.quality("--nash-update").text
    again = [quiz.quality().results[0] for _ in range(5)]
    assert len(set(map(accuracy, again))) > 1
    assert "fail" not in [result["verdict"] for result in again]
    skill = 0.1
    run = quiz.quality()
    assert run.verdicts == ["fail"]
    assert "step 1: 3 call(s)" in (quiz.path / "report/report.html").read_text()


def test_a_changed_strategy_is_held_to_its_baseline_and_named(quiz):
    quiz.ask(VOTE)
    quiz.quality("--nash-update")
    assert quiz.quality().verdicts == ["pass"]
    quiz.ask(VOTE.replace("16", "2"))
    [result] = quiz.quality().results
    assert (result["verdict"], result["changed"]) == ("fail", {"strategy_samples": [16, 2]})


def test_both_models_are_timed_on_every_call_that_the_dense_one_got_and_on_the_strategys_work(quiz):
    class Timed(Reasoner):
        def workload(self, inputs, decoding, steps):
            return Workload(lambda: self.timed.append(([entry.text for entry in inputs], steps)))

    with_hook(
        quiz,
        "drafts = yield [Call(prompt.text, temperature=1)] * 3",
        "[final] = yield [Call(drafts[0].text, max_new_tokens=2)]",
        "open('finished', 'a').write('.')",
        "return final.text",
    )
    quiz.ask("mine")
    quiz.options[-1] = "--nash-candidate=script:candidate"
    for name in ("dense", "candidate"):
        quiz.models[name] = Timed(lambda text, seed, name=name: f"by the {name}")
        quiz.models[name].timed = []
    [result] = quiz.speed().results
    for model in quiz.models.values():
        (samples, steps), final = model.timed[-2:]
        assert (len(samples), steps, final) == (3, 4, (["by the dense"], 2))
    assert len((quiz.path / "finished").read_text()) >= 2 * result["rounds"]["run"]
    with_hook(
        quiz, "mine.runs = getattr(mine, 'runs', 0) + 1", "yield [Call(prompt.text)] * mine.runs", "return 'done'"
    )
    assert "Seed its random choices" in quiz.speed().results[0]["message"]


@pytest.mark.shallow
def test_a_pruned_model_votes_and_repeats_without_its_cache(project):
    project.suite(f"strategies: [{VOTE.replace('16', '3')}]\ntiming: {{max_seconds: 0}}")
    first = project.run("--nash-limit=8", "--nash-update")
    assert [result["verdict"] for result in first.results if result["verdict"] == "error"] == []
    assert first.results[0]["cost"]["dense"]["calls"] == 3
    assert "a seed may not decide" not in first.text
    assert project.nash("export", "report", "--out=out", "--force").exit_code == 0
    assert "calls the model many times" in (project.path / "out/README.md").read_text()
    project.nash("cache", "outputs", "--clear", "--cache=cache")
    assert "every output is the same as the baseline's" in str(project.quality("--nash-limit=8").results[0]["checks"])
    refused = project.nash("search", "suites/toy.yaml", "--nash-model=tiny", "--out=fast")
    assert (refused.exit_code, "-k 'not vote'" in refused.output) == (2, True)


def test_the_example_runs_against_a_server_and_its_forecast_is_right(quiz, monkeypatch):
    def answer(body):
        return completion(reply(body["messages"][0]["content"].rpartition("Q: ")[2], body.get("seed")))

    monkeypatch.setattr("pytest_nash.loading.hub.locate", lambda name, network: quiz.path / "suites/embedder")
    rows = [{"input": f"question {number}", "target": str(number), "subtask": "count"} for number in range(55)]
    quiz.write("data/reasoning/validation.jsonl", "\n".join(map(json.dumps, rows)))
    quiz.write("data/reasoning/cot-prompts/count.txt", "Q: one\n\nQ: two\n\nQ: three")
    quiz.write("reasoning.yaml", (ROOT / "examples/reasoning.yaml").read_text())
    with ChatServer(answer) as server:
        run = quiz.quality(
            f"--nash-model={server.name}", "--nash-data=data", "--nash-limit=1", suites=["reasoning.yaml"]
        )
    assert run.verdicts == ["new"] * 6
    assert "at most 215 calls" in run.text
    bodies = [body for *_, body in server.requests]
    assert "takes up to as many again" in run.text
    assert 2 * 212 <= len(bodies) <= 2 * 215
    assert len({body["seed"] for body in bodies if body["temperature"] == 1}) == 210
