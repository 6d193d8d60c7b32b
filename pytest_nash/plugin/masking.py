"""Keep secrets out of what pytest itself shows of a gate: tracebacks, captured output, and stored baselines."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_nash.core import secrets, stored_secrets
from pytest_nash.core.text import visible


def mask_report(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Mask the secrets in a report. A traceback is replaced by plain text only if something in it must be hidden."""

    def safe(text: str) -> str:
        return visible(secrets.masked_message(text))

    if report.failed and safe(report.longreprtext) != report.longreprtext:
        report.longrepr = safe(report.longreprtext)
    report.sections = [(title, secrets.masked(text)) for title, text in report.sections]


def exposed_baselines(folder: Path, suite: str) -> list[Path]:
    """Return the model folders in which a baseline of the suite holds a secret, and mask those secrets from now on.

    Every model's baselines are read, as an item's message may quote any of them.
    """
    files: list[Path] = []
    for model_folder in folder.glob("*"):
        files += (model_folder / suite).glob("*.json")
    exposed = []
    for file in sorted(files):
        # A damaged file is left for its own item to report.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            content = json.loads(file.read_bytes())
            model_folder = file.parents[1]
            if stored_secrets.remember_baseline(content, model_folder.name):
                exposed.append(model_folder)
    return list(dict.fromkeys(exposed))
