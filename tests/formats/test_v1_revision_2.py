"""Format 1 with its later fields, in every mode, as `runs.py` wrote it. Never regenerate these files."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch

import pytest_nash
from pytest_nash.pruning import latency_probe
from pytest_nash.search import record
from tests import scripted
from tests.formats import runs

FIXTURE = Path(__file__).parent / "v1-revision-2"
VERSION = re.compile(rb'"\d+\.\d+(\.\d+)?"')  # of a library, which is whichever is installed


@pytest.fixture
def stored(empty_project, monkeypatch):
    shutil.copytree(FIXTURE, empty_project.path, dirs_exist_ok=True)
    shutil.copytree(FIXTURE.parent / "v1/dense", empty_project.path / "dense")
    for suite in list(empty_project.path.glob("suites/*.txt")):
        suite.rename(suite.with_suffix(""))
    monkeypatch.setattr(scripted, "SCRIPTS", runs.SCRIPTS)
    runs.pretend(monkeypatch)
    return empty_project


def stored_results(name):
    return json.loads((FIXTURE / "reports" / name / "results.json").read_text())["results"]


def stored_files(name):
    return [row["baseline"]["file"] for row in stored_results(name)]


@pytest.mark.parametrize("name", ["candidate", "alone"])
def test_baselines_and_history_still_apply(stored, name):
    run = runs.run(stored, name, "--nash-strict")
    assert [row["id"] for row in run.results] == [row["id"] for row in stored_results(name)]
    assert set(run.verdicts) == {"pass"}
    assert {len(row["history"]) for row in run.results} == {2}


@pytest.mark.parametrize("name", ["candidate", "alone"])
def test_new_baselines_have_the_same_bytes(stored, name):
    shutil.rmtree(stored.path / "baselines")
    runs.run(stored, name, "--nash-update")
    for file in stored_files(name):
        written = (stored.path / "baselines" / file).read_bytes()
        frozen = (FIXTURE / "baselines" / file).read_bytes()
        assert VERSION.sub(b"", written) == VERSION.sub(b"", frozen), file


def test_a_prunings_baselines_and_latency_table_are_still_used(stored, monkeypatch):
    monkeypatch.delattr(latency_probe, "measure")
    quality, speed = runs.run(stored, "pruned").results
    assert {check["gate"]: check["verdict"] for check in quality["checks"]}["dense_quality_drop"] == "pass"
    assert speed["verdict"] == "pass"


@pytest.mark.parametrize("name", runs.RUNS)
def test_results_can_be_reported_compared_and_accepted(stored, name):
    report = f"reports/{name}"
    assert stored.nash("report", report).exit_code == 0
    assert "0 of " in stored.nash("compare", report, report).output
    shutil.rmtree(stored.path / "baselines")
    assert stored.nash("accept", report).exit_code == 0
    for file in stored_files(name):
        assert (stored.path / "baselines" / file).read_bytes() == (FIXTURE / "baselines" / file).read_bytes()


def test_a_shard_can_be_merged(stored):
    assert stored.nash("merge", "reports/shard", "--out=merged").exit_code == 0
    assert json.loads((stored.path / "merged/results.json").read_text())["results"] == stored_results("shard")


def test_a_saved_model_gives_its_logits():
    expected = json.loads((FIXTURE / "pruned/expected.json").read_text())
    model, tokenizer = pytest_nash.load(FIXTURE / "pruned")
    inputs = tokenizer(expected["text"], return_tensors="pt")
    logits = model(**inputs, decoder_input_ids=torch.tensor([expected["prefix"]])).logits[0, -1]
    assert logits.tolist() == pytest.approx(expected["logits"], abs=1e-4)


def test_an_unfinished_search_resumes_whole(tmp_path):
    frozen = json.loads((FIXTURE / "search/search.json").read_text()) | {"verdict": None}
    (tmp_path / "search.json").write_text(json.dumps(frozen))
    fresh = record.Search(frozen["inputs"], frozen["model"], frozen["keep"], frozen["device"])
    record.resumed(tmp_path, fresh).write(tmp_path)
    assert json.loads((tmp_path / "search.json").read_text()) == frozen
