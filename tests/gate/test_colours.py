"""Each item's colour in strict mode, which no other item changes, and the way out of each red."""

import json
import random
import re
import sys

import pytest

from pytest_nash.hardware import latency
from pytest_nash.hardware.contention import Load
from tests.project import jsonl
from tests.team import Team, answer, model, number_in, toy


def colour(team, kind="quality"):
    """Return the run of `toy` alone, having checked that it has the same colour beside a suite that passes."""
    run = getattr(team.project, kind)
    beside = run("--nash-strict", folder="beside")
    alone = run("--nash-strict", suites=["suites/toy.yaml"])
    assert (toy(beside)["verdict"], beside.code) == (toy(alone)["verdict"], alone.code)
    return alone


@pytest.fixture
def team(scripted):
    found = Team(scripted)
    found.add_other_suite()
    return found


def reworded(worse, better):
    """A model that loses a word on so many of the 400 rows, and gains one on so many others."""
    words = [3] * worse + [5] * better + [4] * (400 - worse - better)
    return lambda text: model(words[number_in(text)])(text)


@pytest.mark.parametrize(("worse", "better"), [(133, 107), (127, 113)])  # falls of 0.009 and 0.005
def test_an_undecided_small_fall_is_a_warning_that_says_what_could_be_seen(team, worse, better):
    team.store()
    team.use(reworded(worse, better))
    run = colour(team)
    assert (run.verdicts, run.code) == (["inconclusive"], 0)
    assert "400 rows can show only a change of 0.01" in run.text


def test_a_likely_fall_is_red_for_review_and_can_be_accepted_or_updated(team):
    team.store()
    team.use(reworded(138, 102))
    run = colour(team)
    assert run.verdicts == ["fail"]
    assert "  review " in run.text
    assert toy(team.project.quality())["verdict"] == "inconclusive"  # outside strict mode
    assert toy(team.store())["store"]
    assert colour(team).verdicts == ["pass"]


def test_two_transcripts_that_loop_are_red(scripted):
    team = Team(scripted, 120)
    team.add_other_suite()
    scripted.suite(metrics="[wer]")
    team.use(lambda text: answer(number_in(text)))
    team.store()
    team.use(lambda text: answer(number_in(text)) + " and so on" * 25 * (number_in(text) < 2))
    run = colour(team)
    assert run.verdicts == ["fail"]
    assert "WER rose from 0.0% to 15.6%" in run.text


def test_two_models_that_break_alike_are_red_and_not_stored(scripted):
    scripted.write(
        "suites/toy.yaml", (scripted.path / "suites/toy.yaml").read_text().replace("reference: target\n", "")
    )
    scripted.quality("--nash-update")
    scripted.models.update(dense=lambda text: "An error occurred.", candidate=lambda text: "An error occurred.")
    assert scripted.quality("--nash-strict").verdicts == ["fail"]
    assert "writes one text for every row" in scripted.quality("--nash-update").text
    assert scripted.nash("accept", "report").exit_code == 1


def test_a_candidate_far_below_its_reference_is_not_stored_until_the_suite_has_a_floor_or_null(scripted):
    scripted.models["candidate"] = lambda text: text.split()[0]
    run = scripted.quality("--nash-update")
    assert run.verdicts == ["fail"]
    assert "not stored, as the candidate model keeps only" in run.text
    assert "to a floor or to null" in run.text
    assert scripted.nash("accept", "report", "--force").exit_code == 1
    assert not scripted.baselines()
    scripted.suite("gates: {min_retention: null}")
    assert scripted.quality("--nash-update").verdicts == ["new"]


def test_an_undecided_floor_is_said_when_the_run_is_stored(scripted):
    scripted.suite("gates: {min_retention: 0.94}")
    scripted.models["candidate"] = lambda text: "no" if int(text.split()[0]) < 2 else text
    run = scripted.quality("--nash-update")
    assert run.verdicts == ["new"]
    assert "retention of ROUGE-L is 95.0%" in run.text


def flipping(seed, right=0.8):
    """A server that is right on a share of the rows, and whose answers differ on 5% of them between two runs."""
    rng = random.Random(seed)

    def write(text):
        number = number_in(text)
        is_right = rng.random() < 0.5 if number % 10 == 0 else number % 100 < 100 * right
        return answer(number) if is_right else "wrong"

    return write


def test_a_model_that_does_not_repeat_itself_is_allowed_what_it_differs_from_itself(team):
    team.project.suite(metrics="[accuracy]")
    team.use(flipping(0))
    stored = team.store()
    changed = team.baseline["repeats"]["pruned"]["changed"]
    assert f"does not repeat itself: {changed} of 400 outputs differed between two runs" in stored.text
    assert [colour(team).code for _ in range(2)] == [0, 0]
    team.use(flipping(1, right=0.7))
    assert colour(team).verdicts == ["fail"]


def test_such_a_model_without_references_is_held_to_its_agreement_with_itself(scripted):
    team = Team(scripted, 100)
    scripted.write(
        "suites/toy.yaml", (scripted.path / "suites/toy.yaml").read_text().replace("reference: target\n", "")
    )
    rng = random.Random(0)
    team.use(lambda text: model(words=4 if rng.random() < 0.8 else 3)(text))
    team.store()
    assert team.baseline["summary"]["score"] < 1
    assert [team.gate().code for _ in range(3)] == [0, 0, 0]
    team.use(model(spoiled=0.3))
    assert team.gate().verdicts == ["fail"]


def test_a_model_that_repeats_itself_is_asked_again_only_for_the_first_look(scripted):
    team = Team(scripted)
    asked = []
    team.use(lambda text: asked.append(text) or model()(text))
    team.store()
    assert len(asked) == 400 + 128
    assert "repeats" not in team.baseline


@pytest.fixture
def seconds(monkeypatch):
    script = [0.1]
    monkeypatch.setattr(latency, "seconds", lambda work, device: script[0])
    return script


@pytest.mark.parametrize(("slower", "verdict"), [(1.5, "inconclusive"), (19, "fail")])
@pytest.mark.parametrize("has_baseline", [True, False])
def test_a_busy_machine_hides_no_large_slowdown(team, seconds, monkeypatch, slower, verdict, has_baseline):
    if has_baseline:
        team.project.speed("--nash-update")
    else:
        team.project.suite("gates: {max_p95_latency: 380ms}")
        team.project.speed("--nash-update", suites=["suites/other.yaml"])
    seconds[0] *= slower
    monkeypatch.setattr(latency, "cpu_load", lambda since, device: Load("other processes were using the CPU"))
    run = colour(team, "speed")
    assert run.verdicts == [verdict]
    assert "  next      rerun on an idle machine" in run.text


@pytest.mark.parametrize("has_baseline", [True, False])
def test_empty_outputs_prove_no_speed(team, seconds, has_baseline):
    team.project.suite("gates: {max_p95_latency: 1s}")
    if has_baseline:
        team.project.speed("--nash-update")
    team.use(lambda text: "")
    result = toy(team.project.speed("--nash-strict"))
    assert result["verdict"] == "fail"
    assert "its speed proves nothing" in result["message"]
    assert not toy(team.project.speed("--nash-update"))["store"]


def test_much_shorter_outputs_are_red_until_accepted(team, seconds):
    team.project.speed("--nash-update")
    team.use(lambda text: "alpha")
    run = team.project.speed("--nash-strict")
    assert "wrote 1 word(s) for the rows that were timed, and the baseline's 6" in toy(run)["message"]
    assert team.follow(run).exit_code == 0
    assert team.project.speed("--nash-strict").code == 0


FORKS = """\
import json, subprocess, sys
CHILD = "import time; held = b'x' * 200_000_000; time.sleep(0.1)"
for line in sys.stdin:
    inputs = json.loads(line)["inputs"]
    if "longest" in inputs[0]:
        subprocess.run([sys.executable, "-S", "-c", CHILD])
    sum(range(100_000))
    print(json.dumps({"outputs": inputs}), flush=True)
"""


@pytest.mark.parametrize(("limit", "verdict"), [("100MB", "fail"), ("1GB", "pass")])
def test_a_child_that_soon_ends_counts_and_memory_is_not_speed(scripted, seconds, limit, verdict):
    scripted.write("forks.py", FORKS)
    scripted.write("suites/validation.jsonl", jsonl([*scripted.rows, {"text": "the longest " * 50, "target": "x"}]))
    scripted.options = [f"--nash-model=command:{sys.executable} forks.py", "--nash-method=none"]
    scripted.suite(f"gates: {{max_memory: {limit}}}")
    [result] = scripted.speed("--nash-strict").results
    assert result["limits"]["max_memory"]["verdict"] == verdict
    assert result["limits"]["max_memory"]["value"] > 200_000_000
    assert result["verdict"] == "fail"
    assert ("no speed baseline yet" in result["message"]) == (verdict == "pass")


def test_cached_calls_pass_only_while_a_fresh_call_agrees(scripted):
    team = Team(scripted, 30)
    scripted.options.append("--nash-cache-calls=v1")
    scripted.suite("strategies: [{name: vote, self_consistency: {samples: 2}}]")
    team.store()
    asked = []
    team.use(lambda text: asked.append(text) or model()(text))
    assert team.gate().verdicts == ["pass"]
    assert len(asked) == 3
    team.use(lambda text: "Internal error")
    assert team.gate().verdicts == ["fail"]


def test_a_change_of_a_checkpoints_own_generation_settings_is_red_until_accepted(project):
    project.quality("--nash-method=none", "--nash-update")
    file = project.path / "tiny/generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"max_new_tokens": 3}))
    run = project.quality("--nash-method=none", "--nash-strict")
    assert run.verdicts == ["fail"]
    assert "generation settings have changed (max_new_tokens unset -> 3)" in run.text
    assert project.nash("accept", "report").exit_code == 0
    assert project.quality("--nash-method=none", "--nash-strict").verdicts == ["pass"]


def test_the_ending_counts_the_changed_outputs_and_gives_one_step(team, seconds):
    first = team.project.run()
    assert first.text.count("nash accept") == 1
    assert "To store the new ones: nash accept report/results.json other toy" in first.text
    assert "Stored: 4 new" in team.project.run("--nash-update").text
    assert re.search("outputs changed .*\n.*\ntoy .* 0 of 128 ", team.project.run().text)
