"""GitHub Actions' annotations and job summary."""

import os
from pathlib import Path

from pytest_nash.core.text import sanitize
from pytest_nash.report import markdown
from pytest_nash.report.run import Run

LEVELS = {"fail": "error", "error": "error", "inconclusive": "warning", "new": "notice"}
SPECIAL_IN_MESSAGE = "%\n"
SPECIAL_IN_PROPERTY = "%\n:,"


def annotations(run: Run, root: Path) -> list[str]:
    """Return the workflow commands that annotate a run, or an empty list outside GitHub Actions.

    The worst results come first, as GitHub shows only the first ten annotations of each level.
    """
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return []
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    lines = [_command("error", problem, title="pytest-nash") for problem in run.problems]
    for result in run.worst_first:
        level = LEVELS.get(result["verdict"])
        if level is None:
            continue
        file = Path(result["file"])
        if file.is_relative_to(workspace):
            file = file.relative_to(workspace)
        title = f"{result['kind']}[{result['variant']}]: {result['verdict']}"
        lines.append(_command(level, result["message"], file=file.as_posix(), line="1", title=title))
    return lines


def append_job_summary(run: Run) -> None:
    """Add the run's summary to GitHub's job summary, if there is one."""
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if path:
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(f"\n{markdown.summary(run)}")


def _command(level: str, message: str, **properties: str) -> str:
    """Return a workflow command, as in "::error title=pytest-nash::the message"."""
    listed = ",".join(f"{key}={_escape(value, SPECIAL_IN_PROPERTY)}" for key, value in properties.items())
    return f"::{level} {listed}::{_escape(message, SPECIAL_IN_MESSAGE)}"


def _escape(text: str, special: str) -> str:
    """Sanitize the text, and percent-encode its special characters."""
    return "".join(f"%{ord(char):02X}" if char in special else char for char in sanitize(text))
