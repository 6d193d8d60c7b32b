"""Gathering results from test reports. Only this, in the controlling process, writes baselines and reports."""

import os
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pytest

from pytest_nash.config.settings import Settings
from pytest_nash.core.results import BaselineJson, ResultRow, Tracked, is_measured
from pytest_nash.core.text import sanitize
from pytest_nash.gate import baselines, history
from pytest_nash.plugin import junit, missing, options
from pytest_nash.report import github
from pytest_nash.report.files import retire, write_examples, write_report
from pytest_nash.report.run import Run, Shard, in_order
from pytest_nash.report.table import closing
from pytest_nash.suite.discovery import is_nearly_suite, is_suite

ATTRIBUTE = "nash_result"
FIXTURE_USED = "nash_fixture_used"  # such a test is a gate too
ITEM_RUNNER = "nash-execution"  # the plugin that is registered once a suite is found
CONTROLLER, WORKER = "nash-controller", "nash-worker"  # under xdist
PLANNED = pytest.StashKey[list[str]]()  # the items of a run that is split, in every part of it
STOPPED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
LETTERS = {"new": "n", "inconclusive": "?"}


def _result_of(report: pytest.TestReport) -> ResultRow | None:
    result: ResultRow | None = getattr(report, ATTRIBUTE, None)
    return result


def is_broken_suite(report: pytest.CollectReport, config: pytest.Config) -> bool:
    path = config.rootpath / report.nodeid
    return report.failed and (is_suite(path) or is_nearly_suite(path))


def runs_tests(config: pytest.Config) -> bool:
    """And is the process that reports on them."""
    listings = ("collectonly", "help", "version", "markers", "showfixtures", "show_fixtures_per_test", "cacheshow")
    listing = any(config.getoption(name, None) for name in (*listings, "setuponly", "setupplan"))
    return not listing and not hasattr(config, "workerinput")


def retire_report(config: pytest.Config) -> None:
    """First of all, as a run that is killed or cannot start writes no report of its own."""
    if runs_tests(config) and (folder := options.raw(config).folder("report")):
        with suppress(OSError):  # writing the report will say so
            retire(folder)
            if (xml := config.getoption("xmlpath", None)) and Path(xml).absolute().is_relative_to(folder):
                Path(xml).unlink()


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: list[ResultRow] = []
        self.problems: list[str] = []
        self._broken: list[str] = []
        self._warnings: list[str] = []
        self._run: Run | None = None
        self._fixture_used = False
        self._not_stored: set[str] = set()
        self._time = datetime.now(UTC).isoformat(timespec="seconds")
        self._commit = (os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA") or "")[:12] or None

    @cached_property
    def _settings(self) -> Settings:
        return options.settings(self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        if (result := _result_of(report)) is None or (verdict := result["verdict"]) not in LETTERS:
            return None
        return verdict, LETTERS[verdict], (verdict.upper(), {"yellow": True})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if is_broken_suite(report, self._config) and not hasattr(self._config, "workerinput"):
            self._broken.append(report.longreprtext)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and "nash" in getattr(item, "fixturenames", ()):
            setattr(report, FIXTURE_USED, True)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        self._fixture_used |= getattr(report, FIXTURE_USED, False)
        if (result := _result_of(report)) and not hasattr(self._config, "workerinput"):
            # At once, so that an interrupted update keeps what it finished, and before anything says "stored".
            if result["store"] and result["baseline"] and (failure := self._store(result["baseline"])):
                result.update({"verdict": "error", "message": f"{result['suite']}: {failure}", "store": False})
                report.outcome, report.longrepr = "failed", result["message"]
                self._not_stored.add(report.nodeid)
            self._record(result.copy())
        if report.nodeid in self._not_stored:
            report.user_properties = [(k, "error" if k == "nash.verdict" else v) for k, v in report.user_properties]
        yield
        if result:  # only now, as a worker has sent them. pytest keeps every report to the end
            result["examples"] = []

    def _store(self, baseline: BaselineJson) -> str | None:
        """What went wrong, if anything did."""
        for stored in baselines.files(baseline):
            path = self._settings.baselines / stored["file"]
            try:
                baselines.write(path, stored["content"])
            except OSError as error:
                return f"{path} was not stored ({error}). Check --nash-baselines and its disk, and update again."
        return None

    def _record(self, result: ResultRow) -> None:
        local_file = self._config.rootpath / result["id"].partition("::")[0]
        if self._config.pluginmanager.has_plugin(CONTROLLER) and local_file.is_file():
            result["file"] = str(local_file.resolve())  # and not where the worker has it
        if result["baseline"] and is_measured(result):
            self._track(result, result["baseline"], result["tracked"])
        try:
            if self._settings.report:
                result = write_examples(self._settings.report, result)
        except OSError as error:
            self.problems.append(f"the examples were not written ({error.strerror}). Check --nash-report.")
        result.pop("examples", None)
        self._results.append(result)

    def _track(self, result: ResultRow, baseline: BaselineJson, tracked: Tracked) -> None:
        path = self._settings.history / Path(baseline["file"]).with_suffix(".jsonl")
        # A failure that this run stored is an accepted one.
        verdict = "fail" if any(check["verdict"] == "fail" for check in result["checks"]) else result["verdict"]
        point = history.Point(self._time, self._commit, verdict, tracked["value"], tracked["baseline"])
        try:
            points = [*history.read(path), point]
            result["history"] = [point.to_json() for point in points]
            if notice := history.drift(points, tracked["title"], tracked["tolerance"]):
                result["notices"].append(notice)
            history.append(path, point)
        except OSError as error:
            self._warnings.append(f"history is not being kept ({error.strerror}). Check --nash-history.")

    @pytest.hookimpl(tryfirst=True)  # before the JUnit file is written
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        planned = self._config.stash.get(PLANNED, [])
        if not (self._results or self._ran_nothing(session, bool(planned))):
            if self._fixture_used or not (runs_tests(self._config) and options.names_model(self._config)):
                return
            if self._settings.shard:  # another may have the tests that use the fixture; `nash merge` misses a report
                return
            (self.problems if self._settings.strict else self._warnings).append(missing.no_gate_ran(self._config))
        settings = self._settings
        if settings.shard and planned and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # there are more shards than models
        shard = Shard(*settings.shard, planned, _shared_options(settings)) if settings.shard else None
        folder = settings.shown(settings.baselines)
        run = Run(in_order(self._results, planned), 0, [], self._time, self._commit, folder, shard)
        if settings.strict and not shard:  # of shards, `nash merge` asks it
            self.problems += run.left_undecided(by_kind=settings.decisive)
        problems = list(dict.fromkeys(self.problems))
        code = int(session.exitstatus) or int(bool(problems or self._broken))
        run = replace(run, exit_code=code, problems=[*dict.fromkeys(self._broken), *problems])
        if settings.report:
            try:
                write_report(settings.report, run)
            except OSError as error:
                problem = f"the report was not written ({error}). Check --nash-report."
                run = replace(run, exit_code=code or 1, problems=[*run.problems, problem])
        if run.problems:
            session.exitstatus = run.exit_code
            junit.report_problems(self._config, run.problems)
        self._alert(run)
        self._run = run

    def _ran_nothing(self, session: pytest.Session, planned: bool) -> bool:
        """Whether a run of suites ended before any item."""
        has = self._config.pluginmanager.has_plugin
        if not runs_tests(self._config):
            return False
        stopped = session.exitstatus in STOPPED and (has(ITEM_RUNNER) or has(CONTROLLER))
        return stopped or planned or bool(self._broken or self.problems)

    def _alert(self, run: Run) -> None:
        try:
            github.append_job_summary(run)
        except OSError as error:
            self._warnings.append(f"the job summary was not written ({error}).")
        if not (url := self._settings.webhook) or not run.failures:
            return
        from pytest_nash.report import webhook  # its HTTP client would load in every pytest run

        if cause := webhook.post(url, run):
            self._warnings.append(f"the webhook was not delivered ({cause}). Check --nash-webhook or NASH_WEBHOOK.")

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if (run := self._run) is None:
            return
        terminalreporter.section("nash")
        for line in closing(run):
            terminalreporter.write_line(sanitize(line))
        if self._settings.report:
            page = self._settings.shown(self._settings.report / "report.html")
            terminalreporter.write_line(sanitize(f"report: {page}"))
        for warning in dict.fromkeys(self._warnings):
            terminalreporter.write_line(sanitize(f"warning: {warning}"), yellow=True)
        for problem in run.problems:
            terminalreporter.write_line(sanitize(f"FAILED: {problem}"), red=True, bold=True)
        for line in github.annotations(run, self._config.rootpath):
            terminalreporter.write_line(line)


def _shared_options(settings: Settings) -> dict[str, object]:
    """Those that the shards of one run must agree on, and that no item's id shows."""
    data = settings.data if isinstance(settings.data, str) else "a folder"
    shared: dict[str, object] = {
        "effort": settings.effort,
        "limit": settings.limit,
        "data": data,
        "strict": settings.strict,
    }
    return shared | {"inconclusive": settings.inconclusive}
