"""Running items, in the process that has them. Registered when the first suite is found."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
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
from pytest_nash.plugin.recorder import ATTRIBUTE, ITEM_RUNNER, is_broken_suite
from pytest_nash.plugin.worker import Worker
from pytest_nash.runner import builtin
from pytest_nash.runner.job import Job

if TYPE_CHECKING:
    from pytest_nash.runner.session import Session

JOB = pytest.StashKey[Job]()
RESULT = pytest.StashKey[ResultRow]()


class ItemRunner:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.worker = Worker.of(config)
        self.settings = self.worker.adapted(options.settings(config)) if self.worker else options.settings(config)
        self._paths: dict[str, Path] = {}
        self._strategies: dict[Path, int] = {}
        self._exposed: dict[str, list[Path]] = {}  # by suite: the folders whose baselines hold a secret
        self._broken = 0  # suites that could not be collected, which stop no other

    @classmethod
    def of(cls, config: pytest.Config) -> "ItemRunner":
        runner: Any = config.pluginmanager.get_plugin(ITEM_RUNNER)
        if runner is None:
            config.pluginmanager.register(runner := cls(config), ITEM_RUNNER)
            config.pluginmanager.register(builtin, "nash-builtin")
        assert isinstance(runner, cls)
        return runner

    def claim(self, path: Path, strategies: int) -> None:
        if (other := self._paths.setdefault(path.stem, path)) != path:
            raise NashError(f"{path} and {other} would share baselines, as both are named {path.stem}. Rename one.")
        self._strategies[path] = strategies

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.worker and all(JOB in item.stash for item in items if "benchmark" in getattr(item, "fixturenames", ())):
            # Its warning that nothing is timed under xdist would be untrue.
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
        self._broken += is_broken_suite(report, self._config)

    @cached_property
    def session(self) -> "Session":
        _ = self.settings.first  # a missing model is said before torch takes its seconds to import
        from pytest_nash.runner.session import Session

        return Session(self.settings)

    def pytest_unconfigure(self) -> None:
        if "session" in vars(self):
            try:
                self.session.models.close()
            except NashError as error:
                say(f"nash: {error}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        option = self._config.option
        if option.collectonly or option.setuponly or hasattr(self._config, "workerinput"):
            return
        if session.items and session.testsfailed == self._broken > 0:
            option.continue_on_collection_errors = True
        if session.testsfailed and not option.continue_on_collection_errors:
            return
        if jobs := [
            item.stash[JOB] for item in session.items if JOB in item.stash and not item.get_closest_marker("skip")
        ]:
            if options.mentions_short_sparsity(self._config.invocation_params.args) and not option.nash_sparsity:
                say("nash: --sparsity belongs to this project, and is not read here; use --nash-sparsity")
            try:
                with secrets.masking_errors():
                    ready = self.session
                    from pytest_nash.runner.run import prepare

                    prepare(ready, jobs)
            except SettingError as error:
                raise pytest.UsageError(sanitize(str(error))) from None

    def run(self, job: Job, driver: Callable[[Callable[[], float]], None] | None = None) -> ResultRow:
        # Counted before any item is deselected, so that `-k` changes no verdict.
        job = replace(job, peers=sum(self._strategies.values()) * len(self.settings.variants))
        exposures = self._exposures(job.suite.name)
        try:
            with self._uncaptured():
                session = self.session
                from pytest_nash.runner.run import run_quality, run_speed

                row: ResultRow = run_quality(session, job) if driver is None else run_speed(session, job, driver)
        except NashError as error:
            row = job.row("error", f"{job.suite.name}: {error}")
        row["message"] = sanitize(self.worker.worded(row["message"], self.settings) if self.worker else row["message"])
        row["notices"] = list(map(sanitize, [*row["notices"], *exposures]))
        return secrets.masked_json(row)

    def _exposures(self, suite: str) -> list[str]:
        """Return a notice for each baseline folder that holds a secret. From then on, those secrets are masked."""
        if suite not in self._exposed:
            self._exposed[suite] = masking.exposed_baselines(self.settings.baselines, suite)
        return [
            f"{self.settings.shown(folder)} holds a secret from a command line. "
            "Revoke the secret, delete that folder, and store the baselines again with --nash-update"
            for folder in self._exposed[suite]
        ]

    def _uncaptured(self) -> AbstractContextManager[object]:
        """Progress must show while the item runs."""
        capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if JOB in item.stash or "nash" in getattr(item, "fixturenames", ()):
            masking.mask_report(report)
        if JOB not in item.stash or report.when == "teardown" or (report.when == "setup" and report.passed):
            return report
        job = item.stash[JOB]
        if (row := item.stash.get(RESULT, None)) is None:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            row = job.row("skipped" if report.skipped else "error", f"{job.suite.name}: {reason}")
        elif row["verdict"] in ("new", "inconclusive", "skipped"):
            # Skipped is the one outcome that JUnit and other plugins do not count as passed.
            report.outcome = "skipped"
            report.longrepr = (str(item.path), 1, f"{row['verdict']}: {row['message']}")
        if RESULT in item.stash:
            del item.stash[RESULT]  # its examples are large
        setattr(report, ATTRIBUTE, row)
        item.user_properties += junit.properties(row)
        return report
