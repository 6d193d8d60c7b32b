import math
import random

import numpy as np
import pytest
from scipy import stats

from pytest_nash.core.estimate import Estimate
from pytest_nash.core.service import TimedCall
from pytest_nash.gate import absolute, intervals, timed_limits
from pytest_nash.gate.timed_limits import CallPlan


def gate(seconds, limit, key="max_p95_latency", inputs=1000, strict=False, disturbance=None, max_seconds=1e9):
    calls = [TimedCall(seconds[row % min(inputs, len(seconds))], disturbance) for row in range(800)]
    return timed_limits.time_calls(lambda count: calls[:count], CallPlan(key, limit, 1, inputs, strict, max_seconds))


def lognormal(seed, count=800):
    rng = random.Random(seed)
    return [rng.lognormvariate(0, 0.5) for _ in range(count)]


@pytest.mark.parametrize("count", [100, 400])
def test_the_tails_interval_is_scipys(count):
    seconds = lognormal(0, count)
    low = (
        stats.quantile_test(seconds, p=0.95, alternative="greater")
        .confidence_interval(1 - timed_limits.FALSE_ALARM)
        .low
    )
    high = (
        stats.quantile_test(seconds, p=0.95, alternative="less").confidence_interval(1 - timed_limits.FALSE_PASS).high
    )
    assert timed_limits.p95(seconds, count).interval == [low / timed_limits.PACE, high]


@pytest.mark.parametrize("inputs", [40, 1000])
def test_one_slow_input_in_ten_fails_a_limit_that_the_median_meets(inputs):
    assert gate([0.1] * 9 + [1.0], 0.2, inputs=inputs).check.verdict == "fail"


def test_a_fast_model_passes_at_the_first_look():
    found = gate([0.1], 0.2)
    assert (found.check.verdict, found.count) == ("pass", 100)


@pytest.mark.parametrize(("key", "limit", "inputs"), [("max_p95_latency", 9, 99), ("min_throughput", 1, 19)])
def test_too_few_inputs_pass_nothing_however_often_they_are_timed(key, limit, inputs):
    found = gate([0.1, 0.11], limit, key, inputs)
    assert (found.check.verdict, found.count) == ("inconclusive", 100)
    assert f"at least {inputs + 1} validation rows" in found.check.remedy


def test_a_busy_machine_can_pass_but_not_fail():
    verdicts = [gate([0.1], limit, strict=True, disturbance="busy").check.verdict for limit in (0.2, 0.05)]
    assert verdicts == ["pass", "inconclusive"]


def test_the_time_limit_ends_the_looks_and_strict_mode_then_goes_by_the_estimate():
    seconds = [0.1] * 15 + [1.0]
    found = [gate(seconds, 0.2, strict=strict, max_seconds=1) for strict in (False, True)]
    assert [(each.check.verdict, each.count) for each in found] == [("inconclusive", 100), ("fail", 100)]


@pytest.mark.parametrize(
    ("key", "truth"), [("max_p95_latency", math.exp(0.5 * stats.norm.ppf(0.95))), ("min_throughput", math.exp(-0.125))]
)
def test_a_model_right_at_the_limit_is_seldom_decided(key, truth):
    verdicts = [gate(lognormal(seed), truth, key).check.verdict for seed in range(200)]
    assert (verdicts.count("fail") <= 2, verdicts.count("pass") <= 10) == (True, True)


@pytest.mark.parametrize(
    ("readings", "verdict"),
    [
        (Estimate(9, 8, 10), "pass"),
        (Estimate(12, 9, 12), "inconclusive"),
        (Estimate(11, 11, 11), "fail"),
        (None, "inconclusive"),
    ],
)
def test_memory_passes_only_if_its_highest_reading_does(readings, verdict):
    assert absolute.memory(readings, 1, 10, strict=False).check.verdict == verdict


def test_the_p95_under_load_allows_for_calls_that_share_their_luck():
    """Each wave of 8 calls is slow or quick as a whole, and the true p95 is at the limit."""
    rng = np.random.default_rng(0)
    passes = [timed_limits.p95(np.repeat(rng.random(100), 8), 800, concurrency=8).high <= 0.95 for _ in range(400)]
    assert np.mean(passes) <= 0.025


def test_the_upper_end_of_a_mean_of_token_counts_allows_for_their_tail():
    rng = np.random.default_rng(0)
    misses = [intervals.skewed_mean(rng.lognormal(4, 1, 40).tolist()).high < np.exp(4.5) for _ in range(200)]
    assert np.mean(misses) <= 0.04
