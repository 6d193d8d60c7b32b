import ast
from dataclasses import replace

import pytest

from pytest_nash.core.decoding import Decoding
from pytest_nash.inference import cache_keys
from pytest_nash.inference.cache_keys import PACKAGE, PREDICTION_CODE, PRUNING_CODE, behaviour, source_hash
from pytest_nash.suite.schema.suite import Suite

# What cached work imports, but whose code cannot change it: messages, plumbing, and settings that are in the key.
INERT = {
    *(f"core/{name}.py" for name in ("decoding", "digest", "environment", "errors", "hooks", "model", "progress")),
    *(f"core/{name}.py" for name in ("entailment", "metric", "recipe", "results", "secrets", "service", "text")),
    *(f"hardware/{name}.py" for name in ("halving", "latency", "memory", "processes", "tensor_memory", "transfer")),
    *("hardware/device.py", "hardware/threads.py"),  # what they find is in the key itself
    *(f"store/{name}.py" for name in ("atomic", "cache", "http", "migrate", "network", "pointers")),
    *("config/raw_options.py", "inference/cache_keys.py"),
    *("core/example.py", "suite/schema/suite.py", "suite/schema/types.py"),
    "inference/steps.py",  # a strategy's answers are never cached
    *("suite/recorded_rows.py", "suite/sources.py"),  # nor are recorded outputs
}


def imported_files(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pytest_nash."):
            path = PACKAGE.joinpath(*node.module.split(".")[1:])
            yield from [path / f"{name.name}.py" for name in node.names] if path.is_dir() else [path.with_suffix(".py")]


@pytest.mark.parametrize("patterns", [PREDICTION_CODE, PRUNING_CODE])
def test_a_key_covers_all_the_code_that_its_work_imports(patterns):
    assert source_hash(*patterns)
    hashed = {file for pattern in patterns for file in PACKAGE.glob(pattern)}
    others = {own.relative_to(PACKAGE).as_posix() for file in hashed for own in set(imported_files(file)) - hashed}
    assert others - INERT == set()


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(FileNotFoundError, match=r"moved\.py"):
        cache_keys.source_hash("backends/moved.py")


def test_a_key_follows_behaviour_and_not_comments():
    plain = behaviour(b"def f(x):\n    return x + 1\n")
    assert behaviour(b'"""About."""\n\ndef f(x: int) -> int:\n    """Adds."""\n    return (x+1)  # one\n') == plain
    assert behaviour(b"from moved import y\n\ndef f(x):\n    return x + 1\n") == plain
    assert behaviour(b"def f(x):\n    return x + 2\n") != plain


@pytest.mark.shallow
def test_a_changed_decoding_default_is_not_served_from_the_cache(project, monkeypatch):
    before = project.quality("--sparsity=0").results[0]["metrics"]
    changed = project.path / "cache/outputs"
    entries, unchanged = len(list(changed.iterdir())), {"max_new_tokens": 6}
    monkeypatch.setattr(Suite, "decoding", replace(Decoding(**unchanged), no_repeat_ngram_size=1))
    monkeypatch.setattr(Suite, "changed_decoding", unchanged)
    assert project.quality("--sparsity=0").results[0]["metrics"] != before
    assert len(list(changed.iterdir())) == 2 * entries
