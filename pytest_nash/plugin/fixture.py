"""The `nash` fixture, for gates that are written as ordinary tests."""

from dataclasses import replace

import pytest

from pytest_nash.api import Evaluator
from pytest_nash.core.recipe import Goal
from pytest_nash.plugin import options

GOAL = "nash_goal"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a test that uses these fixtures once for each value of a sweep."""
    if GOAL not in metafunc.fixturenames:
        return
    settings = options.settings(metafunc.config)
    if len(settings.variants) > 1:
        goals = [recipe.goal for recipe in settings.recipes]
        ids = [settings.label(recipe) for recipe in settings.recipes]
        metafunc.parametrize(GOAL, goals, ids=ids, scope="session")


@pytest.fixture(scope="session")
def nash_goal(pytestconfig: pytest.Config) -> Goal | None:
    """Return how far the `nash` fixture prunes, or None if the run prunes nothing."""
    recipes = options.settings(pytestconfig).recipes
    return recipes[0].goal if recipes else None


@pytest.fixture(scope="session")
def nash(pytestconfig: pytest.Config, nash_goal: Goal | None) -> Evaluator:
    """Return an `Evaluator` that prunes, scores and times the run's model. A suite's path starts from the rootdir."""
    from pytest_nash.plugin.item_runner import ItemRunner

    runner = ItemRunner.of(pytestconfig)
    recipes = runner.settings.recipes
    variant = replace(recipes[0], goal=nash_goal) if recipes and nash_goal else runner.settings.variants[0]
    return Evaluator(lambda: runner.session, variant, pytestconfig.rootpath)
