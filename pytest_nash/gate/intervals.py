"""Confidence intervals for scores and times. Resampling is seeded, and two models' scores are paired by row."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from pytest_nash.core.estimate import Estimate

Values = Sequence[float]
# `forecast(k)` is the estimate that k times as much data would give, so `forecast(1)` is the measured one.
Forecast = Callable[[float], Estimate]
LEVEL = 0.95
MIN_RESAMPLED_ROWS = 20  # on fewer rows, a bootstrap interval is too narrow to justify a pass
RESAMPLES = 4000
BLOCKS = 40  # resamples are drawn in this many blocks, to bound memory
MAX_RESAMPLED_ROWS = 5000  # beyond them resampling takes seconds, and changes no digit that is shown
MAX_CACHED_ROWS = 2048
Z = NormalDist().inv_cdf(0.5 + LEVEL / 2)
MAX_RATIO = 1000.0  # stands for an interval with no upper end, which JSON cannot hold
EPSILON = 1e-9


def _bootstrap_medians(values: Values, seed: int) -> NDArray[np.float64]:
    """Return the median of each bootstrap resample."""
    medians: NDArray[np.float64] = np.sort(values)[_middle_ranks(len(values), seed)].mean(1)
    return medians


@lru_cache(maxsize=512)
def _middle_ranks(count: int, seed: int) -> NDArray[np.int64]:
    """Return the ranks of the two middle values of each resample."""
    drawn = np.sort(np.random.default_rng(seed).integers(count, size=(RESAMPLES, count)))
    return drawn[:, [(count - 1) // 2, count // 2]]


def _bootstrap_means(*columns: Values) -> list[NDArray[np.float64]]:
    """Return the bootstrap means of each column, over the same resampled rows."""
    table = np.array(columns, dtype=float)
    rows = table.shape[1]
    if rows > MAX_RESAMPLED_ROWS:
        return _normal_means(table)
    draws = _draw_counts if rows <= MAX_CACHED_ROWS else _draw_counts.__wrapped__  # the latter bypasses the cache
    sums = np.hstack([table @ draws(rows, block).T for block in range(BLOCKS)])
    return list(sums / rows)


def _normal_means(table: NDArray[np.float64]) -> list[NDArray[np.float64]]:
    """Return draws of each column's mean from their joint normal distribution, which a large bootstrap has."""
    covariance = np.atleast_2d(np.cov(table, bias=True)) / table.shape[1]
    noise = np.random.default_rng(0).multivariate_normal(np.zeros(len(table)), covariance, RESAMPLES, "ignore")
    return list((table.mean(axis=1) + noise).T)


@lru_cache(maxsize=BLOCKS)
def _draw_counts(rows: int, block: int) -> NDArray[np.float64]:
    """Return how often each resample of a block drew each row."""
    drawn = np.random.default_rng(block).integers(rows, size=(RESAMPLES // BLOCKS, rows))
    return np.array([np.bincount(resample, minlength=rows) for resample in drawn], dtype=float)


def _percentile_interval(value: float, resampled: NDArray[np.float64], level: float = LEVEL) -> Estimate:
    low, high = np.quantile(resampled, [(1 - level) / 2, (1 + level) / 2])
    return Estimate(float(value), float(low), float(high))


def _score_interval(statistic: Callable[[float], float], value: float, lowest: float, highest: float) -> Estimate:
    """Return the interval around `value` that a score test does not reject, between `lowest` and `highest`.

    `statistic` gives the test's z for a hypothesised value, and must fall as that value rises.
    """
    from scipy.optimize import brentq

    def find_end(limit: float, z: float) -> float:
        """Return the point between `value` and `limit` where the statistic is `z`, or the limit if there is none."""
        if abs(limit - value) <= 2 * EPSILON or abs(statistic(limit)) <= Z:
            return round(limit)  # which takes off the EPSILON
        start = value + math.copysign(EPSILON, limit - value)
        return float(brentq(lambda x: statistic(x) - z, start, limit))

    low = find_end(lowest + EPSILON, Z)
    high = find_end(highest - EPSILON, -Z)
    return Estimate(value, low, high)


def count_gained_and_lost(new: Values, old: Values) -> tuple[int, int]:
    """Return the number of rows that rose, and the number that fell."""
    pairs = list(zip(new, old, strict=True))
    gained = sum(after > before for after, before in pairs)
    lost = sum(after < before for after, before in pairs)
    return gained, lost


def paired_error(new: Values, old: Values) -> float:
    """Return the standard error of a mean change, supposing that each row was as likely to rise as to fall.

    Unlike a bootstrap's standard error, this one is valid on few rows, and on scores of 0 or 1.
    """
    return math.dist(new, old) / len(new)


def standard_error(estimate: Estimate, level: float = LEVEL) -> float:
    """Return the standard error that the lower half of an interval implies."""
    return (estimate.value - estimate.low) / NormalDist().inv_cdf(0.5 + level / 2)


def mean(values: Values) -> Estimate:
    """Estimate the mean, with a bootstrap interval."""
    return _percentile_interval(float(np.mean(values)), _bootstrap_means(values)[0])


def skewed_mean(values: Values) -> Estimate:
    """Estimate the mean of values with a long upper tail, on which a bootstrap's upper end is too low.

    The upper end is that of a Bayesian bootstrap with one more row, which lies as far past the largest value as that
    lies past the median.
    """
    measured = mean(values)
    unseen = 2 * max(values) - float(np.median(values))
    distinct, counts = np.unique([*values, unseen], return_counts=True)
    weights = np.random.default_rng(0).dirichlet(counts, RESAMPLES)
    high = float(np.quantile(weights @ distinct, 0.5 + LEVEL / 2))
    return Estimate(measured.value, measured.low, max(measured.high, round(high, 9)))


def mean_difference(new: Values, old: Values) -> Estimate:
    """Estimate the mean of `new` minus the mean of `old`, with a paired bootstrap interval."""
    after, before = _bootstrap_means(new, old)
    return _percentile_interval(float(np.mean(new) - np.mean(old)), after - before)


def mean_ratio(top: Values, bottom: Values) -> Estimate:
    """Estimate the mean of `top` over the mean of `bottom`, with a paired bootstrap interval."""
    top_means, bottom_means = _bootstrap_means(top, bottom)
    ratios = top_means / np.maximum(bottom_means, EPSILON)
    ratios = np.clip(ratios, -MAX_RATIO, MAX_RATIO)  # 1 - an error rate can be negative
    return _percentile_interval(float(np.mean(top) / np.mean(bottom)), ratios)


def change_of_ratio(top: Values, bottom: Values, old_top: Values, old_bottom: Values) -> Estimate:
    """Estimate the factor by which the ratio of two positive means has changed."""
    top_means, bottom_means, old_top_means, old_bottom_means = _bootstrap_means(top, bottom, old_top, old_bottom)
    factor = sum(top) / sum(bottom) / (sum(old_top) / sum(old_bottom))
    resampled = top_means / bottom_means / (old_top_means / old_bottom_means)
    return _percentile_interval(factor, resampled)


def share(values: Values) -> Estimate:
    """Estimate the share of 1s among scores of 0 or 1, by Wilson's score interval."""
    n = len(values)
    value = sum(values) / n
    return _score_interval(lambda p: (value - p) / math.sqrt(p * (1 - p) / n), value, 0, 1)


def share_difference(new: Values, old: Values, times: float = 1) -> Estimate:
    """Estimate the change of paired scores of 0 or 1 by Tango's score interval, as if on `times` as many rows.

    A bootstrap interval would shrink to nothing on few rows.
    """
    n = times * len(new)
    gained, lost = (times * count for count in count_gained_and_lost(new, old))

    def statistic(delta: float) -> float:
        # The likeliest share of lost rows under this difference is the root of a quadratic.
        b = -gained - lost + (2 * n - gained + lost) * delta
        share_lost = (math.sqrt(max(0, b * b + 8 * n * lost * delta * (1 - delta))) - b) / (4 * n)
        variance = n * (2 * share_lost + delta * (1 - delta))
        return (gained - lost - n * delta) / math.sqrt(max(EPSILON**2, variance))

    return _score_interval(statistic, (gained - lost) / n, -1, 1)


def share_ratio(top: Values, bottom: Values, times: float = 1) -> Estimate:
    """Estimate the ratio of two paired shares by Tang's score interval, as if on `times` as many rows."""
    n = times * len(top)
    gained, lost = (times * count for count in count_gained_and_lost(top, bottom))
    top_ones = times * sum(top)
    bottom_ones = times * sum(bottom)
    either = bottom_ones + gained  # the rows with a 1 in either column

    def statistic(ratio: float) -> float:
        # The likeliest share of lost rows under this ratio is the root of a quadratic.
        a = n * (1 + ratio)
        b = bottom_ones * ratio**2 - (top_ones + 2 * lost)
        c = lost * (1 - ratio) * either / n
        share_lost = (math.sqrt(max(0, b * b - 4 * a * c)) - b) / (2 * a)
        variance = a * share_lost + either * (ratio - 1)
        return (top_ones - bottom_ones * ratio) / math.sqrt(max(EPSILON**2, variance))

    return _score_interval(statistic, top_ones / bottom_ones, 0, MAX_RATIO)


def is_binary(*columns: Values) -> bool:
    """Tell whether every score is 0 or 1. Such scores get score intervals, whichever metric gave them."""
    return all(value in (0, 1) for column in columns for value in column)


def score(values: Values) -> Estimate:
    """Estimate a mean score, by the interval that suits its values."""
    return share(values) if is_binary(values) else mean(values)


def difference(new: Values, old: Values) -> Forecast:
    """Estimate the mean change of paired scores, by the interval that suits their values."""
    if is_binary(new, old):
        return partial(share_difference, new, old)
    return narrowing(mean_difference(new, old))


def ratio(top: Values, bottom: Values) -> Forecast:
    """Estimate the ratio of the means of paired scores, by the interval that suits their values."""
    if is_binary(top, bottom):
        return partial(share_ratio, top, bottom)
    return narrowing(mean_ratio(top, bottom))


def narrowing(estimate: Estimate) -> Forecast:
    """Return a forecast in which the estimate's interval narrows with the square root of the amount of data."""

    def forecast(times: float) -> Estimate:
        low, high = (estimate.value + (end - estimate.value) / math.sqrt(times) for end in estimate.interval)
        return estimate if times == 1 else Estimate(estimate.value, low, high)

    return forecast


def median(values: Values, level: float) -> Estimate:
    """Estimate the median, with a bootstrap interval at this confidence level."""
    return _percentile_interval(float(np.median(values)), _bootstrap_medians(values, seed=0), level)


def median_ratio(new: Values, old: Values, level: float) -> Estimate:
    """Estimate the ratio of two medians. Two runs' rounds are not paired, so each is resampled by itself."""
    value = float(np.median(new) / np.median(old))
    resampled = _bootstrap_medians(new, seed=0) / _bootstrap_medians(old, seed=1)
    return _percentile_interval(value, resampled, level)
