"""Baselines of format 2, and results that hold them, on the suites of `v1-revision-2`. Never regenerate these files."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from pytest_nash import Output, ToolCall
from pytest_nash.pruning import latency_probe
from tests import scripted
from tests.formats import runs
from tests.project import jsonl

FIXTURE = Path(__file__).parent / "v2"
VERSION = re.compile(rb'"\d+\.\d+(\.\d+)?"')  # of a library, which is whichever is installed


@pytest.fixture
def stored(empty_project, monkeypatch):
    runs.set_up(empty_project, FIXTURE, monkeypatch)
    return empty_project


def stored_files(name):
    results = json.loads((FIXTURE / "reports" / name / "results.json").read_text())["results"]
    return [row["baseline"]["file"] for row in results]


def run_varying(project, *options):
    """Gate a model that drops a word from a fourth of the rows at every second call, and store its texts."""
    calls = Counter()

    def write(text):
        calls[text] += 1
        return text if calls[text] % 2 or int(text.split()[0]) % 4 else text.rpartition(" ")[0]

    scripted.SCRIPTS["varying"] = write
    project.write("suites/texts.yaml", (project.path / "suites/corpus.yaml").read_text() + "store_outputs: true\n")
    return project.quality(*runs.ALONE, *options, model="script:varying", suites=["suites/texts.yaml"])


@pytest.mark.parametrize("name", ["candidate", "alone"])
def test_baselines_and_history_still_apply(stored, name):
    run = runs.run(stored, name, "--nash-strict")
    assert set(run.verdicts) == {"pass"}
    assert {len(row["history"]) for row in run.results} == {2}


@pytest.mark.parametrize("name", ["candidate", "alone"])
def test_new_baselines_of_one_metric_have_the_same_bytes(stored, name):
    shutil.rmtree(stored.path / "baselines")
    runs.run(stored, name, "--nash-update")
    for file in stored_files(name):
        if "/free/" in file or "/speed-" in file:
            written = (stored.path / "baselines" / file).read_bytes()
            frozen = (FIXTURE / "baselines" / file).read_bytes()
            assert VERSION.sub(b"", written) == VERSION.sub(b"", frozen), file


def test_a_prunings_baselines_are_still_used(stored, monkeypatch):
    monkeypatch.delattr(latency_probe, "measure")
    quality, speed = runs.run(stored, "pruned").results
    assert {check["gate"]: check["verdict"] for check in quality["checks"]}["dense_quality_drop"] == "pass"
    assert speed["verdict"] == "pass"


def test_texts_and_what_a_model_differs_from_itself_are_still_read(stored):
    run = run_varying(stored, "--nash-strict")
    assert run.verdicts == ["pass"]
    assert "6 of 24 outputs differed between two runs" in run.text


def run_several(project, *options):
    """Gate a mean and a corpus metric after the first."""
    scripted.SCRIPTS["several"] = str
    suite = re.sub("metrics: .*", "metrics: [wer, accuracy, bleu]", (project.path / "suites/corpus.yaml").read_text())
    project.write("suites/metrics.yaml", suite)
    return project.quality(*runs.ALONE, *options, model="script:several", suites=["suites/metrics.yaml"])


def test_further_metrics_are_still_compared(stored):
    [result] = run_several(stored, "--nash-strict").results
    assert result["verdict"] == "pass"
    assert {check["metric"] for check in result["checks"]} == {None, "accuracy", "bleu"}


def run_calling(project, tool, reply, *options):
    """Gate JSON outputs that each come with a tool call."""
    scripted.SCRIPTS["calling"] = lambda text: Output(json.dumps(reply), tool_calls=(ToolCall(tool),))
    project.write("suites/calls.jsonl", jsonl({"text": str(row), "target": {"a": 1, "b": 1}} for row in range(8)))
    project.suite(name="calls", files="{validation: calls.jsonl}", metrics="[json_fields]")
    return project.quality(*runs.ALONE, *options, model="script:calling", suites=["suites/calls.yaml"])


def test_tool_calls_and_wrong_fields_are_still_compared(stored):
    assert run_calling(stored, "get", {"a": 1}, "--nash-strict").verdicts == ["pass"]
    [result] = run_calling(stored, "delete", {}).results
    assert "get -> delete in 8" in result["message"]
    assert "broke     a (8 of 8 rows)\n" in result["message"]


@pytest.mark.parametrize("name", ["pruned", "candidate", "alone"])
def test_results_can_be_reported_and_accepted(stored, name):
    assert stored.nash("report", f"reports/{name}").exit_code == 0
    shutil.rmtree(stored.path / "baselines")
    assert stored.nash("accept", f"reports/{name}").exit_code == 0
    for file in stored_files(name):
        assert (stored.path / "baselines" / file).read_bytes() == (FIXTURE / "baselines" / file).read_bytes()
