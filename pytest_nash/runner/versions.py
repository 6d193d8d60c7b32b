"""The code that a result came from."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from pytest_nash.core.version import VERSION

LIBRARIES = ("torch", "transformers", "tokenizers")
PACKAGE = Path(__file__).parents[1]


@cache
def versions(runtime: str | None = None) -> dict[str, str]:
    names = (*LIBRARIES, "ctranslate2") if runtime == "ctranslate2" else LIBRARIES
    return {"pytest-nash": VERSION} | {name: metadata.version(name) for name in names}


@cache
def source_hash(*patterns: str) -> str:
    """An install from git changes without a new version number, so cache keys hash the code too."""
    content = hashlib.sha256()
    for file in sorted(file for pattern in patterns for file in PACKAGE.glob(pattern)):
        content.update(file.read_bytes())
    return content.hexdigest()
