"""Green means checked and fine: runs that checked less than they seem to."""

import json
import signal
import subprocess
import sys

import pytest
import torch

from pytest_nash.core.digest import digest
from pytest_nash.gate import baselines
from pytest_nash.hardware import cpu_name, gpu_load, latency
from pytest_nash.hardware.contention import Load
from pytest_nash.suite import patterns
from tests import tiny
from tests.project import SUITE, jsonl, toy_rows

pytestmark = [pytest.mark.shared_cache, pytest.mark.shallow]
UNIT_TEST = "def test_it():\n    assert 1 + 1 == 2\n"
WHOLE = "--sparsity=0"


def add_test(project, folder, code):
    """Under a name of its own, as the runs of all tests share one process."""
    project.write(f"{folder}/test_{digest(str(project.path))}.py", code)


def headings(project):
    return [(project.path / "report" / name).read_text() for name in ("summary.md", "report.html")]


@pytest.mark.parametrize("first_line", ["", "Nash: 1", "nash:1"])
@pytest.mark.parametrize("beside", ["a unit test", "a suite"])
def test_a_file_that_was_nearly_a_suite_is_red_and_named(scripted, first_line, beside):
    project = scripted
    project.quality("--nash-update")
    add_test(project, "suites", UNIT_TEST)
    project.write(f"suites/{'toy' if beside == 'a unit test' else 'typo'}.yaml", SUITE.replace("nash: 1", first_line))
    run = project.run("--nash-strict", "-k", "not speed")
    assert run.code != 0
    assert ".yaml looks like a suite, but lacks the line `nash: 1`" in run.text
    assert not any("Passed" in page for page in headings(project))
    assert project.run("-k", "not speed").code == 0


def test_a_named_model_that_no_gate_ran_on_is_red_when_strict(project):
    add_test(project, "tests", UNIT_TEST)
    project.write("pytest.ini", "[pytest]\ntestpaths = tests\n")
    strict, lenient = project.run("--nash-strict", suites=()), project.run(suites=())
    assert (strict.code, lenient.code) == (1, 0)
    assert all(
        "no gate ran. The paths, `testpaths` or the selection left out suites/toy.yaml" in run.text
        for run in (strict, lenient)
    )
    assert project.run("--nash-strict", "--collect-only", suites=()).code == 0


@pytest.mark.parametrize("line", ["nash_model = tiny", "addopts = --nash-model=tiny"])
def test_a_unit_test_run_beside_a_model_in_the_ini_file_is_green(project, line):
    add_test(project, "tests", UNIT_TEST)
    project.write("pytest.ini", f"[pytest]\n{line}\n")
    run = project.run("--nash-strict", model=None, suites=["tests"])
    assert (run.code, "no gate" in run.text) == (0, False)


def test_a_test_that_uses_the_fixture_is_a_gate(project):
    add_test(project, "tests", "def test_it(nash):\n    assert nash.evaluate('suites/toy.yaml').score.dense")
    assert project.run(WHOLE, "--nash-strict", suites=["tests"]).code == 0


@pytest.mark.parametrize("ending", ["killed", "a bad option"])
def test_no_run_leaves_an_earlier_report_looking_current(project, ending):
    project.quality(WHOLE, "--junitxml=report/junit.xml")
    before = (project.path / "report/results.json").read_bytes()
    project.write("test_it.py", f"import os\nos.kill(os.getpid(), {signal.SIGKILL:d})")
    options = ["--nash-report=report", "--junitxml=report/junit.xml", *["--nash-effort=no"] * (ending != "killed")]
    done = subprocess.run([sys.executable, "-m", "pytest", "test_it.py", *options], capture_output=True)
    assert done.returncode == (-signal.SIGKILL if ending == "killed" else pytest.ExitCode.USAGE_ERROR)
    assert sorted(file.name for file in project.path.glob("report/*")) == ["earlier-results.json", "examples"]
    assert (project.path / "report/earlier-results.json").read_bytes() == before


def test_a_test_that_a_busy_machine_leaves_undecided_is_never_shown_as_passed(project, clock, monkeypatch):
    project.suite("gates: {min_speedup: 1.5}")
    project.run(WHOLE, "--nash-update")
    monkeypatch.setattr(latency, "cpu_load", lambda *_: Load("busy"))
    assert project.run(WHOLE, "--nash-strict", "--nash-inconclusive=fail").verdicts == ["pass", "fail"]
    assert project.run(WHOLE, "--nash-strict", "--benchmark-skip").code == 0

    warned = project.run(WHOLE, "--nash-strict")
    assert (warned.code, warned.verdicts) == (0, ["pass", "inconclusive"])
    for page in (warned.text, *headings(project)):
        assert "Undecided: 1 inconclusive, 1 pass" in page
        assert "Passed" not in page


def test_an_unrelated_candidate_is_red_though_the_dense_score_is_weak(project, clock, shallow_folders):
    own = toy_rows(shallow_folders["flan-t5"])
    rows = [row | {"target": f"{row['target'].split()[0]} {'x ' * 60}"} for row in own]
    project.write("suites/validation.jsonl", jsonl(rows))
    tiny.save(project.path / "unrelated", tiny.model("flan-t5", seed=1, num_layers=2))
    project.run("--nash-candidate=tiny", "--nash-name=ours", "--nash-update")
    run = project.run("--nash-candidate=unrelated", "--nash-name=ours", "--nash-strict")
    assert (run.code, run.verdicts) == (1, ["fail", "pass"])
    assert "divergence from the reference model rose" in run.results[0]["message"]


def test_one_row_with_a_reference_passes_nothing(project, shallow_folders):
    first, *others = toy_rows(shallow_folders["flan-t5"])[16:]
    project.write("suites/validation.jsonl", jsonl([first, *(row | {"target": ""} for row in others)]))
    project.suite("gates: {min_retention: 0.9}")
    project.quality(WHOLE, "--nash-update")
    run = project.quality(WHOLE, "--nash-strict")
    assert (run.code, {check["verdict"] for check in run.results[0]["checks"]}) == (0, {"inconclusive"})
    assert "add about 34 validation rows" in run.text


def test_a_hooks_metric_of_zeros_and_ones_gets_the_interval_of_accuracy(project):
    project.write("conftest.py", "def pytest_nash_metrics():\n    return {'exact': lambda out, refs: out in refs}")
    project.suite("gates: {min_retention: 0.9}", metrics="[exact, accuracy]")
    [result] = project.quality(WHOLE, "--nash-limit=10").results
    assert result["metrics"]["accuracy"].pop("held_to")  # only a further metric has it there
    assert result["metrics"]["exact"] == result["metrics"]["accuracy"]
    assert result["metrics"]["exact"]["interval"][0] == pytest.approx(0.722, abs=0.001)
    assert [check["verdict"] for check in result["checks"]] == ["inconclusive"]


def test_neither_a_floor_nor_another_machine_hides_a_baseline_that_no_longer_applies(project, clock, monkeypatch):
    project.suite("gates: {min_speedup: 0.1}")
    project.speed(WHOLE, "--nash-update")
    project.suite("gates: {min_speedup: 0.1}\ntiming: {batch_size: 4}")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(cpu_name, "full", lambda: "abacus")
        project.speed(WHOLE, "--nash-update")
    run = project.speed(WHOLE, "--nash-strict")
    assert (run.code, run.verdicts) == (1, ["fail"])
    assert "the speed baseline no longer applies (" in run.text
    assert "batch_size 1 -> 4" in run.text


def test_a_model_that_writes_nothing_is_stored_only_by_force(project):
    silent = tiny.model("bart")
    silent.final_logits_bias[0, 1] = 100
    tiny.save(project.path / "silent", silent)
    run = project.quality("--nash-candidate=silent", "--nash-update")
    refused = project.nash("accept", "report")
    assert (run.verdicts, refused.exit_code, project.baselines()) == (["fail"], 1, {})
    assert all("100% of the model's outputs are empty" in text for text in (run.text, refused.output))

    assert project.nash("accept", "report", "--force").exit_code == 0
    run = project.quality("--nash-candidate=silent", "--nash-strict")
    assert (run.code, run.verdicts) == (0, ["inconclusive"])
    assert "the baseline's ROUGE-L is 0.000 and may fall by 0.010, so this gate cannot fail" in run.text


@pytest.mark.parametrize(
    ("gates", "notice"),
    [
        ("{standard: {min_retention: 0.9}}", "min_retention is set only for standard effort, so this quick run does"),
        ("\n  min_retention:", "min_retention is empty or null"),
        ("{max_latency_increase: 50}", "max_latency_increase: 50 allows a rise of 5,000%; for 50%, write 50%"),
    ],
)
def test_a_limit_that_does_less_than_it_seems_to_gets_a_notice(project, clock, gates, notice):
    project.suite(f"gates: {gates}")
    assert f"note: toy: {notice}" in project.run(WHOLE).text


def test_an_empty_answer_matches_nothing(project):
    project.suite(r"answer: '(\d*)'", metrics="[accuracy]")
    run = project.quality(WHOLE)
    assert run.verdicts == ["error"]
    assert "`answer` narrows every reference to nothing" in run.text

    project.suite(r"answer: '^(\d*)'", metrics="[accuracy]")
    project.write("suites/validation.jsonl", jsonl([{"text": "bal", "target": "7"}, {"text": "bam", "target": "no"}]))
    run = project.quality(WHOLE)
    assert run.results[0]["metrics"]["accuracy"]["dense"] == 0
    assert "narrows the references of 1 row(s) to nothing" in run.text


@pytest.mark.parametrize("runtime", ["transformers", "native", "ctranslate2"])
def test_timing_a_model_with_nan_weights_is_an_error(project, clock, runtime):
    broken = tiny.model("flan-t5")
    broken.lm_head.weight.fill_(torch.nan)
    tiny.save(project.path / "broken", broken)
    run = project.speed("--nash-candidate=broken", f"--nash-runtime={runtime}")
    assert run.verdicts == ["error"]
    assert "non-finite logits" in run.text


def test_rounds_that_nobody_could_check_are_not_called_quiet(project, clock, monkeypatch):
    monkeypatch.setattr(gpu_load, "look", lambda device: Load(not_checked="other use of the GPU was not checked"))
    run = project.speed(WHOLE)
    assert (run.results[0]["rounds"]["quiet"], run.results[0]["flags"]) == (0, ["not_checked"])
    assert "other use of the GPU was not checked" in run.text


def test_a_full_disk_is_never_called_stored(project, monkeypatch):
    def full(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(baselines, "write", full)
    run = project.quality(WHOLE, "--nash-update", "--junitxml=junit.xml")
    assert (run.code, run.verdicts) == (1, ["error"])
    for text in (run.text, (project.path / "junit.xml").read_text(), json.dumps(run.results)):
        assert "was not stored ([Errno 28] No space left on device)" in text
        assert "stored the baseline" not in text


@pytest.mark.parametrize(("pattern", "verdict"), [(r"^((\w+\s?)+)\.$", "new"), (r"^([\w ]|[\w ]{2})+$", "error")])
def test_no_pattern_hangs(project, monkeypatch, pattern, verdict):
    monkeypatch.setattr(patterns, "TIME_LIMIT_S", 0.5)
    project.suite(f"answer: '{pattern}'")
    sentence = "The committee has finally approved another ordinary sentence of eleven words!"
    project.write("suites/validation.jsonl", jsonl([{"text": "bal", "target": sentence}]))
    run = project.quality(WHOLE)
    assert (run.verdicts, "takes over 0.5 s on 'The committee" in run.text) == ([verdict], verdict == "error")


def test_a_row_that_is_nested_too_deep_is_an_error(project):
    project.write("suites/validation.jsonl", f'{{"text": "bal", "target": "x", "more": {"[" * 400}{"]" * 400}}}\n' * 2)
    run = project.quality(WHOLE)
    assert run.verdicts == ["error"]
    assert "validation.jsonl:1: a value is nested deeper than the limit of 100" in run.text
