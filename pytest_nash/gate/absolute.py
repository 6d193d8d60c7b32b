"""Limits that need no second model and no baseline: on the score, the outputs' tokens and memory.

Those on timed calls are in `timed_limits.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from pytest_nash.core import gates, units
from pytest_nash.core.check import Check, Verdict
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.results import LimitJson
from pytest_nash.gate import intervals
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.quality_floor import unless_too_few
from pytest_nash.gate.rules import FAR, against_floor, for_review, needed_against_floor, shifted
from pytest_nash.suite.schema.limits import Limits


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


def scores(run: Measurement, limits: Limits, strict: bool) -> list[Limit]:
    """Check the absolute limits that the suite sets on quality."""
    stated = {"min_score": limits.min_score, "max_error_rate": limits.max_error_rate}
    return [_check_score(run, key, limit, strict) for key, limit in stated.items() if limit]


def reviewed(found: Limit, is_red: bool) -> Limit:
    """Mark an undecided limit on speed, memory or tokens for review, unless it is unlikely to hide much harm.

    Much harm is unlikely if the estimate is within the limit, and the interval rules out a figure `FAR` times worse
    than the limit. With `is_red`, a limit that is marked for review fails.
    """
    check = found.check
    measured = found.measured
    if check.verdict != "inconclusive":
        return found
    if measured and not check.review and not is_past_limit(found):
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
    message = message_on(key, title, measured, limit, run.metric.style)
    needs = needed_against_floor(intervals.narrowing(gated), floor, rows) if verdict == "inconclusive" else None
    check = Check(key, verdict, message, floor=True, needs=needs)
    return Limit(unless_too_few(check, run.candidate.score), limit, measured, rows)


def output_tokens(counts: Sequence[int] | None, limit: float, strict: bool) -> Limit:
    """Check the mean of the tokens that the candidate wrote for each row. `counts` is None if it does not say."""
    key = "max_output_tokens"
    if counts is None:
        return unmeasured(key, limit, "this model does not say how many tokens it writes", "have it report them")
    measured = intervals.skewed_mean(counts)
    verdict = verdict_on(key, measured, limit, strict)
    needs = None
    if verdict == "inconclusive":
        needs = needed_against_floor(intervals.narrowing(shifted(measured, by=0, sign=-1)), -limit, len(counts))
    text = message_on(key, "the mean of a row's output tokens", measured, limit)
    check = Check(key, verdict, text, floor=True, needs=needs)
    return Limit(unless_too_few(check, [float(count) for count in counts]), limit, measured, len(counts))


def unmeasured(key: str, limit: float, cause: str, remedy: str) -> Limit:
    """Return the undecided check of a limit that cannot be measured on this model."""
    message = f"{cause} ({key} is {units.shown(key, limit)})"
    return Limit(Check(key, "inconclusive", message, floor=True, remedy=f"{remedy}, or lift {key}"), limit, None, 0)


def memory(readings: Estimate | None, runs: int, limit: int, strict: bool) -> Limit:
    """Check the peak memory. The interval of `readings` spans the least and the most that the peak can be."""
    if readings is None:
        remedy = "gate a model that runs in a process on this machine, and on its CPU"
        return unmeasured("max_memory", limit, "this model's memory cannot be seen from here", remedy)
    verdict = verdict_on("max_memory", readings, limit, strict)
    message = message_on("max_memory", "peak memory", readings, limit, span="between {} and {}")
    remedy = "restart any server, so that only this run's peak counts, or raise max_memory"
    check = Check("max_memory", verdict, message, floor=True, remedy=remedy if verdict == "inconclusive" else None)
    return Limit(check, limit, readings, runs)


def is_past_limit(found: Limit) -> bool:
    """Tell whether the estimate lies on the wrong side of the limit."""
    assert found.measured is not None
    return verdict_on(found.check.gate, found.measured, found.limit, strict=True) == "fail"


def verdict_on(key: str, measured: Estimate, limit: float, strict: bool) -> Verdict:
    """Judge an estimate against a limit. A maximum is a floor under the negated figure."""
    sign = 1 if gates.BY_KEY[key].is_minimum else -1
    return against_floor(shifted(measured, by=0, sign=sign), sign * limit, strict)


def message_on(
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
