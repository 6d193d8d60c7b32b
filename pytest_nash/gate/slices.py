"""A quality item slice by slice, as a mean hides what breaks first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from pytest_nash.core.results import Check
from pytest_nash.gate import intervals
from pytest_nash.gate.quality_record import Quality

T = TypeVar("T")
Slices = Mapping[str, Sequence[int]]  # each one's row numbers


def of(names: Sequence[str]) -> Slices:
    found: dict[str, list[int]] = {name: [] for name in sorted(set(filter(None, names)))}
    for row, name in enumerate(names):
        found.get(name, []).append(row)
    return found


def part(values: Sequence[T], rows: Sequence[int]) -> list[T]:
    return [values[row] for row in rows]


def summary(run: Quality, old: Quality | None, slices: Slices, chances: Mapping[str, float]) -> dict[str, Any]:
    def figures(name: str, rows: Sequence[int]) -> dict[str, Any]:
        dense, pruned = (intervals.score(part(side.score, rows)) for side in (run.dense, run.pruned))
        stored = old.only(part(run.keys, rows)).pruned.score if old else []
        return {
            "examples": len(rows),
            "dense": dense.value,
            "pruned": pruned.value,
            "dense_interval": dense.interval,
            "pruned_interval": pruned.interval,
            "baseline": fmean(stored) if stored else None,
            "chance": chances[name] if run.metric == "accuracy" else None,
        }

    return {name: figures(name, rows) for name, rows in slices.items()}


def gathered(checks: Sequence[Check], count: int) -> list[Check]:
    """Every failure, or else one line for all. The checks come worst first."""
    if failed := [check for check in checks if check.verdict == "fail"]:
        return failed
    if undecided := [check for check in checks if check.verdict == "inconclusive"]:
        return [replace(undecided[0], message=f"not every slice is decided; the worst is {undecided[0].message}")]
    return [Check("max_slice_drop", "pass", f"all {count} slices held")]
