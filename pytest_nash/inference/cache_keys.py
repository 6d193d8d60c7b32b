"""The code and libraries that cached work came from, as parts of its key."""

import ast
import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from pytest_nash.core.version import VERSION

PACKAGE = Path(__file__).parents[1]
# Whole folders are named, so that a new file cannot be forgotten.
GENERATION_CODE = (
    "backends/ctranslate2/*.py",
    "backends/native/*.py",
    "backends/transformers/*.py",
    "loading/*.py",
    "models/**/*.py",
    "core/audio.py",
    "core/chat.py",
    "core/families.py",
    "core/json_values.py",
    "core/reasoning.py",
    "core/shape.py",
    "core/tool_calls.py",
    "hardware/arithmetic.py",
    "hardware/modes.py",
    "metrics/text.py",
)
PREDICTION_CODE = (
    *GENERATION_CODE,
    "backends/*.py",
    "backends/external/*.py",
    "backends/llama_cpp/*.py",
    "core/decoding.py",
    "core/model.py",
    "inference/generate.py",
)
PRUNING_CODE = (
    *GENERATION_CODE,
    "pruning/*.py",
    "training/*.py",
    "core/digest.py",
    "core/effort.py",
    "core/latency_table.py",
    "suite/schema/training.py",
)


@cache
def versions(libraries: tuple[str, ...]) -> dict[str, str]:
    """Return the installed versions of this package and of these libraries."""
    return {"pytest-nash": VERSION} | {name: metadata.version(name) for name in libraries}


@cache
def source_hash(*patterns: str) -> str:
    """Hash the code in these files of the package, as an install from git can change without a new version number."""
    content = hashlib.sha256()
    for pattern in patterns:
        files = sorted(PACKAGE.glob(pattern))
        if not files:
            raise FileNotFoundError(f"a cache key needs {PACKAGE / pattern}, which matches no file")
        for file in files:
            content.update(behaviour(file.read_bytes()).encode())
    return content.hexdigest()


def behaviour(source: bytes) -> str:
    """Return the code without its comments, docstrings, layout, module-level imports and functions' annotations."""
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(tree)
