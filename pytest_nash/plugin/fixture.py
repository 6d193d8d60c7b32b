"""The `nash` fixture, for gates that are written as ordinary tests."""

import pytest

from pytest_nash.api import Evaluator
from pytest_nash.core.settings import Goal
from pytest_nash.plugin import options

GOAL = "nash_goal"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A sweep runs such a test once for each value."""
    if GOAL in metafunc.fixturenames and len((settings := options.settings(metafunc.config)).variants) > 1:
        metafunc.parametrize(GOAL, settings.variants, ids=settings.label, scope="session")


@pytest.fixture(scope="session")
def nash_goal(pytestconfig: pytest.Config) -> Goal | None:
    """How far the `nash` fixture prunes."""
    return options.settings(pytestconfig).variants[0]


@pytest.fixture(scope="session")
def nash(pytestconfig: pytest.Config, nash_goal: Goal | None) -> Evaluator:
    """Prunes, scores and times the run's model. A suite's path starts from the rootdir."""
    from pytest_nash.plugin.item_runner import ItemRunner

    runner = ItemRunner.of(pytestconfig)
    return Evaluator(lambda: runner.session, nash_goal, pytestconfig.rootpath)
