"""Rows that must pass, with references and with assertions."""

import pytest

from pytest_nash import Model
from tests.project import SUITE
from tests.team import Team, answer, number_in, toy


def right(text):
    return answer(number_in(text))


def test_a_few_right_rows_pass_without_a_baseline_and_a_wrong_one_is_never_stored(scripted):
    team = Team(scripted, 15)
    scripted.suite("must_pass: true")
    team.use(right)
    run = team.gate()
    assert run.verdicts == ["pass"]
    assert "must_pass (15 of 15 right)" in run.text
    assert "too few" not in run.text
    team.use(lambda text: "zulu" if number_in(text) == 7 else right(text))
    run = team.store()
    assert run.verdicts == ["fail"]
    assert f"  row       row7: 'zulu': ROUGE-L is 0.000 against '{answer(7)}'" in run.text
    refusal = scripted.nash("accept", "report", "--force")
    assert refusal.exit_code == 1
    assert "row7" in refusal.output
    assert not scripted.baselines()


def test_a_reworded_right_output_passes_against_a_baseline(scripted):
    team = Team(scripted, 15)
    for row in team.rows:
        row["target"] = f"icontains: {row['target']}"
    team.save()
    scripted.suite("must_pass: true", metrics="[assertions]")
    team.use(right)
    team.store()
    team.use(lambda text: right(text).upper())
    assert team.gate().verdicts == ["pass"]


@pytest.mark.parametrize("options", [(), ("--nash-limit=5",)])
def test_every_marked_row_is_scored_and_changes_no_score(scripted, options):
    team = Team(scripted, 1300)
    for row in team.rows[::2]:
        row["critical"] = True
    team.rows[1]["critical"] = "no"
    team.save()
    scripted.suite("must_pass: critical", metrics="[accuracy]")
    team.use(lambda text: "zulu")
    result = toy(team.gate(*options))
    assert result["message"].startswith("toy: 650 of 650 rows that must pass failed")
    assert {row["row"] for row in result["must_pass"]["failed"]} == {row["id"] for row in team.rows[::2]}
    assert result["data"]["examples"] == (5 if options else 1024)


def test_marked_rows_in_the_training_part_of_a_divided_file_are_scored(scripted):
    team = Team(scripted, 30)
    scripted.suite("must_pass: true", files="validation.jsonl", metrics="[wer]")
    team.use(right)
    result = toy(team.gate())
    assert (result["verdict"], result["must_pass"]["rows"]) == ("pass", 30)


@pytest.mark.parametrize(("marks", "metrics"), [("critical", "[rougeL]"), ("true", "[rougeL, accuracy]")])
def test_unmarked_rows_and_further_metrics_still_need_a_baseline(scripted, marks, metrics):
    team = Team(scripted, 15)
    team.rows[0]["critical"] = "x"
    team.save()
    scripted.suite(f"must_pass: {marks}", metrics=metrics)
    team.use(right)
    assert "strict mode, which CI turns on, fails a test that has no baseline" in toy(team.gate())["message"]


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        ({"critical": False}, {}, "'critical' marks no row"),
        ({"criticel": True}, {}, "Did you mean 'criticel'?"),
        ({"critical": True, "target": ""}, {}, "1 row(s) must pass, but have no reference"),
        ({"target": "python: 1"}, {"metrics": "[assertions]"}, "validation.jsonl:4: 'python: 1': `python` would run"),
        ({"critical": True}, {"metrics": "[assertions, rougeL]"}, "rougeL would take the assertions for right outputs"),
    ],
)
def test_what_would_check_nothing_is_an_error_before_the_model_runs(scripted, cells, keys, message):
    team = Team(scripted, 5)
    team.rows[3] |= cells
    team.save()
    scripted.suite("must_pass: critical", **keys)
    asked = []
    team.use(asked.append)
    result = toy(team.gate())
    assert (result["verdict"], asked) == ("error", [])
    assert message in result["message"]


def test_a_models_own_outputs_do_not_stand_in_for_references(scripted):
    team = Team(scripted, 5)
    scripted.write("suites/toy.yaml", SUITE.replace("reference: target", "must_pass: true"))
    assert "`must_pass` needs `reference`" in toy(team.gate())["message"]


def test_a_floor_of_1_advises_must_pass(scripted):
    team = Team(scripted, 15)
    scripted.suite("gates: {min_score: 1}")
    team.use(right)
    advice = "15 rows cannot prove a score of 1.0. To require just these rows, set `must_pass: true`"
    assert advice in team.store().text


class Colours(Model):
    def generate(self, inputs, decoding):
        return ["It is Teal." for _ in inputs]

    def loglikelihood(self, inputs, texts, decoding):
        raise AssertionError("a loss was taken on assertions")


def test_init_writes_a_suite_for_promptfoos_file(scripted):
    (scripted.path / "suites/toy.yaml").unlink()
    lines = [
        "topic,__expected1,__expected2,__description",
        "logo,icontains: teal,not-contains: red,the logo",
        "sky,starts-with: It,contains: blue,",
        "unchecked,,,",
    ]
    scripted.write("toy.csv", "\n".join(lines))
    assert scripted.nash("init", "toy.csv").exit_code == 0
    scripted.models.update(dense=Colours(), candidate=Colours())
    result = toy(scripted.quality())
    assert result["must_pass"] == {
        "rows": 2,
        "failed": [
            {"row": "toy.csv:3 ('sky')", "input": "sky", "output": "It is Teal.", "reason": "fails contains: 'blue'"}
        ],
    }
    assert result["losses"] == {}


OWN_METRICS = """
from functools import partial

def pytest_nash_metrics():
    return {"assertions": lambda output, targets: 1, "short": partial(lambda n, output, targets: len(output) < n, 99)}
"""


def test_a_projects_own_assertions_need_no_reference(scripted):
    team = Team(scripted, 15)
    scripted.write("conftest.py", OWN_METRICS)
    scripted.suite(metrics="[assertions]")
    team.drop_references()
    assert team.store().verdicts == ["new"]
    assert scripted.nash("fetch", "suites").exit_code == 0


def test_a_projects_metric_without_source_may_stand_beside_assertions(scripted):
    team = Team(scripted, 15)
    scripted.write("conftest.py", OWN_METRICS.replace('"assertions"', '"other"'))
    scripted.suite(metrics="[assertions, short]")
    team.use(right)
    assert team.store().verdicts == ["new"]


def test_the_reference_itself_passes_although_bleu_gives_a_short_text_0(scripted):
    team = Team(scripted, 15)
    team.rows = [row | {"target": "Good morning"} for row in team.rows]
    team.save()
    scripted.suite("must_pass: true", metrics="[bleu]")
    team.use(lambda text: "Good night" if number_in(text) == 7 else "Good morning")
    assert [row["row"] for row in toy(team.gate())["must_pass"]["failed"]] == ["row7"]


def test_shots_say_why_a_divided_file_of_marked_rows_has_none_to_give(scripted):
    team = Team(scripted, 30)
    scripted.suite("must_pass: true\nstrategies: [{name: few, shots: 2}]", files="validation.jsonl")
    assert "A row that must pass is never a shot" in toy(team.gate())["message"]
