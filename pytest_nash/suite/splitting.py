"""A split's rows, from its own file or from a seeded division of the only one."""

import math
from array import array
from functools import lru_cache
from typing import TYPE_CHECKING

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.suite import cells
from pytest_nash.suite.rows import Rows
from pytest_nash.suite.schema import Split, Suite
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
    return (entry for entry, taken in zip(source.rows("train", suite.columns), chosen, strict=False) if taken)


def notice(suite: Suite, source: Source) -> str | None:
    """For a division that the suite does not spell out."""
    if (plan := _plan(suite, source)) is None or plan.validation:
        return None
    train, validation = (int((_assigned(suite, source) == index).sum()) for index in range(len(SPLITS)))
    return (
        f"{source.files['train'].name} is the only file, so it was split by seed {plan.seed}: "
        f"{validation:,} rows for validation and {train:,} for training"
    )


def _plan(suite: Suite, source: Source) -> Split | None:
    """A folder that has its own validation file keeps it."""
    if "validation" not in source.files:
        return suite.spec.data.split or Split()
    return None if source.kind in ("dir", "sample") else suite.spec.data.split


@lru_cache(maxsize=16)
def _assigned(suite: Suite, source: Source) -> "NDArray[uint8]":
    """For each row, the index of its split."""
    import numpy as np

    plan = _plan(suite, source)
    assert plan is not None
    every = source.rows("train", suite.columns)
    order = np.argsort(array("Q", (int(digest([plan.seed, cells.key(row)]), 16) for _, row in every)), kind="stable")
    count = plan.validation or min(MOST_VALIDATION, math.ceil(VALIDATION_SHARE * len(order)))
    if len(order) <= count:
        remedy = f"Lower `data.split.validation` in {suite.path}" if plan.validation else "Add more"
        raise NashError(f"{source.files['train']} has only {len(order)} row(s), too few to split. {remedy}.")
    assigned = np.full(len(order), LEFT_OUT, np.uint8)
    assigned[order[:count]] = SPLITS.index("validation")
    assigned[order[count:][: plan.train]] = SPLITS.index("train")
    return assigned
