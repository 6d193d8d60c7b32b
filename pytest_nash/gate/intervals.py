"""Seeded, paired intervals."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.results import Estimate

Values = Sequence[float]
Forecast = Callable[[float], Estimate]  # the estimate that so many times the data would give: at 1, the one measured
LEVEL = 0.95
MIN_RESAMPLED_ROWS = 20  # a bootstrap's interval over fewer is too narrow to pass on
RESAMPLES = 4000
BLOCKS = 40  # of resamples, to bound memory
MAX_KEPT_ROWS = 2048
Z = NormalDist().inv_cdf(0.5 + LEVEL / 2)
MAX_RATIO = 1000.0  # stands for an interval with no upper end, which JSON cannot hold
EDGE = 1e-9


def _medians(values: Values, seed: int) -> NDArray[np.float64]:
    """Return the median of each bootstrap resample."""
    medians: NDArray[np.float64] = np.sort(values)[_middle_ranks(len(values), seed)].mean(1)
    return medians


@lru_cache(maxsize=512)
def _middle_ranks(count: int, seed: int) -> NDArray[np.int64]:
    """Return the ranks of the two middle values of each resample."""
    drawn = np.sort(np.random.default_rng(seed).integers(count, size=(RESAMPLES, count)))
    return drawn[:, [(count - 1) // 2, count // 2]]


def _means(*columns: Values) -> list[NDArray[np.float64]]:
    """Return the bootstrap means of each column, over the same resampled rows."""
    table = np.array(columns, dtype=float)
    rows = table.shape[1]
    draws = _draws if rows <= MAX_KEPT_ROWS else _draws.__wrapped__
    sums = np.hstack([table @ draws(rows, block).T for block in range(BLOCKS)])
    return list(sums / rows)


@lru_cache(maxsize=BLOCKS)
def _draws(rows: int, block: int) -> NDArray[np.float64]:
    """Return how often each resample of a block drew each row."""
    drawn = np.random.default_rng(block).integers(rows, size=(RESAMPLES // BLOCKS, rows))
    return np.array([np.bincount(resample, minlength=rows) for resample in drawn], dtype=float)


def _percentiles(value: float, resampled: NDArray[np.float64], level: float = LEVEL) -> Estimate:
    low, high = np.quantile(resampled, [(1 - level) / 2, (1 + level) / 2])
    return Estimate(float(value), float(low), float(high))


def _invert(statistic: Callable[[float], float], value: float, least: float, most: float) -> Estimate:
    """Return the interval of values that a score test does not reject. Its statistic falls as the value rises."""
    from scipy.optimize import brentq

    def end(limit: float, z: float) -> float:
        if abs(limit - value) <= 2 * EDGE or abs(statistic(limit)) <= Z:
            return round(limit)
        start = value + math.copysign(EDGE, limit - value)
        return float(brentq(lambda x: statistic(x) - z, start, limit))

    return Estimate(value, end(least + EDGE, Z), end(most - EDGE, -Z))


def _discordant(new: Values, old: Values) -> tuple[int, int]:
    """Return the number of rows that rose, and the number that fell."""
    pairs = list(zip(new, old, strict=True))
    gained = sum(after > before for after, before in pairs)
    lost = sum(after < before for after, before in pairs)
    return gained, lost


def paired_error(new: Values, old: Values) -> float:
    """Return the standard error of a mean change if each row's sign were chance.

    Unlike a bootstrap's, it holds on few rows, and on scores of 0 or 1.
    """
    return math.dist(new, old) / len(new)


def standard_error(estimate: Estimate, level: float = LEVEL) -> float:
    """Return the standard error that the lower half of an interval implies."""
    return (estimate.value - estimate.low) / NormalDist().inv_cdf(0.5 + level / 2)


def mean(values: Values) -> Estimate:
    return _percentiles(float(np.mean(values)), _means(values)[0])


def mean_difference(new: Values, old: Values) -> Estimate:
    after, before = _means(new, old)
    return _percentiles(float(np.mean(new) - np.mean(old)), after - before)


def mean_ratio(top: Values, bottom: Values) -> Estimate:
    above, below = _means(top, bottom)
    ratios = np.clip(above / np.maximum(below, EDGE), -MAX_RATIO, MAX_RATIO)  # 1 - an error rate can be negative
    return _percentiles(float(np.mean(top) / np.mean(bottom)), ratios)


def change_of_ratio(top: Values, bottom: Values, old_top: Values, old_bottom: Values) -> Estimate:
    """Estimate the factor by which the ratio of two positive means has changed."""
    above, below, old_above, old_below = _means(top, bottom, old_top, old_bottom)
    factor = sum(top) / sum(bottom) / (sum(old_top) / sum(old_bottom))
    return _percentiles(factor, above / below / (old_above / old_below))


def share(values: Values) -> Estimate:
    """Estimate the share of 1s among scores of 0 or 1, by Wilson's score interval."""
    n = len(values)
    value = sum(values) / n
    return _invert(lambda p: (value - p) / math.sqrt(p * (1 - p) / n), value, 0, 1)


def share_difference(new: Values, old: Values, times: float = 1) -> Estimate:
    """Estimate the change of paired scores of 0 or 1 by Tango's score interval, as if on `times` the rows.

    A bootstrap would collapse on few rows.
    """
    n = times * len(new)
    gained, lost = (times * count for count in _discordant(new, old))

    def statistic(delta: float) -> float:
        b = -gained - lost + (2 * n - gained + lost) * delta
        share_lost = (math.sqrt(max(0, b * b + 8 * n * lost * delta * (1 - delta))) - b) / (4 * n)
        variance = n * (2 * share_lost + delta * (1 - delta))
        return (gained - lost - n * delta) / math.sqrt(max(EDGE**2, variance))

    return _invert(statistic, (gained - lost) / n, -1, 1)


def share_ratio(top: Values, bottom: Values, times: float = 1) -> Estimate:
    """Estimate the ratio of two paired shares by Tang's score interval, as if on `times` the rows."""
    n = times * len(top)
    gained, lost = (times * count for count in _discordant(top, bottom))
    above = times * sum(top)
    below = times * sum(bottom)
    either = below + gained

    def statistic(ratio: float) -> float:
        # The likeliest share of lost rows under this ratio is the root of a quadratic.
        a = n * (1 + ratio)
        b = below * ratio**2 - (above + 2 * lost)
        c = lost * (1 - ratio) * either / n
        share_lost = (math.sqrt(max(0, b * b - 4 * a * c)) - b) / (2 * a)
        variance = a * share_lost + either * (ratio - 1)
        return (above - below * ratio) / math.sqrt(max(EDGE**2, variance))

    return _invert(statistic, above / below, 0, MAX_RATIO)


def is_binary(*columns: Values) -> bool:
    """Tell whether every score is 0 or 1. Such scores get score intervals, whichever metric gave them."""
    return all(value in (0, 1) for column in columns for value in column)


def score(values: Values) -> Estimate:
    """Estimate a mean score, by the interval that suits its values."""
    return share(values) if is_binary(values) else mean(values)


def difference(new: Values, old: Values) -> Forecast:
    """Estimate the mean change of paired scores, by the interval that suits their values."""
    return partial(share_difference, new, old) if is_binary(new, old) else narrowing(mean_difference(new, old))


def ratio(top: Values, bottom: Values) -> Forecast:
    """Estimate the ratio of the means of paired scores, by the interval that suits their values."""
    return partial(share_ratio, top, bottom) if is_binary(top, bottom) else narrowing(mean_ratio(top, bottom))


def narrowing(estimate: Estimate) -> Forecast:
    """Return the forecast of an interval whose width falls with the root of the count."""

    def forecast(times: float) -> Estimate:
        low, high = (estimate.value + (end - estimate.value) / math.sqrt(times) for end in estimate.interval)
        return estimate if times == 1 else Estimate(estimate.value, low, high)

    return forecast


def median(values: Values, level: float) -> Estimate:
    return _percentiles(float(np.median(values)), _medians(values, 0), level)


def median_ratio(new: Values, old: Values, level: float) -> Estimate:
    """Estimate the ratio of two medians. Two runs' rounds are not paired, so each is resampled by itself."""
    return _percentiles(float(np.median(new) / np.median(old)), _medians(new, 0) / _medians(old, 1), level)
