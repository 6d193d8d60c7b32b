"""Importing nltk without its optional packages, whose import takes a third of a run against a server or a program."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

OPTIONAL = ("scipy", "sklearn")
UNLOADED_AFTERWARDS = ("nltk", "rouge_score")


@contextmanager
def light_nltk() -> Iterator[None]:
    """Hide nltk's optional packages from the imports in the block.

    The modules imported this way leave `sys.modules` afterwards, so any other importer gets a complete nltk.
    """
    modules: dict[str, Any] = sys.modules
    before = set(modules)
    hidden = [name for name in OPTIONAL if name not in before]
    for name in hidden:
        modules[name] = None  # makes its import raise ImportError, which nltk expects
    try:
        yield
    finally:
        for name in set(modules) - before:
            package = name.partition(".")[0]
            if name in hidden or package in UNLOADED_AFTERWARDS:
                del modules[name]
