"""Filling the cache with pruned models, outside any test."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.hardware.modes import repeatable
from pytest_nash.runner import duration, forecast
from pytest_nash.runner.session import Session
from pytest_nash.store.atomic import check_new, new_folder
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.training import distributed


def one_model(session: Session, suites: Sequence[Suite], recipe: Recipe, out: Path | None) -> Path:
    """Prune one model on the training rows of all the suites. Return its folder: `out`, or else the cache entry."""
    if out:
        check_new(out)
    with repeatable():
        wanted = [(together(suites), recipe)]
        [(_, _, entry)] = fill_cache(session, wanted)
    return copied(entry, out)


def together(suites: Sequence[Suite]) -> Suite:
    """Return the first suite, changed so that its model is pruned on the training rows of all the suites."""
    by_path = {other.path: other for suite in suites for other in suite.calibration_suites}
    return replace(suites[0], calibration=tuple(by_path.values()))


def fill_cache(session: Session, wanted: Sequence[tuple[Suite, Recipe]]) -> Iterator[tuple[Suite, Recipe, Path]]:
    """Make the wanted models that the cache lacks, and yield every suite and recipe with its cache entry.

    Everything is checked before anything is pruned. Under `torchrun` every process prunes, but only the first stores
    the models and yields.
    """
    pruner = session.models.pruner
    for suite, recipe in wanted:
        pruner.check(suite, recipe)
    _announce(session, wanted)
    for suite, recipe in wanted:
        entry = pruner.entry(suite, recipe)
        distributed.check_same(entry.name)
        is_cached = distributed.first_says(pruner.cache.holds(entry))  # all processes follow the first
        if not distributed.is_first():
            if not is_cached:
                pruner.prune(suite, recipe)  # takes part in the training, and drops the result
            continue
        if not is_cached:
            pruner.fetch(suite, recipe)
        if not entry.exists():
            raise NashError(f"The pruned model could not be stored in {entry}. Make room, and run this again.")
        yield suite, recipe, entry


def _announce(session: Session, wanted: Sequence[tuple[Suite, Recipe]]) -> None:
    """Print how long the pruning should take, and any notices about its training rows."""
    pruner = session.models.pruner
    costs = duration.measure_costs(pruner.dense, torch.device(session.environment.device))
    seconds = duration.pruning(pruner, costs, wanted)
    suites = [other for suite, _ in wanted for other in suite.calibration_suites]
    forecast.announce(session, suites, f"{session.environment.effort_name} effort", seconds, distributed.count())
    notices = []
    for suite, recipe in wanted:
        if recipe.prunes:
            notices += pruner.notices(suite, recipe)
    say_notices(notices)


def copied(entry: Path, out: Path | None) -> Path:
    """Copy a cache entry to the new folder `out`, and return that folder. Without `out`, return the entry."""
    if not out:
        return entry
    with new_folder(out) as draft:
        shutil.copytree(entry, draft)
    return out


def say_notices(notices: Iterable[str]) -> None:
    """Print each distinct notice once."""
    for notice in dict.fromkeys(notices):
        say(f"nash: {notice}")
