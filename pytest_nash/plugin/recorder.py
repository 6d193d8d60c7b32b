"""Gather results from test reports. Only this module, in the controlling process, writes baselines and reports."""

import os
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pytest

from pytest_nash.config.settings import Settings
from pytest_nash.core.errors import NashError
from pytest_nash.core.results import BaselineJson, HistoryPoint, ResultRow, Tracked, is_measured
from pytest_nash.core.text import sanitize
from pytest_nash.gate import baselines, history, inventory
from pytest_nash.plugin import junit, missing, options
from pytest_nash.report import github
from pytest_nash.report.files import retire, write_examples, write_report
from pytest_nash.report.run import Run, Shard, in_order
from pytest_nash.report.table import closing
from pytest_nash.suite.discovery import is_nearly_suite, is_suite

# Attributes of a test report.
RESULT_ATTRIBUTE = "nash_result"
FIXTURE_USED_ATTRIBUTE = "nash_fixture_used"  # a test that uses the `nash` fixture is a gate too

# Names of plugins.
ITEM_RUNNER = "nash-execution"  # registered once a suite is found
CONTROLLER = "nash-controller"  # under xdist
WORKER = "nash-worker"  # under xdist

PLANNED = pytest.StashKey[list[str]]()  # the ids of all the items of a run that is split among shards or workers
ABORT_EXIT_CODES = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)
PROGRESS_LETTERS = {"new": "n", "inconclusive": "?"}  # in pytest's progress line
# With any of these options, pytest lists or sets up something, and runs no test.
LISTING_OPTIONS = (
    "collectonly",
    "help",
    "version",
    "markers",
    "showfixtures",
    "show_fixtures_per_test",
    "cacheshow",
    "setuponly",
    "setupplan",
)


def _result_of(report: pytest.TestReport) -> ResultRow | None:
    result: ResultRow | None = getattr(report, RESULT_ATTRIBUTE, None)
    return result


def is_broken_suite(report: pytest.CollectReport, config: pytest.Config) -> bool:
    """Return whether the report is a failure to collect a suite, or a file that was meant as one."""
    path = config.rootpath / report.nodeid
    return report.failed and (is_suite(path) or is_nearly_suite(path))


def is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def uses_nash_fixture(item: pytest.Item) -> bool:
    return "nash" in getattr(item, "fixturenames", ())


def reports_on_tests(config: pytest.Config) -> bool:
    """Return whether this run executes tests, and this process is the one that reports on them."""
    only_lists = any(config.getoption(name, None) for name in LISTING_OPTIONS)
    return not only_lists and not is_xdist_worker(config)


def retire_report(config: pytest.Config) -> None:
    """Set an earlier run's report aside, and delete its JUnit file if that is in the report's folder.

    This is done first of all, as a run that is killed or cannot start writes no report of its own.
    """
    if not reports_on_tests(config):
        return
    folder = options.raw(config).folder("report")
    if not folder:
        return
    with suppress(OSError):  # the error is reported when this run's report is written
        retire(folder)
        junit_file = config.getoption("xmlpath", None)
        if junit_file and Path(junit_file).absolute().is_relative_to(folder):
            Path(junit_file).unlink()


class Recorder:
    """The plugin that stores each item's baseline and history, and reports on the run at its end."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: list[ResultRow] = []
        self.problems: list[str] = []  # failures of the run that belong to no item
        self._collection_errors: list[str] = []  # of suites
        self._warnings: list[str] = []
        self._run: Run | None = None
        self._fixture_used = False
        self._not_stored: set[str] = set()  # the node ids of items whose baseline could not be written
        self._time = datetime.now(UTC).isoformat(timespec="seconds")
        commit = os.environ.get("GITHUB_SHA") or os.environ.get("CI_COMMIT_SHA")
        self._commit = commit[:12] if commit else None

    @cached_property
    def _settings(self) -> Settings:
        return options.settings(self._config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        result = _result_of(report)
        if result is None or result["verdict"] not in PROGRESS_LETTERS:
            return None
        verdict = result["verdict"]
        return verdict, PROGRESS_LETTERS[verdict], (verdict.upper(), {"yellow": True})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if is_broken_suite(report, self._config) and not is_xdist_worker(self._config):
            self._collection_errors.append(report.longreprtext)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and uses_nash_fixture(item):
            setattr(report, FIXTURE_USED_ATTRIBUTE, True)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        if getattr(report, FIXTURE_USED_ATTRIBUTE, False):
            self._fixture_used = True
        result = _result_of(report)
        if result and not is_xdist_worker(self._config):
            # Store at once, so that an interrupted update keeps what it finished, and before anything says "stored".
            self._store(result, report)
            self._record(result.copy())
        if report.nodeid in self._not_stored:
            # JUnit takes the properties from the teardown's report, so correct the verdict in each of the reports.
            report.user_properties = [
                (name, "error" if name == "nash.verdict" else value) for name, value in report.user_properties
            ]
        yield
        # pytest keeps every report to the end, so drop the examples, but only after a worker has sent them.
        if result:
            result["examples"] = []

    def _store(self, result: ResultRow, report: pytest.TestReport) -> None:
        """Write the result's baseline if it is to be stored. If that fails, make it an error and fail the test."""
        if not (result["store"] and result["baseline"]):
            return
        failure = self._write_baseline(result["baseline"])
        if failure:
            result["verdict"] = "error"
            result["message"] = f"{result['suite']}: {failure}"
            result["store"] = False
            report.outcome = "failed"
            report.longrepr = result["message"]
            self._not_stored.add(report.nodeid)

    def _write_baseline(self, baseline: BaselineJson) -> str | None:
        """Write a baseline's files. Return what went wrong, or None if nothing did."""
        try:
            baselines.store(self._settings.baselines, baseline)
        except OSError as error:
            path = self._settings.baselines / baseline["file"]
            return f"{path} was not stored ({error}). Check --nash-baselines and its disk, and update again."
        except NashError as error:
            return str(error)
        return None

    def _record(self, result: ResultRow) -> None:
        """Add a result to its history and to this run's results, and move its examples to the report."""
        suite_path = result["id"].partition("::")[0]
        local_file = self._config.rootpath / suite_path
        if self._config.pluginmanager.has_plugin(CONTROLLER) and local_file.is_file():
            result["file"] = str(local_file.resolve())  # in place of the worker's path to the suite
        if result["baseline"] and is_measured(result):
            self._add_to_history(result, result["baseline"], result["tracked"])
        try:
            if self._settings.report:
                result = write_examples(self._settings.report, result)
        except OSError as error:
            self.problems.append(f"the examples were not written ({error.strerror}). Check --nash-report.")
        result.pop("examples", None)
        self._results.append(result)

    def _add_to_history(self, result: ResultRow, baseline: BaselineJson, tracked: Tracked) -> None:
        """Append the tracked figure to the item's history. Give the result that history, and a notice of any drift."""
        path = self._settings.history / Path(baseline["file"]).with_suffix(".jsonl")
        # A failure that this run accepted, by storing it, is still a failure in the history.
        failed = any(check["verdict"] == "fail" for check in result["checks"])
        verdict = "fail" if failed else result["verdict"]
        new_point = HistoryPoint(
            time=self._time, commit=self._commit, verdict=verdict, value=tracked["value"], baseline=tracked["baseline"]
        )
        if "rows" in tracked:
            new_point["rows"] = tracked["rows"]
        try:
            earlier_baselines = baseline.get("saw", {})  # those that the run found for this item, by file name
            earlier_paths = [path.with_name(Path(name).stem + ".jsonl") for name in earlier_baselines]
            history.continue_from(earlier_paths, path)
            points = [*history.read(path), new_point]
            result["history"] = points
            drift_notice = history.drift(points, tracked["title"], tracked["tolerance"])
            if drift_notice:
                result["notices"].append(drift_notice)
            history.append(path, new_point)
        except OSError as error:
            self._warnings.append(f"history is not being kept ({error.strerror}). Check --nash-history.")

    @pytest.hookimpl(tryfirst=True)  # before the JUnit file is written
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Write the report, set the exit code and send the alerts, unless the run had nothing to do with gates."""
        planned = self._config.stash.get(PLANNED, [])
        if not self._results and not self._ended_before_any_item(session, planned):
            if not self._should_have_gated():
                return
            message = missing.no_gate_ran(self._config)
            if self._settings.strict:
                self.problems.append(message)
            else:
                self._warnings.append(message)

        if self._settings.shard and planned and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK  # there are more shards than models
        run = self._finished_run(int(session.exitstatus), planned)
        run = self._write_report(run)
        if run.problems:
            session.exitstatus = run.exit_code
            junit.report_problems(self._config, run.problems)
        self._alert(run)
        self._warn_of_lost_suites()
        self._run = run

    def _warn_of_lost_suites(self) -> None:
        """Warn of this model's baselines whose suite was renamed or deleted, as no gate uses them any more."""
        settings = self._settings
        suite_files = {Path(result["file"]) for result in self._results}
        if not suite_files:
            return
        lost = inventory.without_suite(settings.baselines, settings.baseline_name, suite_files, self._config.rootpath)
        if lost:
            self._warnings.append(
                f"these suites have baselines but no file: {', '.join(lost)}. Follow a rename with "
                "`nash baselines move OLD NEW`, or delete them with `nash baselines --prune`."
            )

    def _ended_before_any_item(self, session: pytest.Session, planned: list[str]) -> bool:
        """Return whether a run without results did have suites, and so still needs a report."""
        if not reports_on_tests(self._config):
            return False
        plugins = self._config.pluginmanager
        has_suites = plugins.has_plugin(ITEM_RUNNER) or plugins.has_plugin(CONTROLLER)
        if has_suites and session.exitstatus in ABORT_EXIT_CODES:
            return True
        return bool(planned or self._collection_errors or self.problems)

    def _should_have_gated(self) -> bool:
        """Return whether a run without results should have had some: it named a model, but left it unused."""
        if self._fixture_used or not reports_on_tests(self._config) or not options.names_model(self._config):
            return False
        # Another shard may have the tests that use the fixture. `nash merge` notices a missing report.
        return not self._settings.shard

    def _finished_run(self, pytest_exit_code: int, planned: list[str]) -> Run:
        """Return the run, with its problems and the exit code that follows from them."""
        settings = self._settings
        shard = None
        if settings.shard:
            index, count = settings.shard
            shard = Shard(index, count, planned, _shared_options(settings))
        run = Run(
            results=in_order(self._results, planned),
            exit_code=pytest_exit_code,
            time=self._time,
            commit=self._commit,
            baselines=settings.shown(settings.baselines),
            shard=shard,
        )
        if settings.strict and not shard:  # for shards, `nash merge` checks this
            self.problems += run.nothing_ran
        problems = [*dict.fromkeys(self._collection_errors), *dict.fromkeys(self.problems)]
        if not problems:
            return run
        return replace(run, exit_code=run.exit_code or 1, problems=problems)

    def _write_report(self, run: Run) -> Run:
        """Write the report, if one was asked for. Return the run, with one more problem if writing failed."""
        if not self._settings.report:
            return run
        try:
            write_report(self._settings.report, run)
        except OSError as error:
            problem = f"the report was not written ({error}). Check --nash-report."
            return replace(run, exit_code=run.exit_code or 1, problems=[*run.problems, problem])
        return run

    def _alert(self, run: Run) -> None:
        """Write GitHub's job summary, and post any failures to the webhook."""
        try:
            github.append_job_summary(run)
        except OSError as error:
            self._warnings.append(f"the job summary was not written ({error}).")
        url = self._settings.webhook
        if not url or not run.failures:
            return
        from pytest_nash.report import webhook  # late, or its HTTP client would load in every pytest run

        cause = webhook.post(url, run)
        if cause:
            self._warnings.append(f"the webhook was not delivered ({cause}). Check --nash-webhook or NASH_WEBHOOK.")

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        run = self._run
        if run is None:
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
    """Return the options that the shards of one run must agree on, and that no item's id shows."""
    return {
        "effort": settings.effort,
        "limit": settings.limit,
        "data": settings.data if isinstance(settings.data, str) else "a folder",
        "strict": settings.strict,
        "inconclusive": settings.inconclusive,
    }
