"""Limits on timed calls with real inputs: on the slowest answers, the slowest first tokens, and throughput."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, stdev
from typing import Protocol

from pytest_nash.core.check import Check, Verdict
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.service import TimedCall
from pytest_nash.gate import absolute, intervals
from pytest_nash.gate.absolute import Limit
from pytest_nash.gate.intervals import MIN_RESAMPLED_ROWS
from pytest_nash.gate.rounds import MAX_DISTURBED
from pytest_nash.gate.rules import ROUNDING, critical
from pytest_nash.gate.speed import IDLE, STEADY_SERVER
from pytest_nash.suite.schema.limits import Limits

TAIL = 0.95  # the quantile that a limit on the slowest calls holds
FIRST_LOOK = 100  # rows; with fewer, even the slowest may lie below the 95th percentile
LOOKS = (1, 2, 4, 8)  # the size of each look (a stop to judge the calls so far), as a multiple of the first
# Under load the first look is smaller. It cannot pass a p95, but ends the test of a server that is far too slow.
LOOKS_UNDER_LOAD = (1 / 8, 1, 2, 4)
MIN_WAVES = 10  # in a look under load. A wave is as many calls as are in flight
# The chance of a wrong pass, and of a false alarm, at one look. The three timed limits share a 1% false alarm rate.
FALSE_PASS = (1 - intervals.LEVEL) / 2 / len(LOOKS)
FALSE_ALARM = 0.01 / 3 / len(LOOKS)
# A shared machine can be slower by this factor for a whole run, which the spread of that run's calls cannot show.
# So the end of an interval that decides a failure is widened by this factor.
PACE = 1.1
MAX_EMPTY = 0.25  # with a larger share of calls that bring nothing, the others prove nothing
MIN_LOAD_SHARE = 0.8  # of the requests that should be in flight. The others are waiting to be sent again
FIRST_TOKEN = "max_p95_first_token"


@dataclass(frozen=True)
class CallPlan:
    """How to time calls against one limit."""

    key: str  # one of TIMED
    limit: float
    size: int  # rows in a call
    inputs: int  # the number of distinct inputs; once all are used, they repeat
    strict: bool
    max_seconds: float
    concurrency: int = 1  # calls in flight. Above 1, a call has one row


@dataclass(frozen=True)
class TimedFigure:
    """A figure that is estimated from calls on real inputs."""

    estimate: Callable[[Sequence[TimedCall], CallPlan], Estimate]
    title: str  # a template, with the number of `calls` and their `size`
    is_batched: bool  # if not, a call has one row
    min_inputs: int  # the distinct inputs that a pass needs


class Meter(Protocol):
    """Measures the candidate as it would run in service. `measure/serving.py` implements this."""

    distinct_inputs: int
    concurrency: int
    is_server: bool  # whether each row is one call of a server, which can be streamed and put under load

    def calls(self, size: int, count: int) -> list[TimedCall]: ...

    def memory(self, size: int) -> tuple[Estimate | None, int]: ...


def serving(meter: Meter, limits: Limits, batch_size: int, strict: bool, max_seconds: float) -> list[Limit]:
    """Measure and check the absolute limits that the suite sets on speed and memory."""
    found = []
    for key, figure in TIMED.items():
        limit = getattr(limits, key)
        if not limit:
            continue
        if not meter.is_server and (key == FIRST_TOKEN or meter.concurrency > 1):
            needy = "the first token" if key == FIRST_TOKEN else "timing.concurrency"
            cause = f"{needy} can be measured only where each row is one call of a server"
            found.append(absolute.unmeasured(key, limit, cause, "serve the model and gate the server"))
            continue
        size = batch_size if figure.is_batched and meter.concurrency == 1 else 1
        plan = CallPlan(key, limit, size, meter.distinct_inputs, strict, max_seconds, meter.concurrency)
        found.append(time_calls(partial(meter.calls, size), plan))
    if limits.max_memory:
        readings, runs = meter.memory(batch_size)
        found.append(absolute.memory(readings, runs, limits.max_memory, strict))
    return found


def time_calls(calls: Callable[[int], Sequence[TimedCall]], plan: CallPlan) -> Limit:
    """Time more calls at each look, until one settles the verdict. `calls(n)` times up to n calls in all."""
    usual_waves = max(MIN_RESAMPLED_ROWS, math.ceil(FIRST_LOOK / plan.size))
    done: list[TimedCall] = []
    found = None
    for multiple in LOOKS if plan.concurrency == 1 else LOOKS_UNDER_LOAD:
        waves = max(MIN_WAVES, int(usual_waves * multiple))
        # The calls that a pass needs are timed however long they take, unless the estimate leaves no hope of one.
        has_hope = found is not None and found.measured is not None and not absolute.is_past_limit(found)
        if done and (multiple > 1 or not has_hope):
            waves = min(waves, int(plan.max_seconds / fmean(call.seconds for call in done)))
        if waves * plan.concurrency <= len(done):
            break
        done = _with_enough_that_count(calls, waves * plan.concurrency)
        found = _judge_calls(done, plan, strict=False)
        if found.check.verdict != "inconclusive" or _can_only_stay_undecided(found, plan):
            return found
    return _judge_calls(done, plan, plan.strict)


def _with_enough_that_count(calls: Callable[[int], Sequence[TimedCall]], wanted: int) -> list[TimedCall]:
    """Return `wanted` calls, and another for each that does not count, unless too many do not."""
    done = list(calls(wanted))
    while True:
        lacking = wanted - sum(call.counts for call in done)
        if lacking <= 0 or len(done) + lacking > wanted / (1 - MAX_EMPTY):
            return done
        done = list(calls(len(done) + lacking))


def p95(seconds: Sequence[float], inputs: int, concurrency: int = 1) -> Estimate:
    """Estimate the 95th percentile of the calls' seconds by order statistics, which assume no distribution.

    Calls that are in flight together share their luck, so each wave of them counts as one in the interval.
    Repeating an input says nothing about unseen inputs, so the upper end also rests on the number of distinct `inputs`.
    With fewer than `FIRST_LOOK` waves or inputs, the upper end is infinite.
    """
    from scipy.special import bdtr  # the binomial distribution's CDF

    def rank(chance: float, count: int) -> int:
        """Return the `chance` quantile of how many of `count` calls lie below the true 95th percentile."""
        return bisect_left(range(count + 1), chance, key=lambda below: bdtr(below, count, TAIL))

    def quantile(share: float) -> float:
        return ordered[math.ceil(share * len(seconds) - ROUNDING)]

    ordered = [0.0, *sorted(seconds)]  # so that the fastest call has rank 1
    waves = max(1, len(seconds) // concurrency)
    distinct = min(waves, inputs)
    low = quantile(rank(FALSE_ALARM, waves) / waves) / PACE
    high = math.inf
    if distinct >= FIRST_LOOK:
        high_rank = rank(1 - FALSE_PASS, distinct) + 1
        high = quantile(high_rank / distinct)
    return Estimate(quantile(TAIL), low, high)


def throughput(seconds: Sequence[float], inputs: int, size: int) -> Estimate:
    """Estimate the rows a second, from Student's interval for the mean time of a call of `size` rows.

    With too few calls or distinct `inputs` to pass on, the lower end is 0.
    """
    mean = fmean(seconds)
    spread = stdev(seconds)
    distinct = min(len(seconds), inputs / size)
    slowest = mean + critical(FALSE_PASS, len(seconds)) * spread / math.sqrt(distinct)
    fastest = mean - critical(FALSE_ALARM, len(seconds)) * spread / math.sqrt(len(seconds))
    low = size / slowest if inputs >= MIN_RESAMPLED_ROWS and len(seconds) >= MIN_WAVES else 0
    high = PACE * size / max(fastest, min(seconds))
    return Estimate(size / mean, low, high)


def _throughput(calls: Sequence[TimedCall], plan: CallPlan) -> Estimate:
    """Estimate the throughput. By Little's law, a wave of calls in flight takes their mean time."""
    wave = plan.concurrency
    starts = range(0, len(calls) - wave + 1, wave)
    seconds = [fmean(call.seconds / call.load_share for call in calls[start : start + wave]) for start in starts]
    return throughput(seconds, plan.inputs, plan.size * wave)


def _p95_latency(calls: Sequence[TimedCall], plan: CallPlan) -> Estimate:
    return p95([call.seconds for call in calls], plan.inputs, plan.concurrency)


def _p95_first_token(calls: Sequence[TimedCall], plan: CallPlan) -> Estimate:
    return p95([call.first_token or call.seconds for call in calls], plan.inputs, plan.concurrency)


# The limits that are checked on timed calls, by their keys in a suite.
TIMED = {
    "max_p95_latency": TimedFigure(
        _p95_latency, "p95 latency over {calls:,} calls", is_batched=False, min_inputs=FIRST_LOOK
    ),
    FIRST_TOKEN: TimedFigure(
        _p95_first_token, "p95 time to the first token over {calls:,} calls", is_batched=False, min_inputs=FIRST_LOOK
    ),
    "min_throughput": TimedFigure(
        _throughput, "throughput at batch {size}", is_batched=True, min_inputs=MIN_RESAMPLED_ROWS
    ),
}


def _judge_calls(calls: Sequence[TimedCall], plan: CallPlan, strict: bool) -> Limit:
    """Judge the calls timed so far, without those that were retried or brought nothing.

    Other work can only slow a call. So every call counts towards a pass, and only undisturbed calls towards a failure.
    """
    figure = TIMED[plan.key]
    timed = [call for call in calls if call.counts]
    doubt = _doubt(calls, plan)
    if len(timed) < 2 * plan.concurrency:
        assert doubt is not None
        return absolute.unmeasured(plan.key, plan.limit, *doubt)
    measured = figure.estimate(timed, plan)
    quiet = [call for call in timed if not call.disturbance]
    busy = len(quiet) < (1 - MAX_DISTURBED) * len(timed)
    verdict: Verdict = "inconclusive"
    if absolute.verdict_on(plan.key, measured, plan.limit, strict=False) == "pass":
        verdict = "inconclusive" if doubt else "pass"
    elif not busy and len(quiet) >= 2 * plan.concurrency and not _has_client_lagged(calls):
        when_quiet = figure.estimate(quiet, plan)
        if absolute.verdict_on(plan.key, when_quiet, plan.limit, strict) == "fail":
            verdict = "fail"
            measured = when_quiet
    title = figure.title.format(calls=len(timed), size=plan.size)
    if plan.concurrency > 1:
        title = f"with {plan.concurrency} requests in flight, {title}"
    check = Check(plan.key, verdict, absolute.message_on(plan.key, title, measured, plan.limit), floor=True)
    if verdict == "inconclusive":
        reason, remedy = (f", but {doubt[0]}", doubt[1]) if doubt else _why_undecided(timed, plan, busy)
        check = replace(check, message=check.message + reason, remedy=remedy, review=doubt is not None)
    return Limit(check, plan.limit, measured, len(timed) * plan.size)


def _doubt(calls: Sequence[TimedCall], plan: CallPlan) -> tuple[str, str] | None:
    """Return why these calls can pass nothing, however quick they are, and the next step."""
    retried = sum(call.was_retried for call in calls)
    if retried > (1 - TAIL) * len(calls) + ROUNDING:  # they could be the whole of the tail
        return f"{retried:,} of {len(calls):,} calls failed at first, and were not timed", STEADY_SERVER
    if fmean(call.load_share for call in calls) < MIN_LOAD_SHARE:
        return f"the server turned requests away, so fewer than {plan.concurrency} were in flight", STEADY_SERVER
    empty = sum(call.is_empty for call in calls)
    if empty > MAX_EMPTY * len(calls):
        remedy = "see why the server writes nothing under this load or when it streams, or raise max_new_tokens"
        return f"{empty:,} of {len(calls):,} calls were refused or brought no token, and were not timed", remedy
    if _has_client_lagged(calls):
        cause = f"this client was the bottleneck, and could not keep {plan.concurrency} requests in flight"
        return cause, "give the run a core of its own, or lower timing.concurrency"
    return None


def _has_client_lagged(calls: Sequence[TimedCall]) -> bool:
    return sum(call.client_lagged for call in calls) > MAX_DISTURBED * len(calls)


def _can_only_stay_undecided(found: Limit, plan: CallPlan) -> bool:
    if found.measured is None:
        return True
    return _has_too_few_inputs(plan) and not absolute.is_past_limit(found)


def _why_undecided(calls: Sequence[TimedCall], plan: CallPlan, busy: bool) -> tuple[str, str]:
    """Return what to add to an undecided check's message, and the next step."""
    if _has_too_few_inputs(plan):
        remedy = f"give it at least {TIMED[plan.key].min_inputs} validation rows, and no lower --nash-limit"
        return f", but {plan.inputs} input(s) are too few to pass on", remedy
    if busy:
        cause = next(call.disturbance for call in calls if call.disturbance)
        return f", while {cause}", IDLE
    used_every_input = len(calls) // plan.concurrency * plan.size >= plan.inputs
    step = "add validation rows" if used_every_input else "raise timing.max_seconds"
    return "", f"{step}, or change {plan.key}: the estimate lies near it"


def _has_too_few_inputs(plan: CallPlan) -> bool:
    return plan.inputs < TIMED[plan.key].min_inputs
