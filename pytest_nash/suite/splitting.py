"""Reading a split's rows: from its own file or, if there is only one file, from a seeded division of that file."""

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

# The size of the validation split, if the suite does not give it.
VALIDATION_SHARE = 0.2
MAX_VALIDATION_ROWS = 2000
# The codes that say where a row goes.
TRAIN = SPLITS.index("train")
VALIDATION = SPLITS.index("validation")
LEFT_OUT = len(SPLITS)


def rows(suite: Suite, source: Source, split: str) -> Rows:
    """Return an iterator over a split's rows, each with its place."""
    if _plan(suite, source) is None:
        return source.rows(split, suite.columns)
    in_split = _split_codes(suite, source) == SPLITS.index(split)
    all_rows = source.rows(source.split_to_divide, suite.columns)
    return (placed_row for placed_row, is_taken in zip(all_rows, in_split, strict=False) if is_taken)


def undivided_rows(suite: Suite, source: Source) -> Rows:
    """Return an iterator over the validation rows or, if they come from dividing a file, over that whole file."""
    split = "validation" if _plan(suite, source) is None else source.split_to_divide
    return source.rows(split, suite.columns)


def notice(suite: Suite, source: Source) -> str | None:
    """Return a notice if a file was divided, and the suite does not say how many rows are for validation."""
    plan = _plan(suite, source)
    if plan is None or plan.validation:
        return None
    codes = _split_codes(suite, source)
    train_count = int((codes == TRAIN).sum())
    validation_count = int((codes == VALIDATION).sum())
    return (
        f"there is no validation file, so {source.name(source.split_to_divide)} was split by seed {plan.seed}: "
        f"{validation_count:,} rows for validation and {train_count:,} for training"
    )


def _plan(suite: Suite, source: Source) -> Split | None:
    """Return how to divide the source's file, or None if each split is read from its own file.

    A source with no validation file is always divided. One that has such a file follows `data.split`, except for a
    folder or the bundled sample, which is divided only if it has no training file and the suite splits per slice.
    """
    split = suite.spec.data.split
    if "validation" not in source.files:
        return split or Split()
    if split and split.per_slice and "train" not in source.files:
        return split
    if source.kind in ("dir", "sample"):
        return None
    return split


@lru_cache(maxsize=16)
def _split_codes(suite: Suite, source: Source) -> "NDArray[uint8]":
    """Return TRAIN, VALIDATION or LEFT_OUT for each row. The rows with the lowest seeded hashes are for validation."""
    import numpy as np

    plan = _plan(suite, source)
    assert plan is not None
    slice_numbers: dict[str, int] = {}  # by name. Unless the split is per slice, the only name is empty
    row_hashes = array("Q")
    row_slices = array("I")
    for place, row in source.rows(source.split_to_divide, suite.columns):
        seeded_hash = digest([plan.seed, cells.key(row)])
        row_hashes.append(int(seeded_hash, 16))
        name = cells.slice_name(suite, row, place) if plan.per_slice else ""
        row_slices.append(slice_numbers.setdefault(name, len(slice_numbers)))
    if not slice_numbers:  # a file with no rows must reach the error below
        slice_numbers[""] = 0

    shuffled = np.argsort(row_hashes, kind="stable")  # the rows' positions, lowest hash first
    codes = np.full(len(row_hashes), LEFT_OUT, np.uint8)
    for name, slice_number in slice_numbers.items():
        in_slice = np.asarray(row_slices)[shuffled] == slice_number
        positions = shuffled[in_slice]
        validation_count = plan.validation or min(MAX_VALIDATION_ROWS, math.ceil(VALIDATION_SHARE * len(positions)))
        if len(positions) <= validation_count:
            remedy = f"Lower `data.split.validation` in {suite.path}" if plan.validation else "Add more"
            where = f"The slice '{name}' of {source.origin}" if name else source.files[source.split_to_divide][0]
            raise NashError(f"{where} has only {len(positions)} row(s), too few to split. {remedy}.")
        codes[positions[:validation_count]] = VALIDATION
        remaining = positions[validation_count:]
        codes[remaining[: plan.train]] = TRAIN  # all of them if `plan.train` is None
    return codes
