"""pytest's entry point. Until a suite is collected, the plugin only adds its options.

This module may be imported before `-p` names it. pytest would warn of that without this mark: PYTEST_DONT_REWRITE
"""

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_nash.core.errors import SettingError
from pytest_nash.core.hooks import Hooks
from pytest_nash.core.text import sanitize
from pytest_nash.plugin import controller, fixture, missing, options
from pytest_nash.plugin.recorder import CONTROLLER, WORKER, Recorder, retire_report
from pytest_nash.suite.discovery import is_nearly_suite, is_suite


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(Hooks)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.add(parser)
    plugin_files = (str(getattr(plugin, "__file__", "")) for plugin in pluginmanager.get_plugins())
    if any(file.endswith("conftest.py") for file in plugin_files):
        # A conftest is loading this plugin, so it is too late for `pytest_load_initial_conftests`.
        options.add_short_sparsity(parser)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Generator[None, object, object]:
    result = yield
    # `--sparsity` is added only when it is needed, as a conftest that loads later may still define it.
    if options.mentions_short_sparsity(args) or "-h" in args or "--help" in args:
        options.add_short_sparsity(parser)
    return result


def pytest_configure(config: pytest.Config) -> None:
    """Check the options, and register the plugins that this process needs."""
    try:
        retire_report(config)
        settings = options.checked(config)
    except SettingError as error:
        raise pytest.UsageError(sanitize(str(error))) from None
    register = config.pluginmanager.register
    recorder = Recorder(config)
    register(recorder, "nash-recorder")
    register(fixture, "nash-fixture")
    if settings is None:
        return
    if settings.model and controller.is_controller(config):
        register(controller.Controller(config, settings, recorder), CONTROLLER)
    in_worker = controller.KEY in getattr(config, "workerinput", {})
    if in_worker:
        from pytest_nash.plugin.worker import Worker

        register(Worker(config, settings), WORKER)
    if in_worker or settings.shard:
        from pytest_nash.plugin import shards

        register(shards, "nash-shards")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if is_suite(file_path):
        from pytest_nash.plugin.items import SuiteFile

        return SuiteFile.from_parent(parent, path=file_path)
    if is_nearly_suite(file_path) and options.names_model(parent.config):
        return missing.NearlySuite.from_parent(parent, path=file_path)
    return None
