"""Format 1 with its later fields, in every mode, as `runs.py` wrote it. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import pytest_nash
from pytest_nash.pruning import latency_probe
from pytest_nash.search import record
from pytest_nash.store import migrate
from tests import scripted
from tests.formats import runs
from tests.project import jsonl

FIXTURE = Path(__file__).parent / "v1-revision-2"


@pytest.fixture
def stored(empty_project, monkeypatch):
    runs.set_up(empty_project, FIXTURE, monkeypatch)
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
def test_an_update_replaces_them_and_their_history_goes_on(stored, name):
    run = runs.run(stored, name, "--nash-update")
    assert all(row["store"] for row in run.results)
    assert not any((stored.path / "baselines" / file).exists() for file in stored_files(name))
    for row in run.results:
        assert json.loads((stored.path / "baselines" / row["baseline"]["file"]).read_text())["format"] == 2
    run = runs.run(stored, name, "--nash-strict")
    assert set(run.verdicts) == {"pass"}
    assert {len(row["history"]) for row in run.results} == {3}


def copy_alone(project, *options):
    """Run the quality test of the suite `copy`, without its strategy."""
    selection = "-k", "quality and not vote"
    return project.run(*runs.ALONE, *selection, *options, model="script:short", suites=["suites/copy.yaml"])


def test_a_regression_beside_added_rows_fails_on_the_shared_rows(stored, monkeypatch):
    data = stored.path / "suites/numbered.jsonl"
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    data.write_text(jsonl([*rows, rows[0] | {"text": "999 new", "target": "999 new"}]))
    assert "1 row was added" in copy_alone(stored, "--nash-strict").text
    monkeypatch.setitem(scripted.SCRIPTS, "short", lambda text: text.split()[0])
    [result] = copy_alone(stored).results
    assert (result["verdict"], result["since_baseline"]["compared"]) == ("fail", len(rows))


def test_of_several_for_one_item_that_of_todays_rows_applies_and_an_update_leaves_one(stored):
    [file] = stored.path.glob("baselines/script-short/copy/quality-none-quick-*")
    other = json.loads(file.read_text())
    other["signature"]["rows"] = "of other data"
    other["examples"] = {key: [*cells[:3], 5.0, *cells[4:]] for key, cells in other["examples"].items()}
    for name in ("00000000", "ffffffff"):
        file.with_name(f"quality-none-quick-{name}.json").write_text(json.dumps(other))
    assert copy_alone(stored, "--nash-strict").verdicts == ["pass"]
    copy_alone(stored, "--nash-update")
    assert [each.name for each in file.parent.glob("quality-none-quick*")] == ["quality-none-quick.json"]


def test_they_are_listed_and_compared(stored):
    listed = stored.nash("baselines").output
    assert all(Path(file).name in listed for name in ("candidate", "alone") for file in stored_files(name))
    assert "unused" not in listed
    [file] = stored.path.glob("baselines/script-short/copy/quality-none-quick-*")
    assert stored.nash("compare", str(file), "reports/alone").exit_code == 0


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
    whole = migrate.load("results", json.loads((FIXTURE / "reports/shard/results.json").read_text()), "")
    assert json.loads((stored.path / "merged/results.json").read_text())["results"] == whole["results"]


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
