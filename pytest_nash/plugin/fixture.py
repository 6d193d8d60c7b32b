"""The `nash` fixture, for gates that are written as ordinary tests."""

from dataclasses import replace

import pytest

from pytest_nash.api import Evaluator
from pytest_nash.core.recipe import Goal
from pytest_nash.plugin import options

GOAL_FIXTURE = "nash_goal"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Parametrize a test that uses `nash` or `nash_goal`, so that it runs once for each value of a sweep."""
    if GOAL_FIXTURE not in metafunc.fixturenames:
        return
    settings = options.settings(metafunc.config)
    if len(settings.variants) > 1:
        goals = [recipe.goal for recipe in settings.recipes]
        ids = [settings.label(recipe) for recipe in settings.recipes]
        metafunc.parametrize(GOAL_FIXTURE, goals, ids=ids, scope="session")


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
    variant = runner.settings.variants[0]
    if recipes and nash_goal:
        variant = replace(recipes[0], goal=nash_goal)
    return Evaluator(lambda: runner.session, variant, pytestconfig.rootpath)
