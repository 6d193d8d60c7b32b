"""GitHub Actions' annotations and job summary."""

import os
from pathlib import Path

from pytest_nash.core.text import sanitize
from pytest_nash.report import markdown
from pytest_nash.report.run import Run

LEVELS = {"fail": "error", "error": "error", "inconclusive": "warning", "new": "notice"}


def annotations(run: Run, root: Path) -> list[str]:
    """Workflow commands, worst first, as GitHub shows only the first ten of a level."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return []
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    lines = [_command("error", problem, title="pytest-nash") for problem in run.problems]
    for result in run.worst_first:
        if level := LEVELS.get(result["verdict"]):
            file = Path(result["file"])
            path = file.relative_to(workspace) if file.is_relative_to(workspace) else file
            title = f"{result['kind']}[{result['variant']}]: {result['verdict']}"
            lines.append(_command(level, result["message"], file=path.as_posix(), line="1", title=title))
    return lines


def append_job_summary(run: Run) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(f"\n{markdown.summary(run)}")


def _command(level: str, message: str, **properties: str) -> str:
    def escaped(text: str, special: str) -> str:
        return "".join(f"%{ord(char):02X}" if char in special else char for char in sanitize(text))

    listed = ",".join(f"{key}=" + escaped(value, "%\n:,") for key, value in properties.items())
    return f"::{level} {listed}::" + escaped(message, "%\n")
