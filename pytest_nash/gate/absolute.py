"""Limits that need no second model and no baseline: on the score, the slowest answers, throughput and memory.

`scores` checks a quality item's limits, and `serving` checks a speed item's.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, stdev
from typing import Protocol

from pytest_nash.core import gates, units
from pytest_nash.core.results import Check, Estimate, LimitJson, Verdict
from pytest_nash.gate import intervals
from pytest_nash.gate.intervals import MIN_RESAMPLED_ROWS
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.quality_floor import unless_too_few
from pytest_nash.gate.rounds import MAX_DISTURBED
from pytest_nash.gate.rules import FAR, ROUNDING, against_floor, critical, for_review, needed_against_floor, shifted
from pytest_nash.gate.speed import IDLE
from pytest_nash.suite.schema.limits import Limits

TAIL = 0.95  # the quantile of latency that max_p95_latency limits
FIRST_LOOK = 100  # rows; with fewer, even the slowest may lie below the 95th percentile
LOOKS = (1, 2, 4, 8)  # the size of each look (a stop to judge the calls so far), as a multiple of the first
# The chance of a wrong pass, and of a false alarm, at one look. The two timed limits share a 1% false alarm rate.
FALSE_PASS = (1 - intervals.LEVEL) / 2 / len(LOOKS)
FALSE_ALARM = 0.01 / 2 / len(LOOKS)
# A shared machine can be slower by this factor for a whole run, which the spread of that run's calls cannot show.
# So the end of an interval that decides a failure is widened by this factor.
PACE = 1.1


@dataclass(frozen=True)
class Limit:
    """An absolute limit, what was measured against it, and the verdict."""

    check: Check
    limit: float
    measured: Estimate | None
    count: int  # of the rows or runs that the verdict rests on

    def to_json(self) -> LimitJson:
        measured = self.measured
        return LimitJson(
            limit=self.limit,
            value=measured.value if measured else None,
            low=measured.low if measured else None,
            high=measured.high if measured and measured.high != math.inf else None,
            count=self.count,
            verdict=self.check.verdict,
        )


@dataclass(frozen=True)
class TimedCall:
    """One timed answer to one batch."""

    seconds: float
    disturbance: str | None = None


@dataclass(frozen=True)
class CallPlan:
    """How to time calls against one limit."""

    key: str  # one of TIMED
    limit: float
    size: int  # rows in a call
    inputs: int  # the number of distinct inputs; once all are used, they repeat
    strict: bool
    max_seconds: float


@dataclass(frozen=True)
class TimedFigure:
    """A figure that is estimated from the seconds of calls on real inputs."""

    estimate: Callable[[Sequence[float], CallPlan], Estimate]
    title: str  # a template, with the number of `calls` and their `size`
    is_batched: bool  # if not, a call has one row
    min_inputs: int  # the distinct inputs that a pass needs


class Meter(Protocol):
    """Measures the candidate as it would run in service. `measure/serving.py` implements this."""

    distinct_inputs: int

    def calls(self, size: int, count: int) -> list[TimedCall]: ...

    def memory(self, size: int) -> tuple[Estimate | None, int]: ...


def scores(run: Measurement, limits: Limits, strict: bool) -> list[Limit]:
    """Check the absolute limits that the suite sets on quality."""
    stated = {"min_score": limits.min_score, "max_error_rate": limits.max_error_rate}
    return [_check_score(run, key, limit, strict) for key, limit in stated.items() if limit]


def serving(meter: Meter, limits: Limits, batch_size: int, strict: bool, max_seconds: float) -> list[Limit]:
    """Measure and check the absolute limits that the suite sets on speed and memory."""
    found = []
    for key, figure in TIMED.items():
        limit = getattr(limits, key)
        if limit:
            size = batch_size if figure.is_batched else 1
            plan = CallPlan(key, limit, size, meter.distinct_inputs, strict, max_seconds)
            found.append(time_calls(partial(meter.calls, size), plan))
    if limits.max_memory:
        readings, runs = meter.memory(batch_size)
        found.append(memory(readings, runs, limits.max_memory, strict))
    return found


def reviewed(found: Limit, is_red: bool) -> Limit:
    """Mark an undecided limit on speed or memory for review, unless it is unlikely to hide much harm.

    Much harm is unlikely if the estimate is within the limit, and the interval rules out a figure `FAR` times worse
    than the limit. With `is_red`, a limit that is marked for review fails.
    """
    check = found.check
    measured = found.measured
    if check.verdict != "inconclusive":
        return found
    if measured and not _is_past_limit(found):
        is_minimum = gates.BY_KEY[check.gate].is_minimum
        rules_out_far = measured.low >= found.limit / FAR if is_minimum else measured.high <= FAR * found.limit
        if rules_out_far:
            return found
    return replace(found, check=for_review(check, is_red))


def _check_score(run: Measurement, key: str, limit: float, strict: bool) -> Limit:
    """Check the candidate's score against `min_score`, or its error rate against `max_error_rate`."""
    rows = len(run.keys)
    gated = intervals.score(run.candidate.score)
    if gates.BY_KEY[key].is_minimum:
        floor = limit
        measured = gated
        title = run.title
    else:
        floor = 1 - limit
        measured = shifted(gated, by=1, sign=-1)  # the error rate is 1 - the gated score
        title = run.metric.label
    verdict = against_floor(gated, floor, strict)
    message = _message(key, title, measured, limit, run.metric.style)
    needs = needed_against_floor(intervals.narrowing(gated), floor, rows) if verdict == "inconclusive" else None
    check = Check(key, verdict, message, floor=True, needs=needs)
    return Limit(unless_too_few(check, run.candidate.score), limit, measured, rows)


def memory(readings: Estimate | None, runs: int, limit: int, strict: bool) -> Limit:
    """Check the peak memory. The interval of `readings` spans the least and the most that the peak can be."""
    if readings is None:
        message = f"this model's memory cannot be seen from here (max_memory is {units.shown('max_memory', limit)})"
        remedy = "gate a model that runs in a process on this machine, and on its CPU, or lift max_memory"
        return Limit(Check("max_memory", "inconclusive", message, floor=True, remedy=remedy), limit, None, 0)
    verdict = _verdict("max_memory", readings, limit, strict)
    message = _message("max_memory", "peak memory", readings, limit, span="between {} and {}")
    remedy = "restart any server, so that only this run's peak counts, or raise max_memory"
    check = Check("max_memory", verdict, message, floor=True, remedy=remedy if verdict == "inconclusive" else None)
    return Limit(check, limit, readings, runs)


def time_calls(calls: Callable[[int], Sequence[TimedCall]], plan: CallPlan) -> Limit:
    """Time more calls at each look, until one settles the verdict. `calls(n)` times up to n calls in all."""
    first_count = max(MIN_RESAMPLED_ROWS, math.ceil(FIRST_LOOK / plan.size))
    done: list[TimedCall] = []
    for multiple in LOOKS:
        affordable = int(plan.max_seconds / fmean(call.seconds for call in done)) if done else first_count
        count = min(first_count * multiple, affordable)
        if count <= len(done):
            break
        done = list(calls(count))
        found = _judge_calls(done, plan, strict=False)
        can_only_stay_undecided = _has_too_few_inputs(plan) and not _is_past_limit(found)
        if found.check.verdict != "inconclusive" or can_only_stay_undecided:
            return found
    return _judge_calls(done, plan, plan.strict)


def p95_latency(seconds: Sequence[float], inputs: int) -> Estimate:
    """Estimate the 95th percentile of the calls' seconds by order statistics, which assume no distribution.

    Repeating an input says nothing about unseen inputs, so the upper end rests on the number of distinct `inputs`.
    With fewer than `FIRST_LOOK` of them, the upper end is infinite.
    """
    from scipy.special import bdtr  # the binomial distribution's CDF

    def rank(chance: float, count: int) -> int:
        """Return the `chance` quantile of how many of `count` calls lie below the true 95th percentile."""
        return bisect_left(range(count + 1), chance, key=lambda below: bdtr(below, count, TAIL))

    def quantile(share: float) -> float:
        return ordered[math.ceil(share * len(seconds) - ROUNDING)]

    ordered = [0.0, *sorted(seconds)]  # so that the fastest call has rank 1
    distinct = min(len(seconds), inputs)
    low = ordered[rank(FALSE_ALARM, len(seconds))] / PACE
    high = math.inf
    if distinct >= FIRST_LOOK:
        high_rank = rank(1 - FALSE_PASS, distinct) + 1
        high = quantile(high_rank / distinct)
    return Estimate(quantile(TAIL), low, high)


def throughput(seconds: Sequence[float], inputs: int, size: int) -> Estimate:
    """Estimate the rows a second, from Student's interval for the mean time of a call of `size` rows.

    With too few distinct `inputs` to pass on, the lower end is 0.
    """
    mean = fmean(seconds)
    spread = stdev(seconds)
    distinct = min(len(seconds), inputs / size)
    slowest = mean + critical(FALSE_PASS, len(seconds)) * spread / math.sqrt(distinct)
    fastest = mean - critical(FALSE_ALARM, len(seconds)) * spread / math.sqrt(len(seconds))
    low = size / slowest if inputs >= MIN_RESAMPLED_ROWS else 0
    high = PACE * size / max(fastest, min(seconds))
    return Estimate(size / mean, low, high)


# The limits that are checked on timed calls, by their keys in a suite.
TIMED = {
    "max_p95_latency": TimedFigure(
        estimate=lambda seconds, plan: p95_latency(seconds, plan.inputs),
        title="p95 latency over {calls:,} calls",
        is_batched=False,
        min_inputs=FIRST_LOOK,
    ),
    "min_throughput": TimedFigure(
        estimate=lambda seconds, plan: throughput(seconds, plan.inputs, plan.size),
        title="throughput at batch {size}",
        is_batched=True,
        min_inputs=MIN_RESAMPLED_ROWS,
    ),
}


def _judge_calls(calls: Sequence[TimedCall], plan: CallPlan, strict: bool) -> Limit:
    """Judge the calls timed so far.

    Other work can only slow a call. So every call counts towards a pass, and only undisturbed calls towards a failure.
    """
    figure = TIMED[plan.key]
    measured = figure.estimate([call.seconds for call in calls], plan)
    quiet = [call.seconds for call in calls if not call.disturbance]
    busy = len(quiet) < (1 - MAX_DISTURBED) * len(calls)
    verdict: Verdict = "inconclusive"
    if _verdict(plan.key, measured, plan.limit, strict=False) == "pass":
        verdict = "pass"
    elif not busy:
        when_quiet = figure.estimate(quiet, plan)
        if _verdict(plan.key, when_quiet, plan.limit, strict) == "fail":
            verdict = "fail"
            measured = when_quiet
    title = figure.title.format(calls=len(calls), size=plan.size)
    message = _message(plan.key, title, measured, plan.limit)
    remedy = None
    if verdict == "inconclusive":
        reason, remedy = _why_undecided(calls, plan, busy)
        message += reason
    check = Check(plan.key, verdict, message, floor=True, remedy=remedy)
    return Limit(check, plan.limit, measured, len(calls) * plan.size)


def _why_undecided(calls: Sequence[TimedCall], plan: CallPlan, busy: bool) -> tuple[str, str]:
    """Return what to add to an undecided check's message, and the next step."""
    if _has_too_few_inputs(plan):
        remedy = f"give it at least {TIMED[plan.key].min_inputs} validation rows, and no lower --nash-limit"
        return f", but {plan.inputs} input(s) are too few to pass on", remedy
    if busy:
        cause = next(call.disturbance for call in calls if call.disturbance)
        return f", while {cause}", IDLE
    used_every_input = len(calls) * plan.size >= plan.inputs
    step = "add validation rows" if used_every_input else "raise timing.max_seconds"
    return "", f"{step}, or change {plan.key}: the estimate lies near it"


def _has_too_few_inputs(plan: CallPlan) -> bool:
    return plan.inputs < TIMED[plan.key].min_inputs


def _is_past_limit(found: Limit) -> bool:
    """Tell whether the estimate lies on the wrong side of the limit."""
    assert found.measured is not None
    return _verdict(found.check.gate, found.measured, found.limit, strict=True) == "fail"


def _verdict(key: str, measured: Estimate, limit: float, strict: bool) -> Verdict:
    """Judge an estimate against a limit. A maximum is a floor under the negated figure."""
    sign = 1 if gates.BY_KEY[key].is_minimum else -1
    return against_floor(shifted(measured, by=0, sign=sign), sign * limit, strict)


def _message(
    key: str,
    title: str,
    measured: Estimate,
    limit: float,
    style: units.Style = "share",
    span: str = "95% interval {} to {}",
) -> str:
    """Say what was measured and what the limit is. An interval whose ends read the same is left out."""
    shown = partial(units.shown, key, style=style)
    low = shown(measured.low)
    high = shown(measured.high)
    interval = f"{span.format(low, high)}; " if low != high else ""
    return f"{title} is {shown(measured.value)} ({interval}{key} is {shown(limit)})"
