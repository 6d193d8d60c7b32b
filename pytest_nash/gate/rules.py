"""The two rules that turn an interval into a verdict."""

import math
from bisect import bisect_left
from collections.abc import Callable

from scipy.special import ndtri, stdtrit

from pytest_nash.core.results import Estimate, Verdict
from pytest_nash.gate.intervals import Forecast

ROUNDING = 1e-9
MOST_NEEDED = 100_000


def critical(chance: float, count: int | None = None) -> float:
    """How many standard errors of harm noise alone passes with this chance; more if they come from a small count."""
    return float(ndtri(1 - chance) if count is None else stdtrit(max(1, count - 1), 1 - chance))


def against_baseline(harm: Estimate, tolerance: float, noise: float = 0.0) -> Verdict:
    """`harm` is how much worse the run is than its baseline, and `noise` the most that chance could make it."""
    if harm.high <= tolerance + ROUNDING:
        return "pass"
    return "fail" if harm.value > max(tolerance + ROUNDING, noise) and harm.low > 0 else "inconclusive"


def against_floor(measured: Estimate, floor: float, strict: bool) -> Verdict:
    if measured.low >= floor - ROUNDING:
        return "pass"
    return "fail" if (measured.value if strict else measured.high) < floor - ROUNDING else "inconclusive"


def shifted(estimate: Estimate, by: float, sign: int = 1) -> Estimate:
    """`by + sign * estimate`."""
    low, high = sorted((by + sign * estimate.low, by + sign * estimate.high))
    return Estimate(by + sign * estimate.value, low, high)


def count_needed(count: int, decides: Callable[[float], bool]) -> int | None:
    """The rows or rounds, in all, that would decide if the estimate stayed. `decides` takes a multiple of `count`."""
    counts = range(count + 1, max(MOST_NEEDED, 2 * count))
    place = bisect_left(counts, True, key=lambda total: decides(total / count))
    return counts[place] if place < len(counts) else None


def needed_against_baseline(harm: Forecast, tolerance: float, noise: float, count: int) -> int | None:
    def decides(times: float) -> bool:
        return against_baseline(harm(times), tolerance, noise / math.sqrt(times)) != "inconclusive"

    return count_needed(count, decides)


def needed_against_floor(measured: Forecast, floor: float, count: int) -> int | None:
    return count_needed(count, lambda times: against_floor(measured(times), floor, False) != "inconclusive")
