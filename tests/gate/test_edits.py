"""Baselines through edits of the data, merges and renames."""

import json
import re
import shutil
import subprocess

import pytest

from pytest_nash.hardware import latency
from tests.team import Team, model, number_in, row, toy


@pytest.fixture
def team(scripted):
    found = Team(scripted)
    found.store()
    return found


def test_a_regression_beside_added_rows_fails_on_the_shared_rows(team):
    team.rows += [row(number) for number in range(400, 440)]
    team.save()
    harmless = team.gate()
    assert harmless.verdicts == ["pass"]
    assert "40 rows were added. Compared on the 400 that both runs have" in harmless.text
    team.use(model(spoiled=0.3))
    [result] = team.gate().results
    assert result["verdict"] == "fail"
    assert "ROUGE-L fell from 0.571" in result["message"]
    assert "  rows      40 rows were added. Compared on the 400" in result["message"]
    assert " of 400 changed" in result["message"]


def test_edits_are_counted_and_the_rest_is_compared(team):
    for number in range(3):
        team.rows[number]["target"] += " corrected"
    team.rows[3]["text"] += " reworded"
    del team.rows[10:13]
    team.rows = [each | {"source": "mail", "half": number % 2} for number, each in enumerate(reversed(team.rows))]
    team.save()
    team.project.suite("slice_by: half", prompt='"Please: {text}"')
    [result] = team.gate().results
    assert result["verdict"] == "pass"
    assert result["since_baseline"] == {"compared": 393, "outputs_changed": 0, "added": 0, "changed": 4, "removed": 3}


def test_a_model_that_breaks_only_on_corrected_rows_is_red_until_accepted(team):
    for each in team.rows[:60]:
        each["target"] += " corrected"
    team.save()
    assert team.gate().verdicts == ["pass"]
    usual = model()
    team.use(lambda text: "zulu yankee zulu yankee" if number_in(text) < 60 else usual(text))
    run = team.gate()
    assert run.verdicts == ["fail"]
    assert "fell from 0.571 to 0.000 on 60 row(s) whose reference and output both changed" in run.text
    team.follow(run)
    assert team.gate().verdicts == ["pass"]


def test_data_that_lost_most_of_its_rows_is_red_until_accepted(team):
    team.rows = team.rows[:150] + [row(number) for number in range(1000, 1250)]
    team.save()
    run = team.gate("--nash-inconclusive=warn")
    assert run.verdicts == ["fail"]
    assert "only 150 of the baseline's 400 rows are unchanged in the data" in run.text
    assert team.follow(run).exit_code == 0
    assert team.gate().verdicts == ["pass"]


def test_data_that_shares_no_row_is_red_until_accepted(team):
    team.rows = [row(number) for number in range(1000, 1030)]
    team.save()
    run = team.gate()
    assert run.verdicts == ["fail"]
    team.follow(run)
    assert team.gate().verdicts == ["pass"]


@pytest.mark.parametrize("count", [400, 1500])
def test_new_rows_are_scored_and_stored_and_then_gated(scripted, count):
    team = Team(scripted, count)
    team.store()
    team.rows += [row(number) for number in (7001, 7002, 7003)]
    team.save()
    assert "3 rows were added" in team.gate().text
    assert "Stored: 1 new" in team.store().text
    assert {"row7001", "row7002", "row7003"} <= {line[0] for line in team.baseline["rows"].values()}
    assert "rows were added" not in team.gate().text
    assert team.store().verdicts == ["pass"]


def test_an_unused_column_keeps_the_rows_of_a_sample_of_larger_data(scripted):
    team = Team(scripted, 1500)
    team.store()
    team.rows = [each | {"source": "mail"} for each in team.rows]
    team.save()
    [result] = team.gate().results
    assert result["since_baseline"] == {"compared": 128, "outputs_changed": 0, "added": 0, "changed": 0, "removed": 0}


def test_repeated_rows_are_each_matched_once(scripted):
    team = Team(scripted, 30)
    team.rows += [row(1), row(1), row(2) | {"id": "again"}]
    team.save()
    team.store()
    assert toy(team.gate())["since_baseline"]["compared"] == 33
    team.rows.append(row(1))
    team.save()
    assert toy(team.gate())["since_baseline"]["added"] == 1


def test_a_speed_baseline_survives_edits_and_still_catches_a_slowdown(scripted, monkeypatch):
    team = Team(scripted)
    seconds = [1.0]
    monkeypatch.setattr(latency, "seconds", lambda work, device: seconds[0])
    [stored] = scripted.speed("--nash-update").results
    team.rows += [row(number) | {"text": f"{number} {'long ' * 50}"} for number in range(400, 900)]
    team.save()
    [result] = scripted.speed("--nash-strict").results
    assert result["verdict"] == "pass"
    assert result["baseline"]["content"]["timed"] == stored["baseline"]["content"]["timed"]

    team.rows = [row(number) for number in range(900, 1000)]  # others of about that length
    team.save()
    assert scripted.speed("--nash-strict").verdicts == ["pass"]
    seconds[0] = 6.0
    assert "latency rose from 1.000 s to 6.000 s" in scripted.speed("--nash-strict").text

    team.rows = [row(number) | {"text": f"{number} {'long ' * 50}"} for number in range(30)]
    team.save()
    run = scripted.speed("--nash-strict")
    assert run.verdicts == ["fail"]
    assert "timed rows are gone" in run.text
    team.follow(run)
    assert scripted.speed("--nash-strict").verdicts == ["pass"]


def test_two_branches_that_each_store_conflict(team, tmp_path):
    (tmp_path / "base").write_bytes(team.file.read_bytes())
    team.use(model(words=5))
    team.store()
    (tmp_path / "better").write_bytes(team.file.read_bytes())
    shutil.copy(tmp_path / "base", team.file)
    team.use(model())
    team.rows.append(row(400))
    team.save()
    team.store()
    merge = ["git", "merge-file", team.file, tmp_path / "base", tmp_path / "better"]
    assert subprocess.run(merge).returncode > 0
    assert "markers of a merge conflict" in team.gate().text


def test_an_earlier_data_file_brings_no_earlier_baseline_back(team):
    team.rows.append(row(400))
    team.save()
    team.use(model(words=5))
    team.store()
    team.rows.pop()
    team.save()
    team.use(model())
    assert team.gate().verdicts == ["fail"]


def test_an_old_report_does_not_overwrite_a_baseline_that_it_did_not_see(team):
    team.use(model(words=3))
    team.gate(folder="old")
    team.use(model(words=5))
    team.store()
    refused = team.project.nash("accept", "old")
    assert refused.exit_code == 1
    assert "was stored after that run" in refused.output
    assert team.baseline["summary"]["score"] == 0.7143
    forced = team.project.nash("accept", "old", "--force")
    assert "(rougeL 0.7143 on 400 rows -> rougeL 0.4286 on 400 rows)" in forced.output
    assert team.project.nash("accept", "old").exit_code == 0  # which changes nothing


@pytest.mark.parametrize("how", ["accept", "update", "update=all"])
def test_a_better_model_is_stored_in_one_step(team, how):
    team.use(model(words=5))
    if how == "accept":
        assert "Store it with `nash accept report/results.json toy`" in team.gate().text
        said = team.project.nash("accept", "report").output
    else:
        said = team.project.quality(f"--nash-{how}").text
        assert "Stored: 1 new" in said
        assert "Store it" not in said
    assert "(rougeL 0.5714 on 400 rows -> rougeL 0.7143 on 400 rows)" in said


def test_a_baseline_starts_with_a_summary_and_names_its_rows(team):
    assert team.file.name == "quality-none-quick.json"
    head = team.file.read_text().splitlines()[:6]
    assert head[3:6] == ['    "metric": "rougeL",', '    "score": 0.5714,', '    "rows": 400,']
    assert team.baseline["columns"] == ["id", "score", "tokens", "defects", "output"]
    assert "alpha" not in team.file.read_text()


def test_the_id_column_and_the_outputs_are_stored_on_request(team):
    team.rows = [each | {"ticket": f"T-{each['id']}"} for each in team.rows]
    team.save()
    team.project.suite("id: ticket\nstore_outputs: true")
    team.store()
    team.use(model(spoiled=1))
    worst = toy(team.gate())["worst"][0]
    assert worst["id"].startswith("T-row")
    assert worst["stored"] == model()(worst["input"])
    assert f"<del>{worst['stored']}</del>" in (team.project.path / "report/report.html").read_text()


def test_a_renamed_suite_or_model_is_noticed_and_followed(team):
    project = team.project
    (project.path / "suites/toy.yaml").rename(project.path / "suites/chat.yaml")
    assert "these suites have baselines but no file: toy." in team.gate().text
    listed = project.nash("baselines").output
    assert "rougeL 0.5714 on 400 rows  unused: no such suite" in listed
    assert project.nash("baselines", "move", "toy", "chat").exit_code == 0
    assert team.gate().verdicts == ["pass"]

    assert "nash baselines move script-candidate next" in team.gate("--nash-name=next").text
    project.nash("baselines", "move", "script-candidate", "next")
    assert team.gate("--nash-name=next").verdicts == ["pass"]
    assert "unused" not in project.nash("baselines").output


def test_a_suite_that_was_only_left_out_of_the_run_is_not_reported(team):
    team.add_other_suite()
    team.store()
    assert "but no file" not in team.gate(suites=["suites/toy.yaml"]).text


def test_pruning_deletes_only_what_no_suite_uses(team):
    team.add_other_suite()
    team.store()
    (team.project.path / "suites/other.yaml").unlink()
    (team.project.path / "empty").mkdir()
    assert team.project.nash("baselines", "--prune", "--suites=empty").exit_code == 2
    assert "deleted  baselines/script-candidate/other/" in team.project.nash("baselines", "--prune").output
    assert list(team.project.baselines()) == [team.file]


def test_a_move_overwrites_nothing(team):
    team.add_other_suite()
    team.store()
    before = team.project.baselines()
    assert "is there already" in team.project.nash("baselines", "move", "toy", "other").output
    assert "nothing to move" in team.project.nash("baselines", "move", "toy", "toy").output
    assert "Did you mean 'toy'?" in team.project.nash("baselines", "move", "tory", "other").output
    assert team.project.baselines() == before


def test_a_baseline_is_compared_with_a_report_or_another_baseline(team):
    old = shutil.copy(team.file, team.project.path)
    team.use(model(spoiled=0.3))
    team.store()
    changed = json.loads((team.project.path / "report/results.json").read_text())["results"][0]["since_baseline"]
    for new in ("report", str(team.file)):
        output = team.project.nash("compare", old, new, "--suite=toy").output
        assert f"{changed['outputs_changed']} of 400 outputs differ" in output
        assert "rougeL 0.57 -> 0.00" in output
        assert ("zulu" in output) == (new == "report")


def test_a_limited_run_is_compared_but_does_not_shrink_the_baseline(team):
    assert team.gate("--nash-limit=50").verdicts == ["pass"]
    team.use(model(words=3))
    run = team.store("--nash-limit=50")
    assert "not stored, as --nash-limit leaves it 50 rows, and the baseline has 400" in run.text
    assert team.project.nash("accept", "report").exit_code == 1
    assert team.baseline["summary"]["rows"] == 400


@pytest.mark.parametrize("prompt", ['"{text} {source}"', '"{id}: 7"'])
def test_a_prompt_that_names_other_columns_is_compared_on_the_same_rows(team, prompt):
    team.rows = [each | {"source": "mail"} for each in team.rows]
    team.save()
    team.project.suite(prompt=prompt)
    [result] = team.project.quality().results
    assert result["verdict"] == ("pass" if "text" in prompt else "fail")
    assert [result["since_baseline"][key] for key in ("added", "changed", "removed")] == [0, 0, 0]


def test_a_rename_hides_no_regression(team):
    (team.project.path / "suites/toy.yaml").rename(team.project.path / "suites/chat.yaml")
    team.use(model(spoiled=0.3))
    run = team.store()
    assert run.verdicts == ["fail"]
    assert team.project.nash("accept", "report").exit_code == 1
    [command] = set(re.findall("follow the rename with `nash (.*?)`", run.text))
    assert team.project.nash(*command.split()).exit_code == 0
    assert "ROUGE-L fell" in team.gate().text


def test_a_suite_in_a_linked_folder_is_in_use(team, tmp_path):
    team.add_other_suite()
    team.store()
    for name in ("other.yaml", "other.jsonl"):
        shutil.move(team.project.path / "suites" / name, tmp_path)
    (team.project.path / "suites/linked").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to(team.project.path)
    assert "Every baseline is in use" in team.project.nash("baselines", "--prune").output
