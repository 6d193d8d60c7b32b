"""Runs that prune nothing: one model alone, and suites without references."""

import re

import pytest

from pytest_nash.hardware import latency
from tests import tiny_decoder
from tests.project import SUITE

PRUNING_WORDS = re.compile(r"prun|spars|dense", re.IGNORECASE)


def shorter(text):
    return " ".join(text.split()[:2])


@pytest.fixture
def alone(scripted, monkeypatch):
    """Its model is `models["only"]`, and takes `models["seconds"]`."""
    scripted.models.update(only=str, seconds=1.0)
    monkeypatch.setattr(latency, "seconds", lambda work, device: scripted.models["seconds"])
    scripted.options[2:] = ["--nash-model=script:only", "--nash-method=none"]
    return scripted


def without_references(project, extra=""):
    text = SUITE.replace("reference: target\n", "").replace("train: train.jsonl, ", "")
    project.write("suites/toy.yaml", text + extra)


def test_a_model_is_held_to_its_own_baseline(alone):
    assert alone.run("--nash-update").verdicts == ["new", "new"]
    assert alone.run("--nash-strict").verdicts == ["pass", "pass"]
    alone.models.update(only=shorter, seconds=2.0)
    run = alone.run()
    assert run.verdicts == ["fail", "fail"]
    assert re.search(r"suite +data +metric +baseline +now +change +latency +outputs changed +verdict", run.text)
    assert re.search(
        r"toy +40 rows +rougeL +1.000 +0.\d+ +-0.\d+ \(-0.\d+ to -0.\d+\) +2.000 s +40 of 40 +fail", run.text
    )
    quality, speed = run.results
    score = quality["metrics"]["rougeL"]
    assert (score["dense"], score["retention"], speed["speedup"]) == (score["pruned"], None, None)
    assert [check["gate"] for check in quality["checks"] if check["verdict"] == "fail"] == ["max_quality_drop"]
    assert alone.nash("accept", "report").exit_code == 0
    assert alone.run("--nash-strict").verdicts == ["pass", "pass"]


def test_it_is_run_once_for_each_row(alone, scored_once):
    calls = []
    alone.models["only"] = lambda text: calls.append(text) or text
    alone.quality()
    assert len(calls) == 40


def test_a_model_that_starts_to_ramble_fails(alone):
    alone.suite(metrics="[accuracy]", generation="{}")
    alone.models["only"] = lambda text: text if int(text.split()[0]) % 2 else "no"
    alone.quality("--nash-update")
    alone.models["only"] = lambda text: text if int(text.split()[0]) % 2 else " ".join(map(str, range(40)))
    assert re.match(r"toy: output length in tokens went from \d", alone.quality().results[0]["message"])


def test_floors_between_two_models_do_not_pass_one(alone):
    alone.suite("gates: {min_retention: 0.9, min_speedup: 0.9}")
    run = alone.run("--nash-strict")
    assert (run.verdicts, "min_speedup compares two models" in run.text) == (["fail", "fail"], True)


@pytest.mark.parametrize(("ini", "options", "label"), [
    ("nash_method = none", [], "none"),
    ("nash_method = none", ["--sparsity=0.5"], "nash-0.5"),
    ("nash_method = none", ["--nash-candidate=b"], "vs-b-candidate"),
    ("nash_candidate = b\nnash_sparsity = 0.5", ["--nash-method=none"], "none"),
])  # fmt: skip
def test_the_command_line_sets_aside_the_ini_files_mode(project, ini, options, label):
    project.write("pytest.ini", f"[pytest]\n{ini}\n")
    assert f"quality[tiny-{label}]" in project.run("--collect-only", "-q", *options).text


@pytest.mark.charts
@pytest.mark.parametrize("options", [["--nash-method=none"], ["--nash-candidate=model"]])
def test_from_a_csv_file_to_a_failure_without_a_word_of_pruning(empty_project, monkeypatch, options):
    monkeypatch.setattr(latency, "seconds", lambda work, device: 1.0)
    project, texts = empty_project, tiny_decoder.tiny.texts(40)
    tiny_decoder.save(project.path / "model")
    answers = tiny_decoder.row_by_row(tiny_decoder.model(), texts, max_new_tokens=4)
    project.write("rows.csv", "question,answer\n" + "".join(map("{},{}\n".format, texts, answers)))
    read = project.nash("init", "--validation=rows.csv").output + (project.path / "suites/rows.yaml").read_text()
    read += project.run(*options, "--nash-update", model="model").text
    tiny_decoder.save(project.path / "model", tiny_decoder.model(seed=1))
    run = project.run(*options, model="model")
    assert run.verdicts[0] == "fail"
    page, summary = ((project.path / "report" / name).read_text() for name in ("report.html", "summary.md"))
    assert all(
        text.index("What changed") < text.index("ROUGE-L fell") < text.index("held to") for text in (page, summary)
    )
    read += run.text + re.sub(r'src="data:[^"]*"', "", page) + summary
    assert PRUNING_WORDS.findall(read.replace(project.path.name, "")) == []


def test_without_references_the_first_models_outputs_serve(scripted):
    without_references(scripted, "gates: {min_score: 0.9}")
    scripted.models.update(dense=shorter, candidate=shorter)
    scripted.quality("--nash-update")
    assert scripted.quality("--nash-strict").verdicts == ["pass"]
    scripted.models["candidate"] = str
    [result] = scripted.quality().results
    assert (result["verdict"], result["metrics"]["rougeL"]["dense"]) == ("fail", 1)
    assert result["worst"][0]["references"] == [shorter(result["worst"][0]["input"])]


def test_two_models_that_change_alike_do_not_pass(scripted):
    without_references(scripted)
    scripted.quality("--nash-update")
    scripted.models.update(dense=shorter, candidate=shorter)
    run = scripted.quality("--nash-strict")
    assert (run.code, "which serve as the references, are not the baseline's" in run.text) == (1, True)


def test_alone_and_without_references_the_baselines_outputs_serve(alone):
    without_references(alone, "gates: {min_score: 0.1}")
    assert alone.quality("--nash-update").results[0]["checks"] == []
    assert alone.quality("--nash-strict").verdicts == ["pass"]
    alone.models["only"] = shorter
    assert alone.quality().verdicts == ["fail"]
    alone.nash("accept", "report")
    assert {len(text.split()) for text in alone.stored_column("text")} == {2}
    assert alone.quality("--nash-strict").verdicts == ["pass"]


@pytest.mark.shared_cache
def test_a_model_is_pruned_without_references(project):
    project.write("suites/toy.yaml", SUITE.replace("reference: target\n", ""))
    assert 0 < project.quality().results[0]["metrics"]["rougeL"]["pruned"] < 1
    assert "has no `reference`" in project.quality("--nash-method=cofi").text


@pytest.mark.parametrize(("header", "options"), [("prompt", []), ("a", ["--no-reference"]), ("a", ["--input=a"])])
def test_init_takes_a_file_of_inputs_alone(alone, header, options):
    alone.write("prompts.csv", f"{header}\n" + "".join(f"say {row}\n" for row in range(30)))
    assert "the first model's outputs serve" in alone.nash("init", "--validation=prompts.csv", *options).output
    assert alone.quality(suites=["suites/prompts.yaml"]).results[0]["data"]["examples"] == 30
