"""Which rows a run scores once the data has grown, and the way out of each red that this can give."""

import re

import pytest

from pytest_nash.hardware import latency
from tests.team import Team, model, number_in, row, toy


def spoiled_from(first):
    """A model that writes nonsense for the rows from this number on."""
    return lambda text: model(spoiled=float(number_in(text) >= first))(text)


def grow(team, count):
    team.rows += [row(number) for number in range(len(team.rows), count)]
    team.save()


@pytest.mark.parametrize(("before", "after"), [(200, 400), (1100, 1400)])
def test_rows_that_were_added_and_stored_are_in_the_first_look(scripted, before, after):
    team = Team(scripted, before)
    team.store()
    grow(team, after)
    team.store()
    assert toy(team.gate())["data"]["examples"] == 128
    team.use(spoiled_from(before))
    assert team.gate().verdicts == ["fail"]


def test_a_floor_sees_added_rows_before_they_are_stored(scripted):
    team = Team(scripted, 200)
    scripted.suite("gates: {min_score: 0.5}")
    team.store()
    grow(team, 400)
    team.use(spoiled_from(200))
    assert "min_score" in toy(team.gate())["message"]
    assert team.gate().verdicts == ["fail"]


@pytest.mark.parametrize(
    ("before", "after", "compared"), [(128, 1000, "on the 128 that"), (400, 440, r"on 1\d\d of the 400 that")]
)
def test_a_pass_beside_new_rows_rests_on_enough_stored_ones(scripted, before, after, compared):
    team = Team(scripted, before)
    team.store()
    grow(team, after)
    without_report = "--nash-device=cpu", "--nash-cache=cache", "-k", "quality", "suites"
    outcome = scripted.pytester.runpytest_inprocess("-p", "pytest_nash.plugin", *scripted.options, *without_report)
    assert outcome.ret == 0
    assert re.search(f"Compared {compared}", str(outcome.stdout))


def test_a_baseline_of_a_few_rows_does_not_stand_for_a_whole_run(scripted):
    team = Team(scripted)
    team.store("--nash-limit=8")
    run = team.gate()
    assert run.verdicts == ["fail"]
    assert "the baseline has only 8 of today's rows" in run.text
    team.follow(run)
    assert team.gate().verdicts == ["pass"]


def test_an_update_gives_a_short_baseline_every_row(scripted):
    team = Team(scripted)
    team.store("--nash-limit=100")
    assert team.gate().verdicts == ["pass"]
    team.store()
    assert team.baseline["summary"]["rows"] == 400


def test_without_references_added_rows_are_stored_and_gated_too(scripted):
    team = Team(scripted, 200)
    suite = scripted.path / "suites/toy.yaml"
    suite.write_text(suite.read_text().replace("reference: target\n", ""))
    team.store()
    grow(team, 400)
    team.store()
    assert team.gate().verdicts == ["pass"]
    team.use(spoiled_from(200))
    assert team.gate().verdicts == ["fail"]


def test_a_twin_of_a_scored_row_is_not_a_new_row(scripted):
    team = Team(scripted, 1100)
    team.rows += [row(number) | {"id": f"twin{number}"} for number in range(200)]
    team.save()
    team.store()
    assert toy(team.gate())["since_baseline"]["added"] == 0


def test_a_failure_on_the_first_look_stays_when_more_rows_are_scored_for_storing(scripted):
    team = Team(scripted)
    team.store()
    ids = [line[0] for line in team.baseline["rows"].values()]
    words = dict.fromkeys(ids[:40], 2) | dict.fromkeys(ids[128:168], 6)
    team.use(lambda text: model(words.get(f"row{number_in(text)}", 4))(text))
    run = team.gate()
    assert run.verdicts == ["fail"]
    assert "on the first 128 rows, ROUGE-L fell" in run.text
    team.store()
    assert team.gate().verdicts == ["pass"]


def test_a_model_that_is_better_only_by_all_rows_is_stored(scripted):
    team = Team(scripted)
    team.store()
    team.use(lambda text: model((6, 6, 6, 4, 4, 4, 4, 4, 2, 2)[number_in(text) % 10])(text))
    assert "Stored: 1 new" in team.store().text


def test_a_slice_that_is_red_in_strict_mode_is_stored_by_an_update_outside_it(scripted):
    team = Team(scripted)
    team.rows = [each | {"part": number % 10} for number, each in enumerate(team.rows)]
    team.save()
    scripted.suite("slice_by: part")
    team.store()
    words = dict.fromkeys(range(0, 80, 10), 2) | dict.fromkeys(range(1, 81, 10), 6)
    team.use(lambda text: model(words.get(number_in(text), 4))(text))
    run = team.gate()
    assert (run.verdicts, "  review " in run.text) == (["fail"], True)
    assert toy(team.store())["store"]
    assert team.gate().verdicts == ["pass"]


def test_a_corrected_reference_keeps_the_timed_row(scripted, monkeypatch):
    team = Team(scripted)
    monkeypatch.setattr(latency, "seconds", lambda work, device: 1.0)
    [stored] = scripted.speed("--nash-update").results
    team.rows = [each | {"target": "corrected"} for each in team.rows]
    team.save()
    [result] = scripted.speed("--nash-strict").results
    assert result["verdict"] == "pass"
    timed = [each["baseline"]["content"]["timed"][0][0] for each in (stored, result)]
    assert timed[0].partition(".")[0] == timed[1].partition(".")[0]


def test_lost_rows_fail_with_a_step_when_every_warning_fails(scripted):
    team = Team(scripted, 60)
    team.store()
    del team.rows[20:]
    team.save()
    run = scripted.quality("--nash-inconclusive=fail")
    assert run.verdicts == ["fail"]
    assert team.follow(run).exit_code == 0
