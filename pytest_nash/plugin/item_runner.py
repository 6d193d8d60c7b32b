"""Running items, in the process that has them. Registered when the first suite is found."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.progress import say
from pytest_nash.core.results import Result
from pytest_nash.core.text import sanitize
from pytest_nash.plugin import junit, options
from pytest_nash.plugin.recorder import ATTRIBUTE, ITEM_RUNNER, is_broken_suite
from pytest_nash.plugin.worker import Worker
from pytest_nash.runner import builtin
from pytest_nash.runner.job import Job

if TYPE_CHECKING:
    from pytest_nash.runner.session import Session

JOB = pytest.StashKey[Job]()
RESULT = pytest.StashKey[Result]()


def item_id(item: pytest.Item) -> str:
    """Without the group that some releases of xdist append to a node id."""
    return item.nodeid.partition("::")[0] + f"::{item.name}"


class ItemRunner:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.worker = Worker.of(config)
        self.settings = self.worker.adapted(options.settings(config)) if self.worker else options.settings(config)
        self._paths: dict[str, Path] = {}
        self._strategies: dict[Path, int] = {}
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
            builtin.method(self.settings)
        except NashError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._broken += is_broken_suite(report, self._config)

    @cached_property
    def session(self) -> "Session":
        if self.settings.model is None:  # said before torch takes its seconds to import
            raise SettingError("No model is named. Pass --nash-model=t5-base, or set nash_model in the ini file.")
        from pytest_nash.runner.session import Session

        return Session(self.settings, self.settings.model)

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
                ready = self.session
                from pytest_nash.runner.run import prepare

                prepare(ready, jobs)
            except SettingError as error:
                raise pytest.UsageError(str(error)) from None

    def run(self, job: Job, driver: Callable[[Callable[[], float]], None] | None = None) -> Result:
        try:
            with self._uncaptured():
                session = self.session
                from pytest_nash.runner.run import run

                # Counted before any item is deselected, so that `-k` changes no verdict.
                peers = sum(self._strategies.values()) * len(self.settings.variants)
                result = run(session, replace(job, peers=peers), driver)
        except NashError as error:
            result = Result(job.suite.name, job.kind, "error", f"{job.suite.name}: {error}")
        message = self.worker.worded(result.message, self.settings) if self.worker else result.message
        return replace(result, message=sanitize(message), notices=list(map(sanitize, result.notices)))

    def _uncaptured(self) -> AbstractContextManager[object]:
        """Progress must show while the item runs."""
        capture: Any = self._config.pluginmanager.get_plugin("capturemanager")
        return capture.global_and_fixture_disabled() if capture else nullcontext()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if JOB not in item.stash or report.when == "teardown" or (report.when == "setup" and report.passed):
            return report
        job = item.stash[JOB]
        if (result := item.stash.get(RESULT, None)) is None:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            result = Result(
                job.suite.name, job.kind, "skipped" if report.skipped else "error", f"{job.suite.name}: {reason}"
            )
        elif result.verdict in ("new", "inconclusive", "skipped"):
            # Skipped is the one outcome that JUnit and other plugins do not count as passed.
            report.outcome = "skipped"
            report.longrepr = (str(item.path), 1, f"{result.verdict}: {result.message}")
        sparsity = None if job.goal is None else job.goal.to_json() | {"achieved": None}
        row = result.to_json(item_id(item)) | {
            "variant": self.settings.label(job.goal, job.suite.strategy_name),
            "strategy": job.suite.strategy_name,
            "file": str(item.path.resolve()),
        }
        row |= {"data": row.get("data"), "sparsity": row.get("sparsity", sparsity)}
        if RESULT in item.stash:
            del item.stash[RESULT]  # its examples are large
        setattr(report, ATTRIBUTE, row)
        item.user_properties += junit.properties(row)
        return report
