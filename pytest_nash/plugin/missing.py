"""Errors and warnings about suites that a run was meant to gate, but did not collect."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import pytest

from pytest_nash.plugin import options
from pytest_nash.suite.discovery import is_nearly_suite, is_suite, not_collected

MAX_SEARCHED_FILES = 20_000
MAX_LISTED_SUITES = 3  # in one message


class NearlySuite(pytest.File):
    """A file that looks like a suite, but is not one. Collecting it gives a warning or, in a strict run, an error.

    It is collected only when the command line names a model.
    """

    def collect(self) -> list[pytest.Item]:
        settings = options.settings(self.config)
        message = not_collected(settings.shown(self.path))
        if settings.strict:
            raise self.CollectError(message)
        self.warn(pytest.PytestCollectionWarning(message))
        return []


def no_gate_ran(config: pytest.Config) -> str:
    """Return the message for a run that named a model but ran no gate, with the likeliest cause."""
    return f"a model is named, but no gate ran. {_likeliest_cause(config)}"


def _likeliest_cause(config: pytest.Config) -> str:
    """Search the project for suites, and return a sentence that says why none of them ran."""
    settings = options.settings(config)
    files = list(islice(_project_files(config), MAX_SEARCHED_FILES))
    for file in files:
        if is_nearly_suite(file):
            return not_collected(settings.shown(file))
    suites = [settings.shown(file) for file in files if is_suite(file)]
    if not suites:
        return "No suite was found. Name a folder of them, or write one with `nash init`."
    named = ", ".join(suites[:MAX_LISTED_SUITES])
    if len(suites) > MAX_LISTED_SUITES:
        named += ", ..."
    return f"The paths, `testpaths` or the selection left out {named}. Name the suites on the command line."


def _project_files(config: pytest.Config) -> Iterator[Path]:
    """Yield the files below the rootdir, without descending into virtual environments or `norecursedirs`."""
    patterns = config.getini("norecursedirs")

    def is_ignored(name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in patterns)

    for folder, subfolders, file_names in os.walk(config.rootpath):
        if "pyvenv.cfg" in file_names:
            subfolders.clear()
        subfolders[:] = sorted(name for name in subfolders if not is_ignored(name))
        for name in sorted(file_names):
            yield Path(folder, name)
