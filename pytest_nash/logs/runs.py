"""Choosing among the runs in a folder, which gains a file each time a tool is run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_nash.core.errors import NashError, suggest


class RunFile(NamedTuple):
    task: str
    model: str
    time: str  # which sorts as time does
    file: Path


def latest(runs: Sequence[RunFile], model: str | None, place: Path) -> tuple[list[RunFile], list[str]]:
    """Return each task's latest run, and a notice if there were earlier ones. `model` chooses among several."""
    models = list(dict.fromkeys(run.model for run in runs))
    if model is not None and model not in models:
        raise NashError(f"{place} has no run of '{model}'. {suggest(model, models)}")
    if model is None and len(models) > 1:
        raise NashError(f"{place} has runs of {', '.join(models)}. Name one, as in '{place}#{models[0]}'.")
    of_model = [run for run in runs if model in (None, run.model)]
    by_task = {run.task: run for run in sorted(of_model, key=lambda run: run.time)}
    earlier = len(of_model) - len(by_task)
    notices = [f"{place} has {earlier} earlier run(s) too. Each task's latest is used"] if earlier else []
    return sorted(by_task.values()), notices
