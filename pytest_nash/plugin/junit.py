"""What JUnit XML needs beyond pytest's own outcomes."""

from collections.abc import Sequence

import pytest

from pytest_nash.core.results import ResultRow, is_measured, is_scored, is_timed


def properties(row: ResultRow) -> list[tuple[str, object]]:
    values: dict[str, object] = {"verdict": row["verdict"]}
    values |= {f"data.{key}": value for key, value in (row["data"] or {}).items()}
    values["sparsity"] = row["sparsity"] and row["sparsity"]["achieved"]
    for name, metric in row["metrics"].items() if is_scored(row) else ():
        values |= {
            f"{name}.dense": metric["dense"],
            f"{name}.pruned": metric["pruned"],
            f"{name}.retention": metric["retention"],
        }
    if is_timed(row):
        values["speedup"] = row["speedup"] and row["speedup"]["value"]
        values |= {f"latency_s.{role}": seconds for role, seconds in row["latency_s"].items()}
        values |= {f"peak_memory_bytes.{role}": size for role, size in (row.get("peak_memory_bytes") or {}).items()}
    for key, limit in row.get("limits", {}).items() if is_measured(row) else ():
        values |= {f"{key}.{name}": value for name, value in limit.items()}
    return [(f"nash.{key}", value) for key, value in values.items() if value is not None]


def report_problems(config: pytest.Config, problems: Sequence[str]) -> None:
    """A failure that is no item's becomes a failed case, or the XML would be green beside a red exit code."""
    manager = config.pluginmanager
    terminal = manager.get_plugin("terminalreporter")
    report = pytest.TestReport("nash::run", ("nash", None, "run"), {}, "failed", "\n".join(problems), "call")
    manager.subset_hook_caller("pytest_runtest_logreport", [terminal] if terminal else [])(report=report)
