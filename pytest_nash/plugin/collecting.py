"""The settings and jobs of a pytest command line, without running it. So a command and the gate cannot disagree."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout

import pytest

from pytest_nash.core.errors import NashError
from pytest_nash.core.settings import Settings
from pytest_nash.plugin.execution import JOB, Execution
from pytest_nash.runner.job import Job


class _Listener:
    found: tuple[Settings, list[Job]] | None = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if jobs := [item.stash[JOB] for item in session.items if JOB in item.stash]:
            self.found = Execution.of(session.config).settings, jobs


def collect(args: Sequence[str], plugins: Sequence[object] = ()) -> tuple[Settings, list[Job]]:
    listener, output = _Listener(), io.StringIO()
    with redirect_stdout(output), redirect_stderr(output):
        code = pytest.main(["-p", "pytest_nash.plugin", *args, "--collect-only", "-qq", "-rN"], [listener, *plugins])
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise NashError(output.getvalue().strip())
    if listener.found is None:
        raise NashError("No suite was found. Name a suite file or a folder of them, such as suites/samsum.yaml.")
    return listener.found
