"""Run the suites' items, and attach each one's result to its test report."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_nash.core import secrets
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.progress import say
from pytest_nash.core.results import ResultRow
from pytest_nash.core.text import sanitize
from pytest_nash.plugin import junit, masking, options
from pytest_nash.plugin.recorder import (
    ITEM_RUNNER,
    RESULT_ATTRIBUTE,
    is_broken_suite,
    is_xdist_worker,
    uses_nash_fixture,
)
from pytest_nash.plugin.worker import Worker
from pytest_nash.runner import builtin
from pytest_nash.runner.job import Job

if TYPE_CHECKING:
    from pytest_nash.runner.session import Session

JOB = pytest.StashKey[Job]()
RESULT = pytest.StashKey[ResultRow]()


class ItemRunner:
    """The plugin that runs items, in the process that collected them. The first suite found registers it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.worker = Worker.of(config)
        self.settings = options.settings(config)
        if self.worker:
            self.settings = self.worker.prepare(self.settings)
        self._suite_paths: dict[str, Path] = {}  # by the suite's name
        self._exposed_folders: dict[str, list[Path]] = {}  # by suite: the folders whose baselines hold a secret
        self._broken_suites = 0  # how many could not be collected

    @classmethod
    def of(cls, config: pytest.Config) -> "ItemRunner":
        """Return the run's item runner. The first call registers it, and the built-in hooks."""
        runner: Any = config.pluginmanager.get_plugin(ITEM_RUNNER)
        if runner is None:
            runner = cls(config)
            config.pluginmanager.register(runner, ITEM_RUNNER)
            config.pluginmanager.register(builtin, "nash-builtin")
        assert isinstance(runner, cls)
        return runner

    def add_suite(self, path: Path) -> None:
        """Record a collected suite. Raise if another suite has the same name."""
        other = self._suite_paths.setdefault(path.stem, path)
        if other != path:
            raise NashError(f"{path} and {other} would share baselines, as both are named {path.stem}. Rename one.")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Refuse an unknown method or backend, and silence a false warning of pytest-benchmark under xdist."""
        if self.worker:
            benchmarks = [item for item in items if "benchmark" in getattr(item, "fixturenames", ())]
            if all(JOB in item.stash for item in benchmarks):
                # pytest-benchmark would warn that nothing is timed under xdist, which is untrue of our items.
                self._config._benchmarksession.xdist_benchmark_found = False  # type: ignore[attr-defined]
        try:
            builtin.check_names(self.settings)
        except NashError as error:
            raise pytest.UsageError(sanitize(str(error))) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if is_broken_suite(report, self._config):
            masking.mask_report(report)
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if is_broken_suite(report, self._config):
            self._broken_suites += 1

    @cached_property
    def session(self) -> "Session":
        """The models and data that the run's jobs share, made on first use. This is not pytest's session."""
        _ = self.settings.first  # raises if no model is named, before torch takes seconds to import
        from pytest_nash.runner.session import Session

        return Session(self.settings)

    def pytest_unconfigure(self) -> None:
        session_was_made = "session" in vars(self)
        if not session_was_made:
            return
        try:
            self.session.models.close()
        except NashError as error:
            say(f"nash: {error}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """Prepare the selected jobs before the first test runs."""
        option = self._config.option
        if option.collectonly or option.setuponly or is_xdist_worker(self._config):
            return
        # A suite that could not be collected must not stop the other tests.
        only_suites_broke = self._broken_suites > 0 and session.testsfailed == self._broken_suites
        if session.items and only_suites_broke:
            option.continue_on_collection_errors = True
        if session.testsfailed and not option.continue_on_collection_errors:
            return
        jobs = [item.stash[JOB] for item in session.items if JOB in item.stash and not item.get_closest_marker("skip")]
        if not jobs:
            return
        if options.mentions_short_sparsity(self._config.invocation_params.args) and not option.nash_sparsity:
            say("nash: --sparsity belongs to this project, and is not read here; use --nash-sparsity")
        try:
            with secrets.masking_errors():
                nash_session = self.session  # first, so that a wrong option is reported before the slow import
                from pytest_nash.runner.run import prepare

                prepare(nash_session, jobs)
        except SettingError as error:
            raise pytest.UsageError(sanitize(str(error))) from None

    def run(self, job: Job, driver: Callable[[Callable[[], float]], None] | None = None) -> ResultRow:
        """Run a job, and return its result with secrets masked. A NashError becomes a result with the verdict `error`.

        A speed job needs a `driver` to run each round. Without one, the job is run as a quality job.
        """
        secret_notices = self._secret_notices(job.suite.name)
        try:
            with self._uncaptured():
                session = self.session  # first, so that a wrong option is reported before the slow import
                from pytest_nash.runner.run import run_quality, run_speed

                row: ResultRow = run_quality(session, job) if driver is None else run_speed(session, job, driver)
        except NashError as error:
            row = job.row("error", f"{job.suite.name}: {error}")

        message = row["message"]
        if self.worker:
            message = self.worker.restore_paths(message, self.settings)
        row["message"] = sanitize(message)
        row["notices"] = [sanitize(notice) for notice in (*row["notices"], *secret_notices)]
        return secrets.masked_json(row)

    def _secret_notices(self, suite: str) -> list[str]:
        """Return a notice for each baseline folder that holds a secret. From then on, those secrets are masked."""
        if suite not in self._exposed_folders:
            self._exposed_folders[suite] = masking.exposed_baselines(self.settings.baselines, suite)
        return [
            f"{self.settings.shown(folder)} holds a secret from a command line. "
            "Revoke the secret, delete that folder, and store the baselines again with --nash-update"
            for folder in self._exposed_folders[suite]
        ]

    def _uncaptured(self) -> AbstractContextManager[object]:
        """Return a context in which pytest captures no output, so that progress shows while an item runs."""
        capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        is_suite_item = JOB in item.stash
        if is_suite_item or uses_nash_fixture(item):
            masking.mask_report(report)
        # The result belongs on the call's report, or on the setup's if there will be no call.
        ends_item = report.when == "call" or (report.when == "setup" and not report.passed)
        if is_suite_item and ends_item:
            _attach_result(item, report)
        return report


def _attach_result(item: pytest.Item, report: pytest.TestReport) -> None:
    """Move an item's result to its report. An item that ended without a result gets one from the report."""
    if RESULT in item.stash:
        row = item.stash[RESULT]
        del item.stash[RESULT]  # its examples are large
        if row["verdict"] in ("new", "inconclusive", "skipped"):
            # Skipped is the one outcome that JUnit and other plugins do not count as passed.
            report.outcome = "skipped"
            report.longrepr = (str(item.path), 1, f"{row['verdict']}: {row['message']}")
    else:
        job = item.stash[JOB]
        # A skip is reported as (path, line, reason).
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        row = job.row("skipped" if report.skipped else "error", f"{job.suite.name}: {reason}")
    setattr(report, RESULT_ATTRIBUTE, row)
    item.user_properties += junit.properties(row)
