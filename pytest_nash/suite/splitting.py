"""A split's rows, from its own file or from a seeded division of the only one."""

import math
from array import array
from functools import lru_cache
from typing import TYPE_CHECKING

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.suite import cells
from pytest_nash.suite.files.rows import Rows
from pytest_nash.suite.schema.data import Split
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.sources import SPLITS, Source

if TYPE_CHECKING:
    from numpy import uint8
    from numpy.typing import NDArray

VALIDATION_SHARE, MOST_VALIDATION = 0.2, 2000
LEFT_OUT = len(SPLITS)


def rows(suite: Suite, source: Source, split: str) -> Rows:
    if _plan(suite, source) is None:
        return source.rows(split, suite.columns)
    chosen = _assigned(suite, source) == SPLITS.index(split)
    return (entry for entry, taken in zip(source.rows(source.whole, suite.columns), chosen, strict=False) if taken)


def notice(suite: Suite, source: Source) -> str | None:
    """For a division that the suite does not spell out."""
    if (plan := _plan(suite, source)) is None or plan.validation:
        return None
    train, validation = (int((_assigned(suite, source) == index).sum()) for index in range(len(SPLITS)))
    return (
        f"there is no validation file, so {source.name(source.whole)} was split by seed {plan.seed}: "
        f"{validation:,} rows for validation and {train:,} for training"
    )


def _plan(suite: Suite, source: Source) -> Split | None:
    """A folder that has its own validation file keeps it, unless that is all it has and the split is per slice."""
    split = suite.spec.data.split
    if "validation" not in source.files:
        return split or Split()
    if split and split.per_slice and "train" not in source.files:
        return split
    return None if source.kind in ("dir", "sample") else split


@lru_cache(maxsize=16)
def _assigned(suite: Suite, source: Source) -> "NDArray[uint8]":
    """For each row, the index of its split."""
    import numpy as np

    plan = _plan(suite, source)
    assert plan is not None
    names: dict[str, int] = {}
    hashes, groups = array("Q"), array("I")
    for place, row in source.rows(source.whole, suite.columns):
        hashes.append(int(digest([plan.seed, cells.key(row)]), 16))
        groups.append(names.setdefault(cells.slice_name(suite, row, place) if plan.per_slice else "", len(names)))
    shuffled, assigned = np.argsort(hashes, kind="stable"), np.full(len(hashes), LEFT_OUT, np.uint8)
    for name, group in (names or {"": 0}).items():
        order = shuffled[np.asarray(groups)[shuffled] == group]
        count = plan.validation or min(MOST_VALIDATION, math.ceil(VALIDATION_SHARE * len(order)))
        if len(order) <= count:
            remedy = f"Lower `data.split.validation` in {suite.path}" if plan.validation else "Add more"
            where = f"The slice '{name}' of {source.origin}" if name else source.files[source.whole][0]
            raise NashError(f"{where} has only {len(order)} row(s), too few to split. {remedy}.")
        assigned[order[:count]] = SPLITS.index("validation")
        assigned[order[count:][: plan.train]] = SPLITS.index("train")
    return assigned
