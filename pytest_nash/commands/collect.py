"""What the `nash` command takes from pytest: the jobs of a command line, and plugins.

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


class _Listener:
    found: tuple[Settings, list[Job]] | None = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if jobs := [item.stash[JOB] for item in session.items if JOB in item.stash]:
            self.found = ItemRunner.of(session.config).settings, jobs


def collect_jobs(context: typer.Context) -> tuple[Settings, list[Job]]:
    plugins = [load_plugin(name) for name in context.obj]
    listener, output = _Listener(), io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        code = pytest.main(
            ["-p", "pytest_nash.plugin", *context.args, "--collect-only", "-qq", "-rN"], [listener, *plugins]
        )
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise NashError(output.getvalue().strip())
    if listener.found is None:
        raise NashError("No suite was found. Name a suite file or a folder of them, such as suites/samsum.yaml.")
    return listener.found


class _Hooks:
    """Of a file or a module, without the rest of it, which pytest may load too."""

    def __init__(self, hooks: dict[str, Any]) -> None:
        vars(self).update(hooks)


def load_plugin(name: str) -> object:
    folder, module = (Path(name).parent, Path(name).stem) if name.endswith(".py") else (Path(), name)
    sys.path.insert(0, str(folder.absolute()))
    try:
        content = vars(importlib.import_module(module))
    except Exception as error:
        raise NashError(f"-p {name} cannot be imported ({error!r}). Give a Python file, or a module's name.") from None
    if not (hooks := {hook: content[hook] for hook in HOOKS.values() if hook in content}):
        raise NashError(f"-p {name} has none of the hooks {', '.join(HOOKS.values())}. Check their names.")
    return _Hooks(hooks)
