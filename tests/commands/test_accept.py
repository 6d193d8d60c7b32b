import json

import pytest

pytestmark = [pytest.mark.shared_cache, pytest.mark.shallow]
RESULTS = "report/results.json"


def edit_results(project, edit):
    document = json.loads((project.path / RESULTS).read_text())
    edit(document)
    project.write(RESULTS, json.dumps(document))


def test_accepting_stores_what_updating_would(project, clock):
    clock["noise"] = 0
    project.run()
    assert project.nash("accept", RESULTS).exit_code == 0
    accepted = project.baselines()
    project.run("--nash-update=all")
    assert (len(accepted), accepted) == (2, project.baselines())


def test_the_command_in_a_failure_accepts_that_suites_failure_alone(project, clock):
    project.suite(name="other")
    project.run("--nash-update")
    before = project.baselines()
    project.damage()
    assert "nash accept report/results.json toy " in project.run().text
    assert project.nash("accept", RESULTS, "toy").exit_code == 0
    assert [content != before[file] for file, content in project.baselines().items()] == [False, False, True, False]
    assert project.run().verdicts == ["fail", "pass", "pass", "pass"]


def test_passing_results_are_stored_only_with_all(project, clock):
    project.speed("--nash-update")
    before = project.baselines()
    project.speed()
    assert "Nothing was stored" in project.nash("accept", "report").output
    assert project.baselines() == before
    refused = project.nash("accept", "report", "--all")
    assert (refused.exit_code, project.baselines()) == (1, before)
    assert "it stopped at 6 rounds, and a baseline needs 20" in refused.output
    project.nash("accept", "report", "--all", "--force")
    assert project.baselines() != before


def test_a_failed_floor_is_refused_and_the_rest_is_stored(project, clock):
    project.suite("gates: {min_speedup: 9}")
    project.run()
    outcome = project.nash("accept", RESULTS)
    assert (outcome.exit_code, [file.name[:7] for file in project.baselines()]) == (1, ["quality"])
    assert "waives no floor" in outcome.output


def escape(document):
    document["results"][1]["baseline"]["file"] = "../" + document["results"][1]["baseline"]["file"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (escape, "is not the file of its signature"),
        (lambda document: document["run"].update(baselines="../elsewhere"), "with --baselines"),
        (lambda document: document["results"][1]["baseline"]["content"].pop("seconds"), "it lacks 'seconds'"),
        (lambda document: document.update(format=2), "Upgrade pytest-nash"),
        (lambda document: document.update(results=[1]), "cannot be read as results"),
    ],
)
def test_bad_results_store_nothing(scripted, clock, edit, message):
    scripted.run()
    edit_results(scripted, edit)
    outcome = scripted.nash("accept", RESULTS)
    assert (outcome.exit_code, scripted.baselines()) == (2, {})
    assert message in outcome.output


def test_an_unknown_suite_gets_a_suggestion(project):
    project.quality("--sparsity=0")
    assert "Did you mean 'toy'?" in project.nash("accept", RESULTS, "toi").output
