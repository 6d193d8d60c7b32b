"""The exit code, JUnit, Markdown, HTML, JSON, annotations and the webhook tell one story."""

import json
import re
import socket
import time
from xml.etree import ElementTree

import pytest

from pytest_nash.report import webhook
from pytest_nash.report.run import Run
from tests.server import closed_url

pytestmark = [pytest.mark.shared_cache, pytest.mark.shallow]
SECRET = "/hooks/s3cr3t"


@pytest.fixture
def hook(server, monkeypatch):
    server.files[SECRET] = b"ok"
    return server.url + SECRET


@pytest.fixture
def actions(project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.path.parent))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "step.md"))
    project.write("step.md", "an earlier step\n")


def regress(project):
    project.damage()
    return ["-k", "quality"]


def decide_nothing(project):
    return ["-k", "speed", "--benchmark-skip", "--nash-strict"]


def stay(project):
    return ["-k", "quality"]


@pytest.mark.parametrize(("change", "red"), [(regress, 1), (decide_nothing, 1), (stay, 0)])
def test_every_alert_agrees_with_the_exit_code(project, actions, server, hook, change, red):
    project.quality("--nash-update")
    run = project.run(*change(project), "--junitxml=junit.xml", f"--nash-webhook={hook}")
    report, status = project.path / "report", "Failed" if red else "Passed"
    summary = (report / "summary.md").read_text()
    assert run.code == json.loads((report / "results.json").read_text())["run"]["exit_code"] == red
    assert ElementTree.parse(project.path / "junit.xml").find("testsuite").get("failures") == str(red)
    assert summary.startswith(f"## pytest-nash: {status}")
    assert f">{status}: " in (report / "report.html").read_text()
    step = (project.path / "step.md").read_text()
    assert step.startswith("an earlier step\n")
    assert step.endswith(summary)
    assert len(re.findall("^::error ", run.text, re.MULTILINE)) == red
    assert [json.loads(body)["text"].split(":")[1] for body in server.bodies] == [" Failed"] * red


def test_an_annotation_is_one_line_on_the_suite_file(project, actions):
    project.quality("--nash-update")
    [line] = re.findall("^::error .*", project.run(*regress(project)).text, re.MULTILINE)
    where = f"file={project.path.name}/suites/toy.yaml,line=1,title=quality[tiny-nash-0.6]%3A fail"
    assert line.startswith(f"::error {where}::toy: ")
    assert "95%25 interval" in line
    assert "%0A  baseline  baselines/" in line


def test_junit_has_the_figures_as_properties(project, clock):
    quality, speed = project.run("--junitxml=junit.xml").results
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    first, second = ({entry.get("name"): entry.get("value") for entry in case.iter("property")} for case in cases)
    assert (first["nash.verdict"], first["nash.data.source"]) == ("new", "files")
    assert float(first["nash.rougeL.pruned"]) == quality["metrics"]["rougeL"]["pruned"]
    assert float(second["nash.speedup"]) == speed["speedup"]["value"]


def test_a_run_with_nothing_passed_is_not_called_passed(project):
    project.quality()
    assert (project.path / "report/summary.md").read_text().startswith("## pytest-nash: Undecided: 1 new\n")


def test_another_tests_failure_shows_but_posts_nothing(project, server, hook):
    project.write("suites/test_other.py", "def test_quality(): assert False")
    assert project.quality(f"--nash-webhook={hook}").code == 1
    assert "Failed: 1 new; other tests failed" in (project.path / "report/summary.md").read_text()
    assert server.bodies == []


def test_a_run_that_cannot_start_writes_a_red_report(project):
    assert project.quality("--sparsity=0.99").code == pytest.ExitCode.USAGE_ERROR
    assert "Failed: no item ran; the run could not start" in (project.path / "report/summary.md").read_text()


@pytest.mark.parametrize(
    ("statuses", "posts", "cause"), [([500, 429], 3, None), ([503] * 9, 3, "503"), ([403], 1, "403"), ([302], 1, "302")]
)
def test_retries_are_bounded_and_a_lost_post_is_a_warning(project, server, hook, monkeypatch, statuses, posts, cause):
    monkeypatch.setenv("NASH_WEBHOOK", hook)
    server.statuses = list(statuses)
    run = project.quality(
        "--nash-strict", "--sparsity=0", "-vv", "--showlocals", "--log-cli-level=DEBUG", "--junitxml=report/junit.xml"
    )
    assert (run.code, run.verdicts, len(server.bodies)) == (1, ["fail"], posts)
    assert re.findall(r"warning: the webhook was not delivered \(it answered (\d+)\)", run.text) == [cause] * bool(
        cause
    )
    written = "".join(file.read_text() for file in (project.path / "report").glob("*.*"))
    assert "s3cr3t" not in run.text + written


def test_a_closed_or_silent_webhook_is_given_up_on(project, hook, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = {"ConnectionRefusedError": closed_url(), "TimeoutError": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        for cause, url in urls.items():
            run = project.quality("--nash-strict", "--sparsity=0", f"--nash-webhook={url}{SECRET}")
            assert f"not delivered ({cause})" in run.text
            assert (run.code, "s3cr3t" in run.text) == (1, False)


@pytest.mark.parametrize("url", ["s3cr3t", "file:///s3cr3t", "http://127.0.0.1:s3cr3t", "http://127.0.0.1/s3cr3t x"])
def test_a_bad_webhook_is_refused_without_being_shown(project, url):
    run = project.quality(f"--nash-webhook={url}")
    assert (run.code, "s3cr3t" in run.text) == (pytest.ExitCode.USAGE_ERROR, False)


def test_an_empty_webhook_is_none(project):
    assert project.quality("--nash-webhook=", "--sparsity=0").code == 0


def test_the_webhook_waits_as_long_as_it_is_asked_to(server, hook, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    server.statuses, server.extra_headers["Retry-After"] = [429], "10"
    assert (webhook.post(hook, Run([], 1)), slept, len(server.bodies)) == (None, [10], 2)
