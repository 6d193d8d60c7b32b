"""Suites that a run was meant to gate, and did not."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import pytest

from pytest_nash.plugin import options
from pytest_nash.suite.discovery import is_nearly_suite, is_suite, not_collected

MAX_FILES = 20_000  # the most that are searched for a suite
NAMED_FILES = 3  # the most that a message lists


class NearlySuite(pytest.File):
    """A file that looks meant as a suite, but is not one. It is collected only when the command line names a model."""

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
    settings = options.settings(config)
    files = list(islice(_project_files(config), MAX_FILES))
    for file in files:
        if is_nearly_suite(file):
            return not_collected(settings.shown(file))
    suites = [settings.shown(file) for file in files if is_suite(file)]
    if not suites:
        return "No suite was found. Name a folder of them, or write one with `nash init`."
    named = ", ".join(suites[:NAMED_FILES])
    if len(suites) > NAMED_FILES:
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
