"""The two rules that turn an interval into a verdict."""

import math

from scipy.special import ndtri, stdtrit

from pytest_nash.core.results import Estimate, Verdict

ROUNDING = 1e-9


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


def more_needed(estimate: Estimate, margin: float, count: int, unit: str) -> str:
    """What would shrink the interval's half-width to `margin`, as it falls with the root of the count."""
    half_width = (estimate.high - estimate.low) / 2
    if margin <= half_width / 30:
        return f"it lies too near the limit for more {unit} to decide"
    return f"about {max(1, math.ceil(count * (half_width / margin) ** 2) - count):,} more {unit} would decide"


def undecided(harm: Estimate, tolerance: float, noise: float, count: int, unit: str, form: str) -> str:
    """Why a gate against a baseline is inconclusive, and what would settle it."""
    half_width = (harm.high - harm.low) / 2
    detectable = max(noise, half_width)
    margin = harm.value * half_width / detectable if harm.value > tolerance else tolerance - harm.value
    needed = more_needed(harm, margin, count, unit)
    return f"{count} {unit} can detect a change of {max(tolerance, detectable):{form}}; {needed}"
