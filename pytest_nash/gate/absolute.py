"""Limits that need no second model and no baseline: on the score, the slowest answers, throughput and memory."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, stdev

from scipy.special import bdtr

from pytest_nash.core import units
from pytest_nash.core.results import Check, Estimate, LimitJson, Verdict
from pytest_nash.gate import intervals
from pytest_nash.gate.intervals import MIN_RESAMPLED_ROWS
from pytest_nash.gate.quality_floor import unless_too_few
from pytest_nash.gate.quality_record import Quality
from pytest_nash.gate.rounds import IDLE, MAX_DISTURBED
from pytest_nash.gate.rules import against_floor, critical, needed_against_floor, shifted
from pytest_nash.suite.schema.suite import Limits

TAIL = 0.95
FIRST_LOOK = 100  # rows; with fewer, even the slowest may lie below the 95th percentile
LOOKS = (1, 2, 4, 8)  # as multiples of the first
# Each look's share of the chance of a wrong pass, and of a false alarm, which the two timed limits divide.
FALSE_PASS = (1 - intervals.LEVEL) / 2 / len(LOOKS)
FALSE_ALARM = 0.01 / 2 / len(LOOKS)
# A shared machine can be this much slower for a whole run, which its calls cannot show. It widens the side that fails.
PACE = 1.1


@dataclass(frozen=True)
class Limit:
    check: Check
    limit: float
    measured: Estimate | None
    count: int

    def to_json(self) -> LimitJson:
        value, low, high = (self.measured.value, *self.measured.interval) if self.measured else (None, None, None)
        high = None if high == math.inf else high
        return LimitJson(
            limit=self.limit, value=value, low=low, high=high, count=self.count, verdict=self.check.verdict
        )


@dataclass(frozen=True)
class TimedCall:
    """One timed answer to one batch."""

    seconds: float
    disturbance: str | None = None


@dataclass(frozen=True)
class CallPlan:
    key: str  # max_p95_latency or min_throughput
    limit: float
    size: int  # rows in a call
    inputs: int  # that there are; once all are used, they repeat
    strict: bool
    max_seconds: float


def scores(run: Quality, limits: Limits, strict: bool) -> list[Limit]:
    stated = {"min_score": limits.min_score, "max_error_rate": limits.max_error_rate}
    return [_score(run, key, limit, strict) for key, limit in stated.items() if limit]


def _score(run: Quality, key: str, limit: float, strict: bool) -> Limit:
    gated, rows, is_floor = intervals.score(run.pruned.score), len(run.keys), key == "min_score"
    floor, measured = (limit, gated) if is_floor else (1 - limit, shifted(gated, 1, -1))
    verdict = against_floor(gated, floor, strict)
    message = _message(key, run.title if is_floor else run.metric.label, measured, limit, style=run.metric.style)
    needs = needed_against_floor(intervals.narrowing(gated), floor, rows) if verdict == "inconclusive" else None
    return Limit(unless_too_few(Check(key, verdict, message, True, needs), run.pruned.score), limit, measured, rows)


def memory(readings: Estimate | None, runs: int, limit: int, strict: bool) -> Limit:
    """`readings` span the least and the most that the peak can be."""
    if readings is None:
        message = f"this model's memory cannot be seen from here (max_memory is {units.shown('max_memory', limit)})"
        remedy = "gate a model that runs in a process on this machine, and on its CPU, or lift max_memory"
        return Limit(Check("max_memory", "inconclusive", message, True, remedy=remedy), limit, None, 0)
    verdict = _verdict("max_memory", readings, limit, strict)
    message = _message("max_memory", "peak memory", readings, limit, "between")
    remedy = "restart any server, so that only this run's peak counts, or raise max_memory"
    check = Check("max_memory", verdict, message, True, remedy=remedy if verdict == "inconclusive" else None)
    return Limit(check, limit, readings, runs)


def time_calls(calls: Callable[[int], Sequence[TimedCall]], plan: CallPlan) -> Limit:
    """`calls` times as many as it is told, the earlier ones among them."""
    first, done = max(MIN_RESAMPLED_ROWS, math.ceil(FIRST_LOOK / plan.size)), list[TimedCall]()
    for times in LOOKS:
        affordable = int(plan.max_seconds / fmean(call.seconds for call in done)) if done else first
        if (count := min(first * times, affordable)) <= len(done):
            break
        found = _look(done := list(calls(count)), plan, strict=False)
        if found.check.verdict != "inconclusive" or (_too_few_inputs(plan) and not _is_past(found)):
            return found
    return _look(done, plan, plan.strict)


def p95_latency(seconds: Sequence[float], inputs: int) -> Estimate:
    """By order statistics, which assume no distribution. Repeating an input says nothing of those not yet seen."""

    def rank(chance: float, count: int) -> int:
        return bisect_left(range(count + 1), chance, key=lambda below: bdtr(below, count, TAIL))

    ordered, distinct = [0.0, *sorted(seconds)], min(len(seconds), inputs)
    upper = (rank(1 - FALSE_PASS, distinct) + 1) / distinct
    high = ordered[math.ceil(upper * len(seconds) - 1e-9)] if distinct >= FIRST_LOOK else math.inf
    return Estimate(
        ordered[math.ceil(TAIL * len(seconds) - 1e-9)], ordered[rank(FALSE_ALARM, len(seconds))] / PACE, high
    )


def throughput(seconds: Sequence[float], inputs: int, size: int) -> Estimate:
    """From Student's interval for the mean time of a call."""
    mean, spread, distinct = fmean(seconds), stdev(seconds), min(len(seconds), inputs / size)
    slowest = mean + critical(FALSE_PASS, len(seconds)) * spread / math.sqrt(distinct)
    fastest = mean - critical(FALSE_ALARM, len(seconds)) * spread / math.sqrt(len(seconds))
    return Estimate(
        size / mean, size / slowest if inputs >= MIN_RESAMPLED_ROWS else 0, PACE * size / max(fastest, min(seconds))
    )


def _look(calls: Sequence[TimedCall], plan: CallPlan, strict: bool) -> Limit:
    """Other work on the machine only slows a call. So every call counts for a pass, and the quiet ones for a fail."""
    is_tail = plan.key == "max_p95_latency"
    estimate = (
        partial(p95_latency, inputs=plan.inputs) if is_tail else partial(throughput, inputs=plan.inputs, size=plan.size)
    )
    measured, quiet = (
        estimate([call.seconds for call in calls]),
        [call.seconds for call in calls if not call.disturbance],
    )
    busy = len(quiet) < (1 - MAX_DISTURBED) * len(calls)
    verdict: Verdict = "pass" if _verdict(plan.key, measured, plan.limit, False) == "pass" else "inconclusive"
    if verdict != "pass" and not busy and _verdict(plan.key, calm := estimate(quiet), plan.limit, strict) == "fail":
        verdict, measured = "fail", calm
    title = f"p95 latency over {len(calls):,} calls" if is_tail else f"throughput at batch {plan.size}"
    reason, remedy = _why_undecided(calls, plan, busy) if verdict == "inconclusive" else ("", None)
    check = Check(plan.key, verdict, _message(plan.key, title, measured, plan.limit) + reason, True, remedy=remedy)
    return Limit(check, plan.limit, measured, len(calls) * plan.size)


def _why_undecided(calls: Sequence[TimedCall], plan: CallPlan, busy: bool) -> tuple[str, str]:
    """What to add to the message, and the next step."""
    if fewest := _too_few_inputs(plan):
        remedy = f"give it at least {fewest} validation rows, and no lower --nash-limit"
        return f", but {plan.inputs} input(s) are too few to pass on", remedy
    if busy:
        return f", while {next(call.disturbance for call in calls if call.disturbance)}", IDLE
    more = "add validation rows" if len(calls) * plan.size >= plan.inputs else "raise timing.max_seconds"
    return "", f"{more}, or change {plan.key}: the estimate lies near it"


def _too_few_inputs(plan: CallPlan) -> int | None:
    """The fewest that can pass, if there are not as many."""
    fewest = FIRST_LOOK if plan.key == "max_p95_latency" else MIN_RESAMPLED_ROWS
    return fewest if plan.inputs < fewest else None


def _is_past(found: Limit) -> bool:
    assert found.measured is not None
    return _verdict(found.check.gate, found.measured, found.limit, strict=True) == "fail"


def _verdict(key: str, measured: Estimate, limit: float, strict: bool) -> Verdict:
    sign = -1 if key.startswith("max") else 1
    return against_floor(shifted(measured, 0, sign), sign * limit, strict)


def _message(
    key: str, title: str, measured: Estimate, limit: float, span: str = "95% interval", style: units.Style = "share"
) -> str:
    value, low, high, allowed = (
        units.shown(key, number, style) for number in (measured.value, *measured.interval, limit)
    )
    interval = f"{span} {low} {'and' if span == 'between' else 'to'} {high}; " * (low != high)
    return f"{title} is {value} ({interval}{key} is {allowed})"
