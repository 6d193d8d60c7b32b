"""What JUnit XML needs beyond pytest's own outcomes."""

from collections.abc import Sequence

import pytest

from pytest_nash.report.run import Row


def properties(result: Row) -> list[tuple[str, object]]:
    values: Row = {"verdict": result["verdict"]} | {f"data.{k}": v for k, v in (result["data"] or {}).items()}
    values["sparsity"] = (result["sparsity"] or {}).get("achieved")
    for name, metric in result.get("metrics", {}).items():
        values |= {f"{name}.{key}": metric[key] for key in ("dense", "pruned", "retention")}
    if speedup := result.get("speedup"):
        values |= {"speedup": speedup["value"]} | {f"latency_s.{k}": v for k, v in result["latency_s"].items()}
    values |= {f"peak_memory_bytes.{k}": v for k, v in (result.get("peak_memory_bytes") or {}).items()}
    return [(f"nash.{key}", value) for key, value in values.items() if value is not None]


def report_problems(config: pytest.Config, problems: Sequence[str]) -> None:
    """A failure that is no item's becomes a failed case, or the XML would be green beside a red exit code."""
    manager = config.pluginmanager
    terminal = manager.get_plugin("terminalreporter")
    report = pytest.TestReport("nash::run", ("nash", None, "run"), {}, "failed", "\n".join(problems), "call")
    manager.subset_hook_caller("pytest_runtest_logreport", [terminal] if terminal else [])(report=report)
