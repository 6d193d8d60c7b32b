"""Gathering results from test reports. Only this, in the controlling process, writes baselines and reports."""

import os
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pytest

from pytest_nash.core.settings import Settings
from pytest_nash.core.text import inert
from pytest_nash.gate import baselines, history
from pytest_nash.plugin import junit, options
from pytest_nash.report import github
from pytest_nash.report.files import write_report
from pytest_nash.report.run import Row, Run
from pytest_nash.report.table import notes, table

ATTRIBUTE = "nash_result"
EXECUTION = "nash-execution"  # the plugin that is registered once a suite is found
STOPPED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
LETTERS = {"new": "n", "inconclusive": "?"}
NOTHING_DECIDED = "no gate was decided, which strict mode refuses. The notes say what each needs."


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: list[Row] = []
        self._problems: list[str] = []
        self._warnings: list[str] = []
        self._run: Run | None = None
        self._time = datetime.now(UTC).isoformat(timespec="seconds")
        self._commit = (os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA") or "")[:12] or None

    @cached_property
    def _settings(self) -> Settings:
        return options.settings(self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        verdict = getattr(report, ATTRIBUTE, {}).get("verdict")
        return (verdict, LETTERS[verdict], (verdict.upper(), {"yellow": True})) if verdict in LETTERS else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (result := getattr(report, ATTRIBUTE, None)) is None or hasattr(self._config, "workerinput"):
            return
        self._results.append(result)
        if result["store"]:  # at once, so that an interrupted update keeps what it finished
            for stored in baselines.files(result["baseline"]):
                path = self._settings.baselines / stored["file"]
                try:
                    baselines.write(path, stored["content"])
                except OSError as error:
                    self._problems.append(f"{path} was not stored ({error}). Check --nash-baselines, and update again.")
                    break
        if result["baseline"]:
            self._track(result)

    def _track(self, result: Row) -> None:
        path = self._settings.history / Path(result["baseline"]["file"]).with_suffix(".jsonl")
        tracked = result["tracked"]
        # A failure that this run stored is an accepted one.
        verdict = "fail" if any(check["verdict"] == "fail" for check in result["checks"]) else result["verdict"]
        point = history.Point(self._time, self._commit, verdict, tracked["value"], tracked["baseline"])
        try:
            points = [*history.read(path), point]
            result["history"] = list(map(asdict, points))
            if notice := history.drift(points, tracked["title"], tracked["tolerance"]):
                result["notices"].append(notice)
            history.append(path, point)
        except OSError as error:
            self._warnings.append(f"history is not being kept ({error.strerror}). Check --nash-history.")

    @pytest.hookimpl(tryfirst=True)  # before the JUnit file is written
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self._results or self._stopped_early(session)):
            return
        settings = self._settings
        decided = any(result["verdict"] in ("pass", "fail", "error") or result["store"] for result in self._results)
        if settings.strict and self._results and not decided:
            self._problems.append(NOTHING_DECIDED)
        code = int(session.exitstatus) or int(bool(self._problems))
        run = Run(self._results, code, self._problems, self._time, self._commit, settings.shown(settings.baselines))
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

    def _stopped_early(self, session: pytest.Session) -> bool:
        """Whether a run of suites failed before any item. An older, green report must not then be left standing."""
        config = self._config
        if config.option.collectonly or hasattr(config, "workerinput"):
            return False
        return session.exitstatus in STOPPED and config.pluginmanager.has_plugin(EXECUTION)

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
        for line in (*table(run.results), "", *notes(run.results)) if run.results else [run.headline]:
            terminalreporter.write_line(inert(line))
        if self._settings.report:
            terminalreporter.write_line(f"report: {self._settings.shown(self._settings.report / 'report.html')}")
        for warning in dict.fromkeys(self._warnings):
            terminalreporter.write_line(f"warning: {warning}", yellow=True)
        for problem in run.problems:
            terminalreporter.write_line(f"FAILED: {problem}", red=True, bold=True)
        for line in github.annotations(run, self._config.rootpath):
            terminalreporter.write_line(line)
