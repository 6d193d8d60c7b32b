"""The code that a result came from."""

import ast
import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from pytest_nash.core.version import VERSION

LIBRARIES = ("torch", "transformers", "tokenizers")
PACKAGE = Path(__file__).parents[1]
GENERATION_CODE = (
    *(f"models/{name}.py" for name in ("attention", "checkpoint", "operations", "saving", "surgery", "view")),
    *("core/shape.py", "models/architectures/*.py"),
    *("backends/generation.py", "backends/transformers_runtime.py", "backends/native/*.py"),
)
READING_CODE = (
    *GENERATION_CODE,
    *("models/to_ctranslate2.py", "models/padding.py", "models/shortlist.py"),
    *("backends/ctranslate2_runtime.py", "backends/seq2seq.py", "metrics/registry.py"),
)
PRUNING_CODE = (
    *GENERATION_CODE,
    *("core/digest.py", "core/effort.py", "core/latency_table.py", "suite/schema/training.py"),
    *("pruning/*.py", "training/*.py"),
)


@cache
def versions(runtime: str | None = None) -> dict[str, str]:
    names = (*LIBRARIES, "ctranslate2") if runtime == "ctranslate2" else LIBRARIES
    return {"pytest-nash": VERSION} | {name: metadata.version(name) for name in names}


@cache
def source_hash(*patterns: str) -> str:
    """An install from git changes without a new version number, so cache keys hash the code too."""
    content = hashlib.sha256()
    for pattern in patterns:
        if not (files := sorted(PACKAGE.glob(pattern))):
            raise FileNotFoundError(f"a cache key needs {PACKAGE / pattern}, which matches no file")
        for file in files:
            content.update(behaviour(file.read_bytes()).encode())
    return content.hexdigest()


def behaviour(source: bytes) -> str:
    """The code without its comments, docstrings, layout and functions' annotations."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(tree)
