from xml.etree import ElementTree

import pytest

from pytest_nash.runner import speed_item

pytestmark = [pytest.mark.shared_cache, pytest.mark.shallow]


def test_ci_turns_strict_mode_on(project, monkeypatch):
    monkeypatch.setenv("CI", "true")
    run = project.quality()
    assert (run.code, run.verdicts) == (1, ["fail"])
    assert "no quality baseline yet" in run.text
    assert project.quality("--no-nash-strict").code == 0
    assert project.quality("--nash-update").code == 0


def test_junit_does_not_count_new_as_passed(project):
    project.quality("--junitxml=junit.xml")
    assert ElementTree.parse(project.path / "junit.xml").find(".//skipped").get("message").startswith("new:")


def test_update_rewrites_a_passing_baseline_only_with_all_and_only_if_selected(project, clock):
    project.run("--nash-update")
    before = project.baselines()
    assert project.run("--nash-update").verdicts == ["pass", "pass"]
    project.quality("--nash-update=all")
    assert project.baselines() == before
    project.speed("--nash-update=all")
    assert [content == before[file] for file, content in project.baselines().items()] == [True, False]


def test_an_interrupted_update_keeps_what_it_finished(project, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(speed_item, "run", interrupt)
    assert project.run("--nash-update").code == pytest.ExitCode.INTERRUPTED
    assert project.quality().verdicts == ["pass"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<<<<<<< HEAD\n{}", "merge conflict"),
        ("[" * 9999, "is damaged"),
        ("", "is damaged"),
        ("[]", "is damaged"),
        ('{"format": 99}', "Upgrade"),
    ],
)
def test_a_damaged_baseline_is_an_error_and_is_not_overwritten(project, content, message):
    project.quality("--nash-update", "--sparsity=0")
    [file] = project.baselines()
    file.write_text(content)
    run = project.quality("--nash-update=all", "--sparsity=0")
    assert (run.code, run.verdicts, file.read_text()) == (1, ["error"], content)
    run.outcome.stdout.fnmatch_lines([f"toy: The baseline {file} *{message}*"])


def test_a_baseline_that_cannot_be_written_fails_the_run(project):
    project.write("baselines/tiny", "a file where a folder belongs")
    run = project.quality("--nash-update", "--sparsity=0")
    assert run.code == 1
    assert "was not stored" in run.text
