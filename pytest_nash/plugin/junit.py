"""Additions to pytest's JUnit XML: each result's figures, and the failures that belong to no test."""

from collections.abc import Sequence

import pytest

from pytest_nash.core.results import ResultRow, is_measured, is_scored, is_timed


def properties(row: ResultRow) -> list[tuple[str, object]]:
    """Return a result's figures as JUnit properties. A figure with no value is left out."""
    values: dict[str, object] = {"verdict": row["verdict"]}
    if row["data"]:
        for key, value in row["data"].items():
            values[f"data.{key}"] = value
    if row["sparsity"]:
        values["sparsity"] = row["sparsity"]["achieved"]
    if is_scored(row):
        for name, metric in row["metrics"].items():
            values[f"{name}.dense"] = metric["dense"]
            values[f"{name}.pruned"] = metric["pruned"]
            values[f"{name}.retention"] = metric["retention"]
    if is_timed(row):
        if row["speedup"]:
            values["speedup"] = row["speedup"]["value"]
        for role, seconds in row["latency_s"].items():
            values[f"latency_s.{role}"] = seconds
        peak_memory = row["peak_memory_bytes"] or {}
        for role, size in peak_memory.items():
            values[f"peak_memory_bytes.{role}"] = size
    if is_measured(row):
        for key, limit in row["limits"].items():
            for name, value in limit.items():
                values[f"{key}.{name}"] = value
    return [(f"nash.{key}", value) for key, value in values.items() if value is not None]


def report_problems(config: pytest.Config, problems: Sequence[str]) -> None:
    """Report the failures that belong to no item as one failed case, or the XML would pass while the run fails."""
    report = pytest.TestReport(
        nodeid="nash::run",
        location=("nash", None, "run"),
        keywords={},
        outcome="failed",
        longrepr="\n".join(problems),
        when="call",
    )
    # Send the report to every plugin but the terminal's, so that it is not counted as a test there.
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    left_out = [terminal] if terminal else []
    log_report = config.pluginmanager.subset_hook_caller("pytest_runtest_logreport", left_out)
    log_report(report=report)
