"""Suites that a run was meant to gate, and did not."""

import os
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import pytest

from pytest_nash.plugin import options
from pytest_nash.suite.discovery import is_nearly_suite, is_suite, not_collected

MAX_FILES = 20_000  # that are looked at
NAMED_FILES = 3


class NearlySuite(pytest.File):
    """Collected only when the command line names a model."""

    def collect(self) -> list[pytest.Item]:
        message = not_collected((settings := options.settings(self.config)).shown(self.path))
        if settings.strict:
            raise self.CollectError(message)
        self.warn(pytest.PytestCollectionWarning(message))
        return []


def no_gate_ran(config: pytest.Config) -> str:
    """With the likeliest cause."""
    shown, files = options.settings(config).shown, list(islice(_files(config), MAX_FILES))
    if nearly := next(filter(is_nearly_suite, files), None):
        cause = not_collected(shown(nearly))
    elif suites := [shown(file) for file in files if is_suite(file)]:
        named = ", ".join(suites[:NAMED_FILES]) + (", ..." if len(suites) > NAMED_FILES else "")
        cause = f"The paths, `testpaths` or the selection left out {named}. Name the suites on the command line."
    else:
        cause = "No suite was found. Name a folder of them, or write one with `nash init`."
    return f"a model is named, but no gate ran. {cause}"


def _files(config: pytest.Config) -> Iterator[Path]:
    unwanted = config.getini("norecursedirs")
    for folder, folders, names in os.walk(config.rootpath):
        if "pyvenv.cfg" in names:
            folders.clear()
        folders[:] = sorted(name for name in folders if not any(fnmatch(name, pattern) for pattern in unwanted))
        yield from (Path(folder, name) for name in sorted(names))
