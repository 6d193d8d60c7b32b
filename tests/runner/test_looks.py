"""Scoring more rows, and what a run says when they run out."""

import json
from dataclasses import replace

import pytest

import pytest_nash
from pytest_nash.core.effort import EFFORTS

CANDIDATE = "--nash-candidate=other", "--nash-name=ours"


@pytest.fixture
def looks(project, monkeypatch, folders):
    """The model is gated against a copy of itself, at three looks."""
    monkeypatch.setitem(EFFORTS, "quick", replace(EFFORTS["quick"], scored_rows=(20, 28, 1000)))
    (project.path / "other").symlink_to(folders["flan-t5"])
    return project


def stored_rows(project):
    return len(project.stored_column("id"))


def luckier(rows):
    """An edit that makes the baseline's model another, which scored a little more on so many rows."""

    def edit(baseline):
        for cells in list(baseline["rows"].values())[:rows]:
            cells[baseline["columns"].index("output")] = "other"
            cells[baseline["columns"].index("score")] += 0.3

    return edit


def test_a_baseline_holds_every_look_and_an_unchanged_model_takes_the_first(looks):
    assert looks.quality(*CANDIDATE, "--nash-update").results[0]["looks"] == [20, 28, 40]
    [result] = looks.quality(*CANDIDATE, "--nash-strict").results
    assert (result["verdict"], result["data"]["examples"], stored_rows(looks)) == ("pass", 20, 40)

    refused = looks.nash("accept", "report", "--all")
    assert (refused.exit_code, stored_rows(looks)) == (1, 40)
    assert "it stopped at 20 rows, and a baseline needs 40" in refused.output


def test_an_undecided_gate_scores_more_rows(looks):
    looks.quality(*CANDIDATE, "--nash-update")
    looks.edit_baseline(luckier(1))
    run = looks.quality(*CANDIDATE)
    assert (run.verdicts, run.results[0]["data"]["examples"]) == (["pass"], 40)
    assert "going on from 28 to 40 rows" in run.text
    assert len({json.loads(line)["key"] for line in next(looks.path.glob("report/examples/*")).open()}) == 40


def test_the_limit_is_a_hard_cap(looks):
    looks.quality(*CANDIDATE, "--nash-update", "--nash-limit=24")
    looks.edit_baseline(luckier(1))
    [result] = looks.quality(*CANDIDATE, "--nash-limit=24").results
    assert (result["verdict"], result["data"]["examples"], stored_rows(looks)) == ("inconclusive", 24, 24)


def test_a_baseline_of_the_first_look_alone_still_applies(looks):
    looks.quality(*CANDIDATE, "--nash-update", "--nash-limit=20")
    assert looks.quality(*CANDIDATE, "--nash-strict").verdicts == ["pass"]
    looks.edit_baseline(luckier(2))
    [result] = looks.quality(*CANDIDATE).results
    assert (result["verdict"], result["since_baseline"]["compared"]) == ("inconclusive", 20)


def test_a_warning_gives_one_next_step_and_accepting_repeats_it(looks):
    looks.quality(*CANDIDATE, "--nash-update")
    looks.edit_baseline(luckier(2))
    run = looks.quality(*CANDIDATE, "--nash-strict", "--nash-inconclusive=warn")
    assert (run.code, run.verdicts) == (0, ["inconclusive"])
    looks.suite("gates: {max_quality_drop: 0.014}")
    run = looks.quality(*CANDIDATE, "--nash-strict")
    assert (run.code, run.verdicts) == (0, ["inconclusive"])
    [step] = [line for line in run.results[0]["message"].splitlines() if line.startswith("  next ")]
    assert step.startswith("  next      add about ")
    accepted = looks.nash("accept", "report").output
    assert step in accepted
    assert "Nothing was stored" not in accepted


def test_evaluate_takes_the_first_look_whatever_the_floor(looks):
    looks.suite("gates: {min_retention: 1.01}")
    found = pytest_nash.evaluate("tiny", "suites/toy.yaml", candidate="other", cache="cache")
    assert len(found.examples) == 20
