"""Gates on speedup and latency."""

from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from pytest_nash.core import units
from pytest_nash.core.results import Check, Estimate
from pytest_nash.core.roles import NAMES, Mode
from pytest_nash.gate import intervals
from pytest_nash.gate.rules import (
    against_baseline,
    against_floor,
    critical,
    needed_against_baseline,
    needed_against_floor,
    shifted,
)
from pytest_nash.suite.schema.suite import Limits

# The gates are looked at after this many rounds, and each look spends an equal part of a 5% error.
LOOKS = (6, 12, 20, 40, 80, 160)
LEVEL = 1 - (1 - intervals.LEVEL) / len(LOOKS)
MIN_ROUNDS = LOOKS[0]
USUAL_ROUNDS = 20  # enough on a steady machine; more are run only within a time limit
FALSE_ALARMS = 0.01  # shared by a run's speed items, and by the two gates of each
MACHINE_DRIFT = 0.25  # how much of a change in the dense model's latency is put down to the machine
LOAD_BEND = 1.6  # the most by which other work on the machine is taken to bend a speedup
CLOCK = 2  # baselines without this mark were timed by a clock that depended on the caller's depth
OLD_CLOCK_BIAS = 1.2  # the most by which that clock overstated a speedup


@dataclass(frozen=True)
class SpeedContext:
    limits: Limits
    strict: bool = False
    items: int = 1  # speed items in the run
    changed: bool = False  # the provenance is not the baseline's
    dense_changed: bool = False  # and differs in the libraries, the prompt or the decoding settings
    decisive: bool = False  # what the last look leaves undecided fails, if it is likely to be a regression
    last_look: bool = False
    mode: Mode = "pruned"

    @property
    def dense(self) -> str:
        return f"the {NAMES[self.mode].dense} model"


@dataclass(frozen=True)
class Speed:
    """The seconds of each undisturbed round, and the tokens that each model decoded for each input."""

    dense: list[float]
    pruned: list[float]
    lengths: dict[str, list[int]]
    clock: int = CLOCK

    @property
    def ratios(self) -> list[float]:
        return [dense / pruned for dense, pruned in zip(self.dense, self.pruned, strict=True)]

    @property
    def speedup(self) -> Estimate:
        return intervals.median(self.ratios, LEVEL)

    @property
    def uncertainty(self) -> float:
        """Half the width of the speedup's interval, as a share of the speedup."""
        speedup = self.speedup
        return (speedup.high - speedup.low) / 2 / speedup.value

    @property
    def latency_uncertainty(self) -> float:
        latency = intervals.median(self.pruned, LEVEL)
        return (latency.high - latency.low) / 2 / latency.value

    def to_json(self) -> dict[str, Any]:
        return {"clock": self.clock, "lengths": self.lengths, "seconds": {"dense": self.dense, "pruned": self.pruned}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Speed":
        sides = ("dense", "pruned")
        dense, pruned = ([float(value) for value in stored["seconds"][side]] for side in sides)
        lengths = {side: [int(value) for value in stored["lengths"][side]] for side in sides}
        if len(dense) != len(pruned) or min(dense + pruned) <= 0 or min(map(min, lengths.values())) <= 0:
            raise ValueError("its rounds are not pairs of positive numbers")
        return cls(dense, pruned, lengths, int(stored.get("clock", 1)))


def checks(run: Speed, old: Speed | None, context: SpeedContext) -> tuple[list[Check], list[str]]:
    """The gates' verdicts, and any notices."""
    limits = context.limits
    found = [] if limits.min_speedup is None else [_floor_check(run, limits.min_speedup, context.strict)]
    if old is None:
        return found, []
    gain = intervals.median_ratio(run.ratios, old.ratios, LEVEL)
    latency = intervals.median_ratio(run.pruned, old.pruned, LEVEL)
    speedups = f"from {median(old.ratios):.2f}x to {median(run.ratios):.2f}x"
    latencies = f"from {units.seconds(median(old.pruned))} to {units.seconds(median(run.pruned))}"
    slower = _latency_check(run, old, latency, latencies, context)
    stale = latency.high < 1 / (1 + limits.max_latency_increase)
    if context.mode == "alone":
        return [slower], [f"the baseline is stale: latency went {latencies}. Use --nash-update=all"] * stale
    allowed = _allowed_slowdown(old, limits)
    slowdown = _baseline_check("max_slowdown", speedups, run.ratios, old.ratios, allowed, context)
    notices = []
    if gain.value < 1 - allowed and _dense_got_faster(run, old, latency, context):
        notices.append(f"speedup fell {speedups} only because {context.dense} got faster")
        slowdown = Check("max_slowdown", "pass", notices[-1])
    if slowdown.verdict == "inconclusive" and old.uncertainty > max(run.uncertainty, limits.max_slowdown / 2):
        message = f"{slowdown.message}; the baseline's {len(old.dense)} rounds give its speedup only within "
        remedy = "store the baseline again on an idle machine, with --nash-update=all"
        slowdown = Check("max_slowdown", "inconclusive", f"{message}{old.uncertainty:.0%}", remedy=remedy)
    if old.clock != CLOCK:
        notices.append(
            f"the speed baseline is from an earlier, biased clock, so the speedup may fall by {allowed:.0%} in place "
            f"of {limits.max_slowdown:.0%}. Store it again with --nash-update=all"
        )
    elif gain.low > 1 + limits.max_slowdown or stale:
        notices.append(f"the baseline is stale: speedup went {speedups}, latency {latencies}. Use --nash-update=all")
    return [*found, slowdown, slower], notices


def _latency_check(run: Speed, old: Speed, latency: Estimate, span: str, context: SpeedContext) -> Check:
    tolerance = context.limits.max_latency_increase
    slower = _baseline_check("max_latency_increase", span, run.pruned, old.pruned, tolerance, context)
    if slower.verdict != "fail" or not _machine_got_slower(run, old, latency, context):
        return slower
    both = f"{context.dense} slowed too, and " * (context.mode != "alone")
    excuse = f"{both}nothing recorded has changed, so it may be the machine"
    return Check(slower.gate, "inconclusive", f"{slower.message}; {excuse}", remedy="rerun later")


def despite_load(run: Speed, old: Speed | None, limits: Limits) -> list[Check]:
    """The failures that disturbed rounds show, as they are too large for the load to have made."""
    found, speedup = [], run.speedup
    if limits.min_speedup is not None and speedup.high * LOAD_BEND < limits.min_speedup:
        found.append(_floor_check(run, limits.min_speedup, strict=False))
    if old and speedup.high * LOAD_BEND < old.speedup.low * (1 - (allowed := _allowed_slowdown(old, limits))):
        span = f"from {median(old.ratios):.2f}x to {speedup.value:.2f}x"
        context = SpeedContext(limits, decisive=True, last_look=True)
        found.append(_baseline_check("max_slowdown", span, run.ratios, old.ratios, allowed, context))
    return [replace(check, message=f"{check.message}, which is more than load can explain") for check in found]


def _allowed_slowdown(old: Speed, limits: Limits) -> float:
    return limits.max_slowdown if old.clock == CLOCK else 1 - (1 - limits.max_slowdown) / OLD_CLOCK_BIAS


def _machine_got_slower(run: Speed, old: Speed, latency: Estimate, context: SpeedContext) -> bool:
    """A shared host changes pace with no load that its guest can see. Rounds within a run do not show that noise."""
    drift = min(median(run.dense) / median(old.dense), 1 + MACHINE_DRIFT)
    return not context.changed and latency.value / drift <= 1 + context.limits.max_latency_increase


def _dense_got_faster(run: Speed, old: Speed, latency: Estimate, context: SpeedContext) -> bool:
    """A slowed model on a faster day looks the same, so this needs a cause, or a gain too large for such a day."""
    dense, tolerance = intervals.median_ratio(run.dense, old.dense, LEVEL), context.limits.max_slowdown
    pruned_held = latency.low <= 1 and latency.high <= 1 + tolerance
    if context.dense_changed:
        return pruned_held and dense.high < 1 and dense.value < 1 - tolerance
    return pruned_held and dense.high < 1 - MACHINE_DRIFT and latency.low >= 1 - tolerance


def _floor_check(run: Speed, floor: float, strict: bool) -> Check:
    speedup = run.speedup
    verdict = against_floor(speedup, floor, strict)
    message = (
        f"speedup is {speedup.value:.2f}x "
        f"(95% interval {speedup.low:.2f}x to {speedup.high:.2f}x; min_speedup is {floor:.2f}x)"
    )
    undecided = verdict == "inconclusive"
    needs = needed_against_floor(intervals.narrowing(speedup), floor, len(run.dense)) if undecided else None
    return Check("min_speedup", verdict, message, True, needs)


def _baseline_check(
    gate: str, span: str, new: list[float], old: list[float], tolerance: float, context: SpeedContext
) -> Check:
    title, worse = ("speedup", -1) if gate == "max_slowdown" else ("latency", 1)

    def change_at(level: float) -> Estimate:
        return shifted(intervals.median_ratio(new, old, level), -1)

    harm = shifted(change := change_at(LEVEL), 0, worse)
    errors = critical(FALSE_ALARMS / context.items / 2, min(len(new), len(old)))
    noise = errors * intervals.standard_error(harm, LEVEL)
    verdict = against_baseline(harm, tolerance, noise)
    if verdict == "inconclusive" and context.decisive and context.last_look:
        plain = change_at(intervals.LEVEL)
        if against_baseline(shifted(plain, 0, worse), tolerance) == "fail":
            verdict, change = "fail", plain
    message = (
        f"{title} {'fell' if change.value < 0 else 'rose'} {span} ({change.value:+.0%}, "
        f"95% interval {change.low:+.0%} to {change.high:+.0%}; {tolerance:.0%} allowed)"
    )
    undecided = verdict == "inconclusive"
    needs = needed_against_baseline(intervals.narrowing(harm), tolerance, noise, len(new)) if undecided else None
    return Check(gate, verdict, message, needs=needs)
