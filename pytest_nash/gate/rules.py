"""The rules that turn an interval into a verdict."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from pytest_nash.core.check import Check, Verdict
from pytest_nash.core.estimate import Estimate
from pytest_nash.gate.intervals import Forecast

ROUNDING = 1e-9  # slack for floating-point error
MAX_NEEDED = 100_000  # the rows or rounds at which `count_needed` gives up
# An undecided gate needs review unless its interval rules out harm of this many times its limit.
FAR = 3
# The chance of a false alarm is divided among this many tests, however many the run has.
# So a test's verdict never depends on which other tests run.
TESTS_IN_A_RUN = 10


def critical(chance: float, count: int | None = None) -> float:
    """Return the critical value: the number of standard errors that noise alone exceeds with this chance.

    If the standard error itself comes from a small `count` of values, the larger value of Student's t is used.
    """
    from scipy.special import ndtri, stdtrit

    if count is None:
        return float(ndtri(1 - chance))
    return float(stdtrit(max(1, count - 1), 1 - chance))


def against_baseline(harm: Estimate, tolerance: float, noise: float = 0.0) -> Verdict:
    """Judge how much worse a run is than its baseline. `noise` is the most harm that chance may explain."""
    if harm.high <= tolerance + ROUNDING:
        return "pass"
    if harm.value > max(tolerance + ROUNDING, noise) and harm.low > 0:
        return "fail"
    return "inconclusive"


def may_hide_harm(harm: Estimate, tolerance: float) -> bool:
    """Tell whether an undecided gate needs review: its harm is likely past the limit, or may be far past it."""
    return against_baseline(harm, tolerance) == "fail" or harm.high > FAR * tolerance + ROUNDING


def for_review(check: Check, is_red: bool) -> Check:
    """Mark an undecided check as one that a person must look at. With `is_red`, as in strict mode, it fails."""
    return replace(check, verdict="fail" if is_red else "inconclusive", review=True)


def against_floor(measured: Estimate, floor: float, strict: bool) -> Verdict:
    """Judge a figure against its floor.

    A failure needs the whole interval to be below the floor or, in strict mode, only the estimate.
    """
    if measured.low >= floor - ROUNDING:
        return "pass"
    best_case = measured.value if strict else measured.high
    return "fail" if best_case < floor - ROUNDING else "inconclusive"


def shifted(estimate: Estimate, by: float, sign: int = 1) -> Estimate:
    """Return `by + sign * estimate`."""
    low, high = sorted((by + sign * estimate.low, by + sign * estimate.high))
    return Estimate(by + sign * estimate.value, low, high)


def count_needed(count: int, decides: Callable[[float], bool]) -> int | None:
    """Return the total rows or rounds that would decide a gate if its estimate held, or None if no number would.

    `decides(k)` tells whether k times `count` would decide the gate.
    """
    counts = range(count + 1, max(MAX_NEEDED, 2 * count))
    place = bisect_left(counts, True, key=lambda total: decides(total / count))
    return counts[place] if place < len(counts) else None


def needed_against_baseline(harm: Forecast, tolerance: float, noise: float, count: int) -> int | None:
    """Return the total rows or rounds that would decide a comparison with a baseline, or None."""

    def decides(times: float) -> bool:
        return against_baseline(harm(times), tolerance, noise / math.sqrt(times)) != "inconclusive"

    return count_needed(count, decides)


def needed_against_floor(measured: Forecast, floor: float, count: int) -> int | None:
    """Return the total rows or rounds that would decide a comparison with a floor, or None."""
    return count_needed(count, lambda times: against_floor(measured(times), floor, strict=False) != "inconclusive")
