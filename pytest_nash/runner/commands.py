"""`nash prune` and `nash finetune`, alone or as one of `torchrun`'s processes."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import say
from pytest_nash.core.settings import Goal, Settings
from pytest_nash.hardware import memory
from pytest_nash.hardware.device import repeatable
from pytest_nash.runner import forecast
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Session
from pytest_nash.runner.training_data import PROGRESS, TrainingData
from pytest_nash.store.atomic import check_new, is_taken, new_folder
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.training import distributed
from pytest_nash.training import finetune as training


def prune(settings: Settings, jobs: Sequence[Job], out: Path | None = None) -> Iterator[str]:
    """Yields, in the first process, a line for each model as it gets ready. With `out`, all suites share one."""
    if distributed.launched() and not settings.learns_masks:
        raise NashError("Only --nash-effort=paper and --nash-method=cofi train in several processes. Run this alone.")
    if out and len(settings.variants) > 1:
        raise NashError("--out takes one model, and a sweep makes several. Give one value, or leave --out out.")
    with _working(settings) as session:
        wanted = [(job.suite, job.goal) for job in jobs if job.goal]
        if out:
            _check_out(out)
            wanted = [(_together([suite for suite, _ in wanted]), wanted[0][1])]
        for suite, goal, entry in _fill_cache(session, list(dict.fromkeys(wanted))):
            names = "+".join(own.name for own in suite.calibration_suites) if out else suite.name
            yield f"{names} {settings.label(goal, suite.strategy_name)}  {_copied(entry, out)}"


def one_model(session: Session, suites: Sequence[Suite], goal: Goal, out: Path | None) -> Path:
    if out:
        check_new(out)
    with repeatable():
        [(_, _, entry)] = _fill_cache(session, [(_together(suites), goal)])
    return _copied(entry, out)


def _together(suites: Sequence[Suite]) -> Suite:
    teachers = {own.path: own for suite in suites for own in suite.calibration_suites}
    return replace(suites[0], calibration=tuple(teachers.values()))


def _fill_cache(session: Session, wanted: Sequence[tuple[Suite, Goal]]) -> Iterator[tuple[Suite, Goal, Path]]:
    pruner = session.pruner
    for suite, goal in wanted:
        pruner.check(suite, goal)
    jobs = [Job(suite, "quality", goal) for suite, goal in wanted]
    duration = forecast.pruning(session, forecast.measure_costs(session), jobs)
    suites = [own for suite, _ in wanted for own in suite.calibration_suites]
    forecast.announce(session, suites, f"{session.effort_name} effort", duration)
    _say_notices(notice for suite, goal in wanted if goal.prunes for notice in pruner.notices(suite))
    for suite, goal in wanted:
        entry = pruner.entry(suite, goal)
        distributed.check_same(entry.name)
        if not distributed.first_says(pruner.cache.holds(entry)):
            (pruner.fetch if distributed.is_first() else pruner.prune)(suite, goal)
        if distributed.is_first():
            if not entry.exists():
                raise NashError(f"The pruned model could not be stored in {entry}. Make room, and run this again.")
            yield suite, goal, entry


def _copied(entry: Path, out: Path | None) -> Path:
    if out:
        with new_folder(out) as draft:
            shutil.copytree(entry, draft)
    return out or entry


def _say_notices(notices: Iterable[str]) -> None:
    for notice in dict.fromkeys(notices):
        say(f"nash: {notice}")


def _check_out(out: Path) -> None:
    if distributed.first_says(is_taken(out)):
        raise NashError(f"--out={out} is not empty, and nothing is overwritten. Give a new folder.")


def finetune(settings: Settings, jobs: Sequence[Job], out: Path) -> bool:
    """Whether this process is the one that saved the model."""
    with _working(settings) as session:
        _check_out(out)
        dense = session.pruner.dense
        suites = _together([job.suite for job in jobs]).calibration_suites
        training_data = TrainingData(dense, session.inputs, suites, suites[0].spec.training)
        own, names = training_data.settings, ", ".join(suite.name for suite in suites)
        name = session.pruner.path(training_data.data_hash, own.changed("masks", "final")).name
        distributed.check_same(name)
        training_run = training_data.training_run(settings.cache / PROGRESS / name)
        work = f"{training_run.steps(own.finetune):,} steps on {len(training_run.rows.training):,} rows of {names}"
        forecast.announce(
            session, suites, work, forecast.stage(forecast.measure_costs(session), training_data, own.finetune)
        )
        _say_notices(f"{suite.name}: {notice}" for suite in suites for notice in training_data.drawn(suite).notices)
        training.finetune(dense.model, training_run, own.finetune)
        if not distributed.is_first():
            return False
        with new_folder(out, "Run this again with another --out: the training is kept") as draft:
            dense.save_stock(draft)
        shutil.rmtree(training_run.folder, ignore_errors=True)
        return True


@contextmanager
def _working(settings: Settings) -> Iterator[Session]:
    if settings.model is None:
        raise NashError("No model is named. Pass --nash-model=t5-base, or set nash_model in the ini file.")
    if settings.candidate:
        raise NashError("--nash-candidate is a finished model, so there is nothing to train. Leave it out.")
    session = Session(replace(settings, device=distributed.own_device(settings.device)), settings.model)
    try:
        with distributed.joined(session.device), repeatable():
            yield session
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
        raise NashError("Out of memory. Set `training.micro_batch_size` in the suite, and run again.") from None
