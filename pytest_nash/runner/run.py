"""What the plugin and the public functions ask of a session: to get ready, and to run a job."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.results import QualityRow, SpeedRow
from pytest_nash.hardware import memory
from pytest_nash.hardware.latency import Driver
from pytest_nash.hardware.modes import repeatable
from pytest_nash.measure.data import RunData
from pytest_nash.runner import forecast, quality_item, speed_item
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Session


def prepare(session: Session, jobs: Sequence[Job]) -> None:
    """Find what is missing before any long work starts, and say how long that work should take."""
    jobs = _jobs_passing(jobs, partial(_find_inputs, session.data))
    jobs = _jobs_passing(jobs, partial(_read_rows, session))
    if jobs:
        forecast.announce_items(session, [session.item(job) for job in jobs])


def run_quality(session: Session, job: Job) -> QualityRow:
    with _running_item(session, job) as item:
        return quality_item.run(item)


def run_speed(session: Session, job: Job, driver: Driver) -> SpeedRow:
    with _running_item(session, job) as item:
        return speed_item.run(item, driver)


def _find_inputs(data: RunData, job: Job) -> None:
    """Find a job's metrics and data, to raise any error in them now. This needs no model."""
    if job.kind == "quality":
        data.metrics(job.suite)
        if job.suite.follow_up:
            data.metrics(job.suite.follow_up)
    data.source(job.suite)
    if job.recipe:
        for suite in job.suite.calibration_suites:
            data.source(suite)


def _read_rows(session: Session, job: Job) -> None:
    """Load a job's given models and read its rows, to raise any error in them now. Nothing is pruned yet."""
    item = session.item(job)
    given = [item.first] if isinstance(job.variant, Recipe) else item.models
    for model in given:
        item.data.sample(job.suite, model)
        if job.kind == "quality":
            item.data.marked(job.suite, model)
        job.suite.choices(model.info.family)
    forecast.first_calls(item)  # raises if the strategy cannot start
    if isinstance(job.variant, Recipe):
        session.models.pruner.check(job.suite, job.variant)


def _jobs_passing(jobs: Sequence[Job], step: Callable[[Job], None]) -> list[Job]:
    """Run a step for each job, and return the jobs for which it raised no error.

    The other jobs are only announced here. They meet the same error when they run, and fail then.
    A `SettingError` is raised at once.
    """
    ready = []
    problems: dict[str, Exception] = {}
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
def _running_item(session: Session, job: Job) -> Iterator[Item]:
    with working():
        _find_inputs(session.data, job)
        yield session.item(job)


@contextmanager
def working() -> Iterator[None]:
    """Run the block with deterministic kernels, and turn running out of memory into a `NashError`."""
    try:
        with repeatable():
            yield
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
        traceback.clear_frames(error.__traceback__)  # they hold the tensors
        memory.release()
        raise NashError(f"out of memory. {memory.REMEDY}.") from None
