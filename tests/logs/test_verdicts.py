"""`nash compare --max-drop`, on logs with known scores."""

import json
from xml.etree import ElementTree

import pytest

from tests.logs.writing import line, write


@pytest.fixture
def compare(empty_project):
    def run(old, new, *options):
        for side, tasks in (("old", old), ("new", new)):
            write(empty_project.path / side, tasks if isinstance(tasks, dict) else {"task": tasks})
        return empty_project.nash("compare", "old", "new", *(options or ["--max-drop=1%"]))

    return run


def flipped(lost, gained, rows=500):
    """Return old and new scores, with half of the old ones right."""
    old = [1, 0] * (rows // 2)
    return old, [1 - score if row // 2 < (lost if score else gained) else score for row, score in enumerate(old)]


@pytest.mark.parametrize(
    ("lost", "gained", "strict", "code", "headline"),
    [
        (0, 0, "--strict", 0, "Passed"),
        (1, 9, "--strict", 0, "Passed"),
        (30, 2, "--no-strict", 1, "Failed"),
        (14, 4, "--no-strict", 0, "Undecided"),
        (14, 4, "--strict", 1, "Failed"),
        (5, 5, "--strict", 0, "Undecided"),
    ],
)
def test_the_gates_rule_decides(compare, lost, gained, strict, code, headline):
    result = compare(*flipped(lost, gained), "--max-drop=0.01", strict)
    assert (result.exit_code, result.output.splitlines()[-1].split(":")[0]) == (code, headline)


def test_the_report_and_junit_tell_the_same_story(compare, empty_project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("SOME_TOKEN", "hunter2-hunter2")
    old, new = flipped(30, 2)
    new[0] = line("task", 0, 0.0) | {"resps": [["<script>\x00hunter2-hunter2"]]}
    result = compare(old, new, "--max-drop=1%", "--report=report", "--junitxml=out/junit.xml")
    [failure] = ElementTree.parse(empty_project.path / "out/junit.xml").iter("failure")
    page = (empty_project.path / "report/report.html").read_text()
    assert all("30 answer(s) went wrong, and 2 right" in text for text in (result.output, failure.text, page))
    assert "\n::error file=" in result.output
    [examples] = [file.read_text() for file in empty_project.path.glob("report/examples/*")]
    assert [json.loads(row)["after"] for row in examples.splitlines()] == [0] * 30 + [1] * 2
    assert ("<script>" in page, "hunter2" in page + examples) == (False, False)
    assert empty_project.nash("report", "report").exit_code == 0


def test_the_pooled_test_finds_what_no_task_shows(compare):
    old, new = ({f"task{number}": side for number in range(8)} for side in flipped(9, 4))
    result = compare(old, new, "--max-drop=0.5%", "--strict")
    assert result.output.splitlines()[-1] == "Failed: 1 fail, 8 inconclusive"
    assert "FAILED all 8 tasks: the pooled score fell from 0.500 to 0.490" in result.output
    within = compare(old, new, "--max-drop=2%", "--strict")
    assert (within.exit_code, "more than noise (p < 0.001" in within.output) == (0, True)


def test_rows_pair_by_their_content_and_the_rest_is_named(compare):
    old = [line("task", number, float(number % 2)) for number in range(40)]
    new = [row | {"doc_id": 39 - row["doc_id"]} for row in old[2:]]
    new += [line("task", 0, 0.0, target="no") | {"doc_id": 50}, line("task", 60, 1.0)]
    result = compare(old, new, "--max-drop=1%", "--strict")
    assert result.exit_code == 0
    for notice in (
        "have another question or target, and are left out: 50",
        "only in the old log, and are left out: 1",
        "are new",
    ):
        assert notice in result.output


def test_repeats_of_a_question_are_one_row(compare):
    old, new = (
        [line("task", n, float(n % 10 >= wrong), question=f"q{n % 10}") for n in range(400)] for wrong in (0, 1)
    )
    result = compare(old, new)
    assert (result.exit_code, "390 rows repeat a question" in result.output) == (0, True)


@pytest.mark.parametrize(
    ("new", "message", "way_out"),
    [
        ({"a": [1] * 40}, "b: the new log lacks it", "--skip=b"),
        ({"a": [1] * 40, "b": [1] * 9}, "only 9 of 40 rows", "--task=a"),
        (
            {"a": [1] * 40, "b": [line("b", n, 1.0, metric="f") for n in range(40)]},
            "acc cannot be compared",
            "--skip=b",
        ),
        (
            {"a": [1] * 40, "b": [1] * 35 + [float("nan")] * 5},
            "12.5% more of the new log's calls have no score",
            "--skip=b",
        ),
    ],
)
def test_what_went_missing_is_red_in_strict_mode(compare, new, message, way_out):
    old = {"a": [1] * 40, "b": [1] * 40}
    result = compare(old, new, "--max-drop=1%", "--strict")
    assert (result.exit_code, message in result.output) == (1, True)
    assert compare(old, new, "--max-drop=1%", "--strict", way_out).exit_code == 0


def test_a_metric_may_be_better_when_lower(compare):
    old, new = flipped(2, 30)
    assert compare(old, new).exit_code == 0
    assert "acc rose from 0.500 to 0.556" in compare(old, new, "--max-drop=1%", "--lower-is-better=acc").output


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--max-drop=1", "write 1%"),
        ("--max-drop=x", "as a number"),
        ("--report=r", "is of verdicts"),
        ("--skip=ac", "'acc'"),
    ],
)
def test_an_option_that_would_do_nothing_is_an_error(compare, option, message):
    result = compare([1] * 9, [0] * 9, option)
    assert (result.exit_code, message in result.output) == (2, True)


def test_of_several_runs_the_latest_counts(compare, empty_project):
    write(empty_project.path / "new", {"task": [0] * 40}, time="2027-02-01T00-00-00.000000")
    result = compare([1] * 40, [1] * 40)
    assert (result.exit_code, "1 earlier run(s)" in result.output) == (1, True)


def test_reports_and_baselines_get_a_verdict_too(scripted):
    scripted.suite(metrics="[rougeL, wer]")
    scripted.quality("--nash-update", folder="old")
    scripted.quality(folder="same")
    scripted.damage()
    scripted.quality(folder="new")
    [baseline] = scripted.baselines()
    for old in ("old", str(baseline)):
        assert scripted.nash("compare", old, "same", "--max-drop=1%", "--strict").exit_code == 0
        result = scripted.nash("compare", old, "new", "--max-drop=1%")
        assert (result.exit_code, "wer rose from 0.0%" in result.output) == (1, True)
