"""`nash prune` and `nash finetune`, alone or as one of `torchrun`'s processes."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.settings import Settings
from pytest_nash.measure.device import repeatable
from pytest_nash.runner import forecast
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Session
from pytest_nash.runner.syllabus import PROGRESS, Syllabus
from pytest_nash.store.atomic import replacing
from pytest_nash.training import finetune as training
from pytest_nash.training import processes


def prune(settings: Settings, jobs: Sequence[Job]) -> Iterator[str]:
    """Yields, in the first process, a line for each model as it gets ready."""
    if processes.launched() and not settings.learns_masks:
        raise NashError("Only --nash-effort=paper and --nash-method=cofi train in several processes. Run this alone.")
    with _working(settings) as session:
        pruner = session.pruner
        wanted = list(dict.fromkeys((job.suite, job.goal) for job in jobs if job.goal))
        for suite, goal in wanted:
            pruner.check(suite, goal)
        duration = forecast.pruning(session, forecast.measure_costs(session), jobs)
        suites = [own for job in jobs for own in job.suite.teachers]
        forecast.announce(session, suites, f"{session.effort_name} effort", duration)
        for suite, goal in wanted:
            entry = pruner.entry(suite, goal)
            processes.check_same(entry.name)
            if not processes.first_says(entry.exists()):
                (pruner.fetch if processes.is_first() else pruner.prune)(suite, goal)
            if processes.is_first():
                if not entry.exists():
                    raise NashError(f"The pruned model could not be stored in {entry}. Make room, and run this again.")
                yield f"{suite.name} {settings.label(goal)}  {entry}"


def finetune(settings: Settings, jobs: Sequence[Job], out: Path) -> bool:
    """Whether this process is the one that saved the model."""
    with _working(settings) as session:
        if processes.first_says(_taken(out)):
            raise NashError(f"--out={out} is not empty, and nothing is overwritten. Give a new folder.")
        dense = session.pruner.dense
        suites = list({own.path: own for job in jobs for own in job.suite.teachers}.values())
        syllabus = Syllabus(dense, session.inputs, suites, suites[0].spec.training)
        own, names = syllabus.settings, ", ".join(suite.name for suite in suites)
        name = session.pruner.path(syllabus.data_hash, own.changed("masks", "final")).name
        processes.check_same(name)
        course = syllabus.course(settings.cache / PROGRESS / name)
        work = f"{course.steps(own.finetune):,} steps on {len(course.rows.training):,} rows of {names}"
        forecast.announce(
            session, suites, work, forecast.stage(forecast.measure_costs(session), syllabus, own.finetune)
        )
        training.finetune(dense.model, course, own.finetune)
        if not processes.is_first():
            return False
        try:
            with replacing(out.absolute()) as draft:
                dense.save_stock(draft)
                if _taken(out):
                    raise FileExistsError("something else has been put there")
        except OSError as error:
            raise NashError(
                f"Cannot write {out} ({first_line(error)}). Run this again with another --out: the training is kept."
            ) from None
        shutil.rmtree(course.folder, ignore_errors=True)
        return True


def _taken(out: Path) -> bool:
    return out.exists() and (out.is_file() or any(out.iterdir()))


@contextmanager
def _working(settings: Settings) -> Iterator[Session]:
    if settings.model is None:
        raise NashError("No model is named. Pass --nash-model=t5-base, or set nash_model in the ini file.")
    if settings.candidate:
        raise NashError("--nash-candidate is a finished model, so there is nothing to train. Leave it out.")
    session = Session(replace(settings, device=processes.own_device(settings.device)), settings.model)
    try:
        with processes.joined(session.device), repeatable():
            yield session
    except torch.OutOfMemoryError:
        raise NashError("Out of GPU memory. Set `training.micro_batch_size` in the suite, and run again.") from None
