"""Every metric that a suite lists is gated and shown."""

import random
import re
import shutil

import pytest

from tests.team import Team, answer, number_in, toy

BOTH = "[rougeL, accuracy]"


def right(text):
    return answer(number_in(text))


def with_full_stop(text):
    """ROUGE-L does not see the difference, and accuracy falls to 0."""
    return right(text) + "."


@pytest.fixture
def team(scripted):
    found = Team(scripted, 100)
    found.use(right)
    scripted.suite(metrics=BOTH)
    return found


def test_a_second_metric_that_falls_is_red_and_shown(team):
    assert "(rougeL 1.0000, accuracy 1.0000 on 100 rows)" in team.store().text
    assert team.gate().verdicts == ["pass"]
    team.use(with_full_stop)
    run = team.project.quality()
    assert run.verdicts == ["fail"]
    assert toy(run)["message"].startswith("toy: accuracy fell from 1.000 to 0.000")
    assert "  limit     max_quality_drop of accuracy, under" in run.text
    assert re.search(r"  worst     by accuracy: row\d+ \(1.00 -> 0.00\)", run.text)
    assert re.search(r"\n +accuracy +1.000 +0.000 +-1.000 .* baseline 1.000\n", run.text)
    assert "fell most in accuracy" in (team.project.path / "report/report.html").read_text()
    team.follow(run)
    assert team.gate().verdicts == ["pass"]


@pytest.mark.parametrize(
    ("entry", "code"),
    [("gate: false", 0), ("gates: {max_quality_drop: 0.5}", 0), ("gates: {max_quality_drop: 0.1}", 1)],
)
def test_a_metric_may_be_only_shown_or_have_its_own_limit(team, entry, code):
    team.project.suite("gates: {max_quality_drop: 0.05}", metrics=f"[rougeL, {{name: accuracy, {entry}}}]")
    team.store()
    team.use(lambda text: with_full_stop(text) if number_in(text) < 30 else right(text))
    run = team.gate()
    assert run.code == code
    assert re.search(r"\n +accuracy .* 0.700 ", run.text)


def test_the_suites_floors_are_the_first_metrics_and_another_has_its_own(team):
    team.use(with_full_stop)
    team.project.suite("gates: {min_score: 0.9}", metrics=BOTH)
    assert team.store().verdicts == ["new"]
    team.project.suite(metrics="[rougeL, {name: accuracy, gates: {min_score: 0.9}}]")
    run = team.store()
    assert run.verdicts == ["fail"]
    assert "min_score of accuracy" in run.text


def test_a_second_metric_has_its_own_retention_and_sees_the_reference_model_fall(scripted):
    scripted.suite(metrics="[rougeL, {name: accuracy, gates: {min_retention: 0.5}}]")
    scripted.quality("--nash-update")
    scripted.models["dense"] = lambda text: text + "."
    assert "reference accuracy fell from 1.000 to 0.000" in scripted.quality().text
    scripted.models.update(dense=str, candidate=lambda text: text + ".")
    assert "retention of accuracy is 0.0%" in scripted.quality().text


def test_a_metrics_limits_can_be_for_one_effort_and_be_lifted_on_the_sample(team):
    team.use(with_full_stop)
    gates = "{quick: {min_score: 0.9}, sample: {min_score: null}}"
    team.project.suite(metrics=f"[rougeL, {{name: accuracy, gates: {gates}}}]")
    suites = team.project.path / "suites"
    shutil.copytree(suites, suites / "samples/toy", ignore=shutil.ignore_patterns("*.yaml"))
    assert team.store().verdicts == ["fail"]
    assert team.store("--nash-data=sample").verdicts == ["new"]
    standard = team.store("--nash-effort=standard")
    assert standard.verdicts == ["new"]
    assert "min_score of accuracy is set only for quick effort, so this standard run does not use it" in standard.text


def test_a_baseline_that_lacks_a_metric_applies_to_the_others_and_says_so(team):
    team.project.suite(metrics="[rougeL]")
    team.store()
    team.project.suite(metrics=BOTH)
    run = team.gate()
    assert run.verdicts == ["pass"]
    assert "the baseline has no accuracy, so it is compared on the other metrics" in run.text
    assert "Stored: 1 new" in team.store().text
    assert "has no accuracy" not in team.gate().text


def test_a_metric_whose_settings_changed_is_red_until_accepted(team):
    team.project.suite(metrics="[rougeL, wer]")
    team.store()
    team.project.suite("normalize: false", metrics="[rougeL, wer]")
    run = team.gate()
    assert run.verdicts == ["fail"]
    assert "wer can no longer be compared with the baseline's (settings " in run.text
    team.follow(run)
    assert team.gate().verdicts == ["pass"]


def test_a_second_corpus_metric_is_compared_on_the_shared_rows(team):
    team.project.suite(metrics="[rougeL, wer]")
    team.use(lambda text: right(text) + " zulu" * (number_in(text) % 3))
    team.store()
    del team.rows[:10]
    team.save()
    assert team.gate().verdicts == ["pass"]
    team.use(lambda text: right(text) + " zulu" * 3)
    assert "WER rose from" in team.gate().text


def test_each_metric_is_allowed_what_the_model_differs_from_itself(scripted):
    team = Team(scripted)
    scripted.suite(metrics=BOTH)
    rng = random.Random(0)
    team.use(lambda text: with_full_stop(text) if rng.random() < 0.3 else right(text))
    team.store()
    assert [team.gate().code for _ in range(3)] == [0, 0, 0]
    team.use(with_full_stop)
    assert team.gate().code == 1


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ("[{name: rougeL, gate: false}]", "the first metric is always gated"),
        ("[rougeL, {name: rougeL, gate: false}]", "listed twice"),
        ("[rougeL, {name: f1, gate: false, gates: {min_score: 0.5}}]", "has both `gates` and `gate: false`"),
        ("[rougeL, {name: f1, gates: {min_speedup: 2}}]", "min_speedup"),
        ("[rougeL, {name: f1, gates: {max_error_rate: 0.5}}]", "'f1' is not an error rate"),
        ("[rougeL, {name: f1, gates: {paper: {max_error_rate: 0.5}}}]", "'f1' is not an error rate"),
    ],
)
def test_an_entry_that_makes_no_sense_is_refused(scripted, metrics, message):
    scripted.suite(metrics=metrics)
    run = scripted.quality()
    assert run.code != 0
    assert message in run.text


def test_a_metrics_own_retention_is_not_claimed_for_one_model_alone(team):
    team.project.suite(metrics="[rougeL, {name: accuracy, gates: {min_retention: 0.95}}]")
    run = team.store()
    assert "floor 95%" not in run.text
    assert "min_retention compares two models, so it is not checked on one alone" in run.text


def test_compare_shows_each_metric_of_a_baseline(team):
    team.project.suite(metrics="[rougeL, accuracy, wer, cer]")
    team.store()
    team.use(with_full_stop)
    team.project.suite(metrics="[rougeL, accuracy, wer, f1]")
    team.gate()
    output = team.project.nash("compare", str(team.file), "report").output
    assert re.search(r"accuracy +100 +1\.000 +0\.000", output)
    assert re.search(r"wer +100 ", output)
    assert "not compared: cer, f1" in output
