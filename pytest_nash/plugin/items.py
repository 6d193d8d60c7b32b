"""A suite file as a collector, and its `quality` and `speed` items."""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.core.results import Kind, ResultRow, is_timed
from pytest_nash.core.text import sanitize
from pytest_nash.plugin.item_runner import JOB, RESULT, ItemRunner
from pytest_nash.runner import builtin
from pytest_nash.runner.job import Job
from pytest_nash.suite.loader import by_strategy, load_suite

EXTRA_INFO = ("speedup", "latency_s", "peak_memory_bytes", "rounds", "limits")  # copied to pytest-benchmark


class SuiteFile(pytest.File):
    """A suite file, which has a quality item and a speed item for each variant and strategy."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            runner = ItemRunner.of(self.config)
            settings = runner.settings
            registry = builtin.registry(settings)
            loaded = load_suite(self.path, settings.calibrate_on, registry).at(settings.effort)
            suites = by_strategy(loaded, registry)
            runner.add_suite(self.path)
        except NashError as error:
            raise self.CollectError(sanitize(str(error))) from None
        functions: dict[Kind, Callable[..., None]] = {"quality": _quality, "speed": _speed}
        for variant, suite, kind in product(settings.variants, suites, settings.kinds):
            label = settings.label(variant, suite.strategy_name)
            item = SuiteItem.from_parent(self, name=f"{kind}[{label}]", callobj=functions[kind])
            job = Job(suite, kind, variant, label, item.nodeid)  # taken now, as xdist may add to the node id later
            item.stash[JOB] = job
            if runner.worker:
                item.add_marker(pytest.mark.xdist_group(job.group))
            yield item


class SuiteItem(pytest.Function):
    """An item of a suite. It is a `Function`, as no other kind of item gets pytest-benchmark's fixture."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.stem} {self.name}"


# The two test functions have no docstrings, because `--collect-only -v` would print them below every item.
def _quality(request: pytest.FixtureRequest) -> None:
    item = request.node
    runner = ItemRunner.of(request.config)
    _conclude(item, runner.run(item.stash[JOB]))


def _speed(request: pytest.FixtureRequest, benchmark: Any) -> None:
    item = request.node
    runner = ItemRunner.of(request.config)
    job = item.stash[JOB]
    option = request.config.option
    if option.benchmark_disable and not option.benchmark_enable:
        message = f"{job.suite.name}: not timed, as --benchmark-disable is set"
        _conclude(item, job.row("skipped", message))
        return

    is_first_round = True

    def drive(run_round: Callable[[], float]) -> None:
        """Run one round, and record it with pytest-benchmark."""
        nonlocal is_first_round
        if is_first_round:
            is_first_round = False
            benchmark.pedantic(run_round, rounds=1)
        elif benchmark.disabled:  # by xdist, whose workers would all write pytest-benchmark's files
            run_round()
        else:  # the fixture can be called only once, so later rounds are added to its statistics
            benchmark.stats.update(run_round())

    benchmark.name = f"{job.suite.name} {item.name}"
    result = runner.run(job, drive)
    if is_timed(result):
        benchmark.extra_info.update({key: result.get(key) for key in EXTRA_INFO})
    _conclude(item, result)


def _conclude(item: pytest.Item, result: ResultRow) -> None:
    """Keep the result for the item's report, and fail the test if the verdict is a failure or an error."""
    item.stash[RESULT] = result
    if result["verdict"] in ("fail", "error"):
        pytest.fail(result["message"], pytrace=False)
