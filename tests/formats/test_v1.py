"""The first files of format 1. Never regenerate them: a new format gets a folder of its own."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import pytest_nash
from pytest_nash.hardware import device
from pytest_nash.pruning import latency_probe

FIXTURE = Path(__file__).parent / "v1"


@pytest.fixture
def stored(empty_project, monkeypatch):
    shutil.copytree(FIXTURE, empty_project.path, dirs_exist_ok=True)
    (empty_project.path / "suites/toy.yaml.txt").rename(empty_project.path / "suites/toy.yaml")
    monkeypatch.setattr(device, "hardware", lambda _: {"cpu": "abacus", "threads": 1})
    return empty_project


@pytest.mark.parametrize("name", ["pruned-flan-t5", "pruned-bart", "pruned-hidden"])
def test_a_saved_model_gives_its_logits(name):
    expected = json.loads((FIXTURE / name / "expected.json").read_text())
    model, tokenizer = pytest_nash.load(FIXTURE / name)
    inputs = tokenizer(expected["text"], return_tensors="pt")
    logits = model(**inputs, decoder_input_ids=torch.tensor([expected["prefix"]])).logits[0, -1]
    assert logits.tolist() == pytest.approx(expected["logits"], abs=1e-4)


def test_a_candidates_baselines_and_history_still_apply(stored, clock):
    run = stored.run("--nash-candidate=pruned-flan-t5", "--nash-strict", "--nash-history=history", model="dense")
    assert run.verdicts == ["pass", "pass"]
    assert [len(result["history"]) for result in run.results] == [2, 2]


def test_a_prunings_baselines_are_still_found(stored, clock):
    quality, speed = stored.run(model="dense").results
    assert {check["gate"]: check["verdict"] for check in quality["checks"]}["dense_quality_drop"] == "pass"
    assert speed["verdict"] == "pass"


def test_a_latency_table_is_still_used(stored, monkeypatch):
    monkeypatch.delattr(latency_probe, "measure")
    [result] = stored.quality("--nash-method=adaptive", model="dense").results
    table = result["baseline"]["latency_table"]
    assert table["content"] == json.loads((stored.path / "baselines" / table["file"]).read_text())


@pytest.mark.charts
def test_results_can_be_reported_and_accepted(stored):
    assert stored.nash("report", "results.json").exit_code == 0
    assert "toy" in (stored.path / "report.html").read_text()
    before = {file: json.loads(content) for file, content in stored.baselines().items() if "nash-0.6" in file.name}
    shutil.rmtree(stored.path / "baselines")
    assert stored.nash("accept", "results.json").exit_code == 0
    assert {file: json.loads(content) for file, content in stored.baselines().items()} == before
