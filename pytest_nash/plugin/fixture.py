"""The `nash` fixture, for gates that are written as ordinary tests."""

from dataclasses import replace

import pytest

from pytest_nash.api import Evaluator
from pytest_nash.core.recipe import Goal
from pytest_nash.plugin import options

GOAL = "nash_goal"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A sweep runs such a test once for each value."""
    if GOAL in metafunc.fixturenames and len((settings := options.settings(metafunc.config)).variants) > 1:
        goals, ids = [recipe.goal for recipe in settings.recipes], list(map(settings.label, settings.recipes))
        metafunc.parametrize(GOAL, goals, ids=ids, scope="session")


@pytest.fixture(scope="session")
def nash_goal(pytestconfig: pytest.Config) -> Goal | None:
    """How far the `nash` fixture prunes."""
    return next((recipe.goal for recipe in options.settings(pytestconfig).recipes), None)


@pytest.fixture(scope="session")
def nash(pytestconfig: pytest.Config, nash_goal: Goal | None) -> Evaluator:
    """Prunes, scores and times the run's model. A suite's path starts from the rootdir."""
    from pytest_nash.plugin.item_runner import ItemRunner

    runner = ItemRunner.of(pytestconfig)
    recipes = runner.settings.recipes
    variant = replace(recipes[0], goal=nash_goal) if recipes and nash_goal else runner.settings.variants[0]
    return Evaluator(lambda: runner.session, variant, pytestconfig.rootpath)
