"""A quality item slice by slice, as a mean hides what breaks first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_nash.core.results import Check

Slices = Mapping[str, Sequence[int]]  # each one's row numbers


def of(names: Sequence[str]) -> Slices:
    found: dict[str, list[int]] = {name: [] for name in sorted(set(filter(None, names)))}
    for row, name in enumerate(names):
        found.get(name, []).append(row)
    return found


def gathered(checks: Sequence[Check], count: int) -> list[Check]:
    """Every failure, or else one line for all. The checks come worst first."""
    if failed := [check for check in checks if check.verdict == "fail"]:
        return failed
    if undecided := [check for check in checks if check.verdict == "inconclusive"]:
        return [replace(undecided[0], message=f"not every slice is decided; the worst is {undecided[0].message}")]
    return [Check("max_slice_drop", "pass", f"all {count} slices held")]
