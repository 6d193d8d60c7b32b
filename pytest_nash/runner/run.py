"""What the plugin and the public functions ask of a session: to get ready, and to run a job."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.results import QualityRow, SpeedRow
from pytest_nash.hardware import memory
from pytest_nash.hardware.arithmetic import repeatable
from pytest_nash.hardware.latency import Driver
from pytest_nash.measure.data import RunData
from pytest_nash.runner import duration, quality_item, speed_item
from pytest_nash.runner import forecast as call_forecast
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Session


def prepare(session: Session, jobs: Sequence[Job]) -> None:
    """Find what is missing before any long work starts, and say how long that work should take."""

    def read_rows(job: Job) -> None:
        item = session.item(job)
        for model in [item.first] if isinstance(job.variant, Recipe) else item.models:
            item.data.sample(job.suite, model)
            job.suite.choices(model.info.family)
        call_forecast.first_calls(item)  # a strategy that cannot start is met here
        if isinstance(job.variant, Recipe):
            session.models.pruner.check(job.suite, job.variant)

    if jobs := _ready(_ready(jobs, lambda job: _find_inputs(session.data, job)), read_rows):
        items = list(map(session.item, jobs))
        seconds = None if any(item.strategy for item in items) else duration.gating(items, session.models)
        work = f"{session.environment.effort_name} effort"
        duration.announce(session, [job.suite for job in jobs], work, seconds)
        for line in call_forecast.lines(items):
            say(line)


def run_quality(session: Session, job: Job) -> QualityRow:
    with _running(session, job) as item:
        return quality_item.run(item)


def run_speed(session: Session, job: Job, driver: Driver) -> SpeedRow:
    with _running(session, job) as item:
        return speed_item.run(item, driver)


def _find_inputs(data: RunData, job: Job) -> None:
    """Before any model loads."""
    if job.kind == "quality":
        for suite in filter(None, (job.suite, job.suite.follow_up)):
            data.metrics(suite)
    for suite in (job.suite, *(job.suite.calibration_suites if job.recipe else ())):
        data.source(suite)


def _ready(jobs: Sequence[Job], step: Callable[[Job], None]) -> list[Job]:
    """The jobs for which a step works. The others meet the same error when they run, and fail by themselves."""
    ready, problems = [], dict[str, Exception]()
    for job in jobs:
        try:
            step(job)
            ready.append(job)
        except SettingError:
            raise
        except Exception as error:
            problems[job.suite.name] = error
    for name, problem in problems.items():
        say(f"nash: {name} cannot run: {problem}")
    return ready


@contextmanager
def _running(session: Session, job: Job) -> Iterator[Item]:
    with working():
        _find_inputs(session.data, job)
        yield session.item(job)


@contextmanager
def working() -> Iterator[None]:
    """Repeatably, and with a message if memory runs out."""
    try:
        with repeatable():
            yield
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
        traceback.clear_frames(error.__traceback__)  # they hold the tensors
        memory.release()
        raise NashError(f"out of memory. {memory.REMEDY}.") from None
