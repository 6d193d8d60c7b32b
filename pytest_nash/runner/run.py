"""The two things that the plugin asks of a session: to get ready, and to run a job."""

from collections.abc import Callable, Sequence

from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.progress import say
from pytest_nash.core.results import Result
from pytest_nash.hardware import memory
from pytest_nash.hardware.device import repeatable
from pytest_nash.hardware.latency import Driver
from pytest_nash.runner import quality_item, speed_item
from pytest_nash.runner.forecast import announce, forecast
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Session


def prepare(session: Session, jobs: Sequence[Job]) -> None:
    """Find what is missing before any long work starts, and say how long that work should take."""

    def find_inputs(job: Job) -> None:
        if job.kind == "quality":
            for asked in filter(None, (job.suite, job.suite.follow_up)):
                session.inputs.metrics(asked)
        session.inputs.source(job.suite)
        for teacher in job.suite.calibration_suites if job.prunes else ():
            session.inputs.source(teacher)

    def read_rows(job: Job) -> None:
        for contender in filter(None, (session.dense, session.candidate)):
            session.sample(job.suite, contender)
            job.suite.choices(contender.checkpoint.prompt_family)
        if job.goal:
            session.pruner.check(job.suite, job.goal)

    if not (jobs := _ready(_ready(jobs, find_inputs), read_rows)):
        return
    announce(session, [job.suite for job in jobs], f"{session.effort_name} effort", forecast(session, jobs))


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


def run(session: Session, job: Job, driver: Driver | None) -> Result:
    session.remarks.clear()
    try:
        session.inputs.source(job.suite)
        with repeatable():
            return quality_item.run(session, job) if driver is None else speed_item.run(session, job, driver)
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
    memory.release()
    raise NashError("out of memory. Try --nash-effort=quick, a lower generation.max_input_tokens, or fewer workers.")
