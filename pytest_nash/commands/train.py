"""The work of `nash prune` and `nash finetune`, which run alone or as one of `torchrun`'s processes."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from pytest_nash.config.settings import Settings
from pytest_nash.core.errors import NashError
from pytest_nash.core.recipe import Recipe
from pytest_nash.hardware import memory
from pytest_nash.hardware.modes import repeatable
from pytest_nash.runner import duration, forecast
from pytest_nash.runner.job import Job
from pytest_nash.runner.pruning.filling import copied, fill_cache, say_notices, together
from pytest_nash.runner.pruning.training_data import PROGRESS, TrainingData
from pytest_nash.runner.session import Session
from pytest_nash.store.atomic import is_taken, new_folder
from pytest_nash.training import distributed
from pytest_nash.training import finetune as training


def prune(settings: Settings, jobs: Sequence[Job], out: Path | None = None) -> Iterator[str]:
    """Make the jobs' pruned models, and yield a line to print as each is ready.

    With `out`, all the suites share one model, which is copied there. Under `torchrun` only the first process yields.
    """
    if distributed.launched() and not all(recipe.learns_masks(settings.effort) for recipe in settings.recipes):
        raise NashError("Only --nash-effort=paper and --nash-method=cofi train in several processes. Run this alone.")
    if out and len(settings.variants) > 1:
        raise NashError("--out takes one model, and a sweep makes several. Give one value, or leave --out out.")
    with _training_session(settings) as session:
        wanted = [(job.suite, job.variant) for job in jobs if isinstance(job.variant, Recipe)]
        if out:
            _check_out_is_new(out)
            combined_suite = together([suite for suite, _ in wanted])
            _, only_recipe = wanted[0]
            wanted = [(combined_suite, only_recipe)]
        wanted = list(dict.fromkeys(wanted))  # a suite's quality and speed jobs share one model
        for suite, recipe, cache_entry in fill_cache(session, wanted):
            names = "+".join(other.name for other in suite.calibration_suites) if out else suite.name
            label = settings.label(recipe, suite.strategy_name)
            folder = copied(cache_entry, out)
            yield f"{names} {label}  {folder}"


def finetune(settings: Settings, jobs: Sequence[Job], out: Path) -> bool:
    """Train the dense model on all the jobs' suites, and save it in `out`. Return whether this process saved it."""
    with _training_session(settings) as session:
        _check_out_is_new(out)
        pruner = session.models.pruner
        suites = together([job.suite for job in jobs]).calibration_suites
        pruner.check_trainable()
        dense = pruner.dense
        training_keys = suites[0].spec.training
        data = TrainingData(dense, session.data, suites, training_keys)
        # The folder of saved progress is named as a cache entry is, so that a rerun finds it and resumes.
        finetune_keys = training_keys.changed("masks", "final")  # leaves out these two stages of pruning
        run_name = pruner.path(data.data_hash, finetune_keys).name
        distributed.check_same(run_name)
        training_run = data.training_run(settings.cache / PROGRESS / run_name)

        steps = training_run.steps(training_keys.finetune)
        rows = len(training_run.rows.training)
        suite_names = ", ".join(suite.name for suite in suites)
        costs = duration.measure_costs(dense, torch.device(session.environment.device))
        seconds = duration.training(costs, data, training_keys.finetune)
        work = f"{steps:,} steps on {rows:,} rows of {suite_names}"
        forecast.announce(session, suites, work, seconds, distributed.count())
        say_notices(f"{suite.name}: {notice}" for suite in suites for notice in data.drawn(suite).notices)

        with pruner.dense_on_device():
            training.finetune(dense.model, training_run, training_keys.finetune)
        if not distributed.is_first():
            return False
        with new_folder(out, "Run this again with another --out: the training is kept") as draft:
            dense.save_stock(draft)
        shutil.rmtree(training_run.folder, ignore_errors=True)
        return True


def _check_out_is_new(out: Path) -> None:
    """Raise in every process if the first one finds that `out` is taken."""
    if distributed.first_says(is_taken(out)):
        raise NashError(f"--out={out} is not empty, and nothing is overwritten. Give a new folder.")


@contextmanager
def _training_session(settings: Settings) -> Iterator[Session]:
    """Yield a session on this process's device, joined to any other processes of `torchrun`.

    An out-of-memory error in the block becomes a `NashError` that suggests a remedy.
    """
    if not settings.recipes:
        raise NashError("--nash-candidate and --nash-method=none leave nothing to train. Leave that option out.")
    session = Session(replace(settings, device=distributed.local_device(settings.device)))
    try:
        with distributed.joined(torch.device(session.environment.device)), repeatable():
            yield session
    except (RuntimeError, MemoryError) as error:
        if not memory.is_exhausted(error):
            raise
        remedy = "Set `training.micro_batch_size` in the suite" if distributed.launched() else memory.REMEDY
        raise NashError(f"Out of memory. {remedy}.") from None
