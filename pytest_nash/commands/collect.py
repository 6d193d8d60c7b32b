"""Turn a command's suites and options into settings and jobs.

pytest collects the arguments itself, so that a command and the gate cannot disagree.
"""

import importlib
import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import pytest
import typer

from pytest_nash.config.settings import Settings
from pytest_nash.core.errors import NashError
from pytest_nash.core.hooks import HOOKS
from pytest_nash.plugin.item_runner import JOB, ItemRunner
from pytest_nash.runner.job import Job


class _JobListener:
    """A pytest plugin that keeps the settings and the jobs that were collected."""

    found: tuple[Settings, list[Job]] | None = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        jobs = [item.stash[JOB] for item in session.items if JOB in item.stash]
        if jobs:
            settings = ItemRunner.of(session.config).settings
            self.found = (settings, jobs)


class _HooksOnly:
    """A pytest plugin made of a module's hooks. The rest of the module is left out, as pytest may load it too."""

    def __init__(self, hooks: dict[str, Any]) -> None:
        vars(self).update(hooks)


def collect_jobs(context: typer.Context, *options: str) -> tuple[Settings, list[Job]]:
    """Return the settings and jobs that pytest collects from a command's extra arguments, and these options."""
    plugin_names = context.obj  # the values of `nash -p`
    plugins = [_load_plugin(name) for name in plugin_names]
    quiet_options = ["-qq", "-rN"]  # -rN leaves out pytest's short summary
    arguments = ["-p", "pytest_nash.plugin", *context.args, *options, "--collect-only", *quiet_options]
    listener = _JobListener()
    output = io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        exit_code = pytest.main(arguments, [listener, *plugins])
    if exit_code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        pytest_message = output.getvalue().strip()
        raise NashError(pytest_message)
    if listener.found is None:
        raise NashError("No suite was found. Name a suite file or a folder of them, such as suites/samsum.yaml.")
    return listener.found


def _load_plugin(name: str) -> object:
    """Import a Python file or a module, and return its hooks as a plugin."""
    if name.endswith(".py"):
        folder = Path(name).parent
        module_name = Path(name).stem
    else:
        folder = Path()
        module_name = name
    sys.path.insert(0, str(folder.absolute()))
    try:
        namespace = vars(importlib.import_module(module_name))
    except Exception as error:
        raise NashError(f"-p {name} cannot be imported ({error!r}). Give a Python file, or a module's name.") from None
    hooks = {hook: namespace[hook] for hook in HOOKS.values() if hook in namespace}
    if not hooks:
        raise NashError(f"-p {name} has none of the hooks {', '.join(HOOKS.values())}. Check their names.")
    return _HooksOnly(hooks)
