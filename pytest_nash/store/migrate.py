"""Bringing a stored file up to date as it is loaded. Every reader calls `load`, and then knows today's form alone.

To change a format, raise its number in `FORMATS`, add a step to `UPGRADES` that converts the previous format,
and add a fixture to `tests/formats/`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pytest_nash.core.errors import NashError
from pytest_nash.store import baseline_format_1

Document = dict[str, Any]
Stored = Literal["baseline", "latency table", "results", "history", "model", "search"]

# The formats that are written.
FORMATS: dict[Stored, int] = {"baseline": 2, "latency table": 1, "results": 1, "history": 1, "model": 1, "search": 1}


class UnknownFormatError(NashError):
    """A file whose format number this release has never written."""


def load(kind: Stored, document: Document, name: Path | str) -> Document:
    """Return a parsed file in today's form. `document` is not modified, and unknown keys are kept.

    A damaged document raises a LookupError, TypeError or AttributeError, which the caller turns into a message.
    """
    file_format = document["format"]
    if file_format not in range(1, FORMATS[kind] + 1):
        raise UnknownFormatError(f"{name} has format {file_format}, not {FORMATS[kind]}. Upgrade pytest-nash.")
    for from_format, upgrade in UPGRADES[kind]:
        if file_format <= from_format:
            document = upgrade(document)
    return document


def _complete_results(results: Document) -> Document:
    return results | {"results": [_complete_row(row) for row in results["results"]]}


def _complete_row(row: Document) -> Document:
    """Add the keys of a result that the first releases did not write."""
    sparsity = row["sparsity"]
    defaults: Document = {"strategy": None, "mode": "pruned" if sparsity else "candidate", "store": False}
    has_failed_check = any(check["verdict"] == "fail" for check in row["checks"])
    defaults["to_accept"] = row["verdict"] in ("new", "fail") or has_failed_check
    if sparsity and "model" in sparsity:
        defaults["model"] = {"folder": sparsity["model"], "fingerprint": None}
    if "tracked" in row:
        held_to = {"baseline": row["tracked"]["baseline"], "floor": None}
        defaults |= {"held_to": held_to, "limits": {}, "change": None}
    if "metrics" in row:
        defaults |= {"looks": [], "chance": None, "slices": {}, "shots_dropped": 0, "unknown_tokens": None, "cost": {}}
        defaults["since_baseline"] = None
    if "speedup" in row:
        defaults["peak_memory_bytes"] = None
    check_defaults = {"needs": None, "remedy": None, "review": False, "improvement": None, "metric": None}
    checks = [_with_defaults(check, check_defaults) for check in row["checks"]]
    return _with_defaults(row, defaults) | {"checks": checks}


def _with_defaults(values: Document, defaults: Document) -> Document:
    return values | {key: default for key, default in defaults.items() if key not in values}


# Each step runs, in this order, on every file whose format is at most its number.
UPGRADES: dict[Stored, list[tuple[int, Callable[[Document], Document]]]] = {
    "baseline": [(1, baseline_format_1.upgraded)],
    "latency table": [],
    "results": [(1, _complete_results)],
    "history": [],
    "model": [],
    "search": [],
}
