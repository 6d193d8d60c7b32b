"""The slices of a quality item's rows. They are checked one by one, as a mean can hide a slice that broke."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_nash.core.check import Check

Slices = Mapping[str, Sequence[int]]  # each slice's row numbers


def of(names: Sequence[str]) -> Slices:
    """Group the row numbers by each row's slice name, sorted by name. A row with an empty name is in no slice."""
    found: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        if name:
            found.setdefault(name, []).append(row)
    return dict(sorted(found.items()))


def gathered(checks: Sequence[Check], count: int) -> list[Check]:
    """Return the checks that failed, or else those for review, or else one check for all `count` slices.

    `checks` must be sorted with the worst first.
    """
    failed = [check for check in checks if check.verdict == "fail"]
    if failed:
        return failed
    for_review = [check for check in checks if check.review]
    if for_review:
        return for_review
    for check in checks:
        if check.verdict == "inconclusive":
            return [replace(check, message=f"not every slice is decided; the worst is {check.message}")]
    return [Check("max_slice_drop", "pass", f"all {count} slices held")]
