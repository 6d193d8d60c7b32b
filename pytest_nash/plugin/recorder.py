"""Gathering results from test reports. Only this, in the controlling process, writes baselines and reports."""

from functools import cached_property
from typing import Any

import pytest

from pytest_nash.core.settings import Settings
from pytest_nash.gate import baselines
from pytest_nash.plugin import options
from pytest_nash.report.files import write_report
from pytest_nash.report.table import notes, table

ATTRIBUTE = "nash_result"
LETTERS = {"new": "n", "inconclusive": "?"}


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: list[dict[str, Any]] = []
        self._problems: list[str] = []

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
            path = self._settings.baselines / result["baseline"]["file"]
            try:
                baselines.write(path, result["baseline"]["content"])
            except OSError as error:
                self._problems.append(f"{path} was not stored ({error}). Check --nash-baselines, and update again.")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._results:
            return
        decided = any(result["verdict"] in ("pass", "fail", "error") or result["store"] for result in self._results)
        if self._settings.strict and not decided:
            self._problems.append(
                "no gate was decided, which strict mode refuses. The notes above say what each needs."
            )
        if folder := self._settings.report:
            try:
                write_report(folder, self._results)
            except OSError as error:
                self._problems.append(f"the report was not written ({error}). Check --nash-report.")
        if self._problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._results:
            return
        terminalreporter.section("nash")
        for line in (*table(self._results), "", *notes(self._results)):
            terminalreporter.write_line(line)
        if self._settings.report:
            terminalreporter.write_line(f"report: {self._settings.shown(self._settings.report / 'results.json')}")
        for problem in self._problems:
            terminalreporter.write_line(f"FAILED: {problem}", red=True, bold=True)
