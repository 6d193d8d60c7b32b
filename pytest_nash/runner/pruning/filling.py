"""Filling the cache with pruned models, outside any test."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from pytest_nash.core.errors import NashError
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.hardware.arithmetic import repeatable
from pytest_nash.runner import duration
from pytest_nash.runner.session import Session
from pytest_nash.store.atomic import check_new, new_folder
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.training import distributed


def one_model(session: Session, suites: Sequence[Suite], recipe: Recipe, out: Path | None) -> Path:
    if out:
        check_new(out)
    with repeatable():
        [(_, _, entry)] = fill_cache(session, [(together(suites), recipe)])
    return copied(entry, out)


def together(suites: Sequence[Suite]) -> Suite:
    """A suite whose one model is pruned on the training rows of them all."""
    by_path = {other.path: other for suite in suites for other in suite.calibration_suites}
    return replace(suites[0], calibration=tuple(by_path.values()))


def fill_cache(session: Session, wanted: Sequence[tuple[Suite, Recipe]]) -> Iterator[tuple[Suite, Recipe, Path]]:
    pruner = session.models.pruner
    for suite, recipe in wanted:
        pruner.check(suite, recipe)
    costs = duration.measure_costs(pruner.dense, torch.device(session.environment.device))
    seconds = duration.pruning(pruner, costs, wanted)
    suites = [other for suite, _ in wanted for other in suite.calibration_suites]
    duration.announce(session, suites, f"{session.environment.effort_name} effort", seconds)
    say_notices(notice for suite, recipe in wanted if recipe.prunes for notice in pruner.notices(suite, recipe))
    for suite, recipe in wanted:
        entry = pruner.entry(suite, recipe)
        distributed.check_same(entry.name)
        if not distributed.first_says(pruner.cache.holds(entry)):
            (pruner.fetch if distributed.is_first() else pruner.prune)(suite, recipe)
        if distributed.is_first():
            if not entry.exists():
                raise NashError(f"The pruned model could not be stored in {entry}. Make room, and run this again.")
            yield suite, recipe, entry


def copied(entry: Path, out: Path | None) -> Path:
    if out:
        with new_folder(out) as draft:
            shutil.copytree(entry, draft)
    return out or entry


def say_notices(notices: Iterable[str]) -> None:
    for notice in dict.fromkeys(notices):
        say(f"nash: {notice}")
