"""Gates on speedup and latency."""

from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any, NamedTuple

from pytest_nash.core import units
from pytest_nash.core.check import Check
from pytest_nash.core.estimate import Estimate
from pytest_nash.core.roles import NAMES, Mode, Role, by_role
from pytest_nash.gate import intervals
from pytest_nash.gate.rules import (
    FAR,
    TESTS_IN_A_RUN,
    against_baseline,
    against_floor,
    critical,
    for_review,
    may_hide_harm,
    needed_against_baseline,
    needed_against_floor,
    shifted,
)
from pytest_nash.suite.schema.limits import Limits

# The gates are looked at after this many rounds, and each look spends an equal part of a 5% error.
LOOKS = (6, 12, 20, 40, 80, 160)
LEVEL = 1 - (1 - intervals.LEVEL) / len(LOOKS)
MIN_ROUNDS = LOOKS[0]
USUAL_ROUNDS = 20  # enough on a steady machine; more are run only within a time limit
FALSE_ALARMS = 0.01  # shared by ten speed items, and by the two gates of each
MACHINE_DRIFT = 0.25  # how much of a change in the reference model's latency is put down to the machine
IDLE = "rerun on an idle machine"
STEADY_SERVER = "see in the server's log why calls fail, or lower the load on it"
MAX_LOAD_DISTORTION = 1.6  # the largest factor by which other work on the machine is taken to change a speedup

Lengths = dict[Role, list[int]]  # the tokens that each model decodes for each input


class TimedRow(NamedTuple):
    """What a baseline records of one row of the timed batch."""

    identity: str
    length: int  # of its input


@dataclass(frozen=True)
class SpeedContext:
    """What a speed verdict depends on, besides the rounds."""

    limits: Limits
    strict: bool = False
    changed: bool = False  # the provenance is not the baseline's
    reference_changed: bool = False  # the libraries, the prompt or the decoding settings are not the baseline's
    decisive: bool = False  # a check that needs review fails
    last_look: bool = False
    mode: Mode = "pruned"

    @property
    def reference_name(self) -> str:
        return f"the {NAMES[self.mode].reference} model"


@dataclass(frozen=True)
class Speed:
    """The seconds that each model took in each undisturbed round."""

    reference: list[float] | None  # None for one model alone, which has no speedup
    candidate: list[float]
    lengths: Lengths
    speedup_bias: float | None = None  # the most by which an old baseline's clock overstated the speedup
    timed: list[TimedRow] = field(default_factory=list)
    words: int | None = None  # the words that the candidate writes for the timed rows, when it decodes freely

    @property
    def ratios(self) -> list[float]:
        """The speedup in each round."""
        assert self.reference is not None
        return [reference / candidate for reference, candidate in zip(self.reference, self.candidate, strict=True)]

    @property
    def speedup(self) -> Estimate:
        return intervals.median(self.ratios, LEVEL)

    @property
    def uncertainty(self) -> float:
        """Half the width of the speedup's interval, as a share of the speedup. One model alone uses its latency."""
        figure = intervals.median(self.candidate, LEVEL) if self.reference is None else self.speedup
        return (figure.high - figure.low) / 2 / figure.value

    def summary(self) -> dict[str, Any]:
        """Return what a reviewer reads in a baseline's diff."""
        speedup = {"speedup": round(self.speedup.value, 3)} if self.reference else {}
        return speedup | {"latency_s": round(median(self.candidate), 6), "rounds": len(self.candidate)}

    def to_json(self) -> dict[str, Any]:
        return {
            "timed": [list(row) for row in self.timed],
            "words": self.words,
            "lengths": self.lengths,
            "seconds": by_role(self.reference, self.candidate),
        }

    @classmethod
    def from_json(cls, baseline: dict[str, Any]) -> "Speed":
        """Read the rounds of a baseline that has passed through `migrate.load`."""
        candidate = [float(value) for value in baseline["seconds"]["pruned"]]
        reference = None
        if baseline["signature"]["method"] != "none":
            reference = [float(value) for value in baseline["seconds"]["dense"]]
        roles: tuple[Role, ...] = ("dense", "pruned")
        lengths = {role: [int(value) for value in baseline["lengths"][role]] for role in roles}
        lowest = min(min(reference or candidate), min(candidate), min(lengths["dense"]), min(lengths["pruned"]))
        if (reference is not None and len(reference) != len(candidate)) or lowest <= 0:
            raise ValueError("its rounds are not pairs of positive numbers")
        timed = [TimedRow(str(identity), int(length)) for identity, length in baseline["timed"]]
        words = None if baseline["words"] is None else int(baseline["words"])
        return cls(reference, candidate, lengths, baseline.get("speedup_bias"), timed, words)


def checks(run: Speed, old: Speed | None, context: SpeedContext) -> tuple[list[Check], list[str]]:
    """Return the gates' verdicts, and any notices."""
    limits = context.limits
    floors = []
    if limits.min_speedup is not None and run.reference:
        floors.append(_floor_check(run, limits.min_speedup, context.strict))
    if old is None:
        return floors, []

    latency_ratio = intervals.median_ratio(run.candidate, old.candidate, LEVEL)
    latency_check = _latency_check(run, old, latency_ratio, context)
    is_far_faster = latency_ratio.high < 1 / (1 + limits.max_latency_increase)
    if run.reference is None:
        improvement = f"latency fell {_latency_span(run, old)}" if is_far_faster else None
        return [replace(latency_check, improvement=improvement)], []

    speedup_ratio = intervals.median_ratio(run.ratios, old.ratios, LEVEL)
    allowed = _allowed_slowdown(old, limits)
    notices = []
    if speedup_ratio.value < 1 - allowed and _reference_got_faster(run, old, latency_ratio, context):
        message = f"speedup fell {_speedup_span(run, old)} only because {context.reference_name} got faster"
        notices.append(message)
        slowdown_check = Check("max_slowdown", "pass", message)
    else:
        slowdown_check = _slowdown_check(run, old, context)
    if speedup_ratio.low > 1 + limits.max_slowdown or is_far_faster:
        improvement = f"speedup went {_speedup_span(run, old)}, and latency {_latency_span(run, old)}"
        slowdown_check = replace(slowdown_check, improvement=improvement)
    return [*floors, slowdown_check, latency_check], notices


def biased_clock_notice(old: Speed, limits: Limits) -> str | None:
    """Return a notice if the baseline's clock widens the limit on the speedup."""
    if not (old.speedup_bias and old.reference):
        return None
    return (
        f"the speed baseline is from an earlier, biased clock, so the speedup may fall by "
        f"{_allowed_slowdown(old, limits):.0%} in place of {limits.max_slowdown:.0%}. Store it again with --nash-update"
    )


def despite_load(run: Speed, old: Speed | None, context: SpeedContext) -> list[Check]:
    """Judge disturbed rounds: return the failures that load cannot explain, or else any checks for review."""
    failures = _failures_despite_load(run, old, context.limits)
    if failures:
        return failures
    return _reviews_despite_load(run, old, context)


def _failures_despite_load(run: Speed, old: Speed | None, limits: Limits) -> list[Check]:
    """Return a failure for each limit on the speedup that is missed by more than load can explain."""
    if run.reference is None:
        return []
    best_case = run.speedup.high * MAX_LOAD_DISTORTION
    found = []
    if limits.min_speedup is not None and best_case < limits.min_speedup:
        found.append(_floor_check(run, limits.min_speedup, strict=False))
    if old:
        allowed = _allowed_slowdown(old, limits)
        if best_case < old.speedup.low * (1 - allowed):
            check = _baseline_check(
                "max_slowdown", _speedup_span(run, old), run.ratios, old.ratios, allowed, SpeedContext(limits)
            )
            found.append(replace(check, verdict="fail", needs=None))
    return [replace(check, message=f"{check.message}, which is more than load can explain") for check in found]


def _reviews_despite_load(run: Speed, old: Speed | None, context: SpeedContext) -> list[Check]:
    """Return a check for review for a speedup under its floor, and for each figure that may be far past its limit."""
    limits = context.limits
    found = []
    if run.reference and limits.min_speedup is not None and run.speedup.value < limits.min_speedup:
        found.append(_floor_check(run, limits.min_speedup, strict=False))
    if old and old.reference:
        allowed = _allowed_slowdown(old, limits)
        worst_fall = 1 - intervals.median_ratio(run.ratios, old.ratios, intervals.LEVEL).low
        if worst_fall > FAR * allowed:
            found.append(
                _baseline_check("max_slowdown", _speedup_span(run, old), run.ratios, old.ratios, allowed, context)
            )
    if old:
        allowed = limits.max_latency_increase
        worst_rise = intervals.median_ratio(run.candidate, old.candidate, intervals.LEVEL).high - 1
        if worst_rise > FAR * allowed:
            span = _latency_span(run, old)
            found.append(_baseline_check("max_latency_increase", span, run.candidate, old.candidate, allowed, context))
    return [for_review(replace(check, remedy=IDLE), context.decisive) for check in found]


def _speedup_span(run: Speed, old: Speed) -> str:
    return f"from {median(old.ratios):.2f}x to {median(run.ratios):.2f}x"


def _latency_span(run: Speed, old: Speed) -> str:
    return f"from {units.seconds(median(old.candidate))} to {units.seconds(median(run.candidate))}"


def _allowed_slowdown(old: Speed, limits: Limits) -> float:
    """Return the share by which the speedup may fall, which is larger if the baseline's clock was biased."""
    allowed: float = limits.max_slowdown
    if old.speedup_bias:
        return 1 - (1 - allowed) / old.speedup_bias
    return allowed


def _slowdown_check(run: Speed, old: Speed, context: SpeedContext) -> Check:
    """Check the fall of the speedup. If the baseline's own noise leaves it undecided, say so."""
    allowed = _allowed_slowdown(old, context.limits)
    check = _baseline_check("max_slowdown", _speedup_span(run, old), run.ratios, old.ratios, allowed, context)
    if check.verdict != "inconclusive":
        return check
    baseline_is_precise = old.uncertainty <= max(run.uncertainty, context.limits.max_slowdown / 2)
    if baseline_is_precise:
        return check
    cause = f"the baseline's {len(old.candidate)} rounds give its speedup only within {old.uncertainty:.0%}"
    remedy = "store the baseline again on an idle machine, with --nash-update=all"
    return replace(check, message=f"{check.message}; {cause}", needs=None, remedy=remedy)


def _latency_check(run: Speed, old: Speed, latency_ratio: Estimate, context: SpeedContext) -> Check:
    """Check the rise of the candidate's latency. A rise that a slower machine can explain is undecided."""
    tolerance = context.limits.max_latency_increase
    span = _latency_span(run, old)
    check = _baseline_check("max_latency_increase", span, run.candidate, old.candidate, tolerance, context)
    if check.verdict != "fail" or not _machine_got_slower(run, old, latency_ratio, context):
        return check
    excuse = "nothing recorded has changed, so it may be the machine"
    if run.reference:
        excuse = f"{context.reference_name} slowed too, and {excuse}"
    return Check(check.gate, "inconclusive", f"{check.message}; {excuse}", remedy="rerun later")


def _machine_got_slower(run: Speed, old: Speed, latency_ratio: Estimate, context: SpeedContext) -> bool:
    """Tell whether the machine's pace can explain a rise in latency.

    A shared host changes pace with no load that its guest can see, and the rounds of one run do not show that noise.
    The pace is read from the reference model or, if there is none, from the only model.
    """
    pace = median(run.reference or run.candidate) / median(old.reference or old.candidate)
    drift = min(pace, 1 + MACHINE_DRIFT)
    tolerance: float = context.limits.max_latency_increase
    return not context.changed and latency_ratio.value / drift <= 1 + tolerance


def _reference_got_faster(run: Speed, old: Speed, latency_ratio: Estimate, context: SpeedContext) -> bool:
    """Tell whether the speedup fell only because the reference model got faster.

    A slower candidate on a machine that runs faster today looks the same. So the reference's gain must have a recorded
    cause, or be too large for the machine's drift to explain.
    """
    assert run.reference and old.reference
    reference_ratio = intervals.median_ratio(run.reference, old.reference, LEVEL)
    tolerance: float = context.limits.max_slowdown
    candidate_held = latency_ratio.low <= 1 and latency_ratio.high <= 1 + tolerance
    if context.reference_changed:
        return candidate_held and reference_ratio.high < 1 and reference_ratio.value < 1 - tolerance
    return candidate_held and reference_ratio.high < 1 - MACHINE_DRIFT and latency_ratio.low >= 1 - tolerance


def _floor_check(run: Speed, floor: float, strict: bool) -> Check:
    speedup = run.speedup
    verdict = against_floor(speedup, floor, strict)
    message = (
        f"speedup is {speedup.value:.2f}x "
        f"(95% interval {speedup.low:.2f}x to {speedup.high:.2f}x; min_speedup is {floor:.2f}x)"
    )
    needs = None
    if verdict == "inconclusive":
        needs = needed_against_floor(intervals.narrowing(speedup), floor, len(run.candidate))
    return Check("min_speedup", verdict, message, floor=True, needs=needs)


def _baseline_check(
    gate: str, span: str, new: list[float], old: list[float], tolerance: float, context: SpeedContext
) -> Check:
    """Check how the median of the rounds' speedups, or of their seconds, has changed since the baseline.

    `span` words that change for the message, as in "from 2.10x to 1.80x".
    """
    title = "speedup" if gate == "max_slowdown" else "latency"
    worse = -1 if gate == "max_slowdown" else 1  # the sign of a harmful change

    def change_at(level: float) -> Estimate:
        return shifted(intervals.median_ratio(new, old, level), by=-1)

    change = change_at(LEVEL)
    harm = shifted(change, by=0, sign=worse)
    errors = critical(FALSE_ALARMS / TESTS_IN_A_RUN / 2, min(len(new), len(old)))
    noise = errors * intervals.standard_error(harm, LEVEL)
    verdict = against_baseline(harm, tolerance, noise)
    needs_review = False
    if verdict == "inconclusive" and context.last_look:
        plain = change_at(intervals.LEVEL)  # the 95% interval, not widened for the number of looks
        needs_review = may_hide_harm(shifted(plain, by=0, sign=worse), tolerance)
        if needs_review:
            change = plain
    verb = "fell" if change.value < 0 else "rose"
    message = (
        f"{title} {verb} {span} ({change.value:+.0%}, "
        f"95% interval {change.low:+.0%} to {change.high:+.0%}; {tolerance:.0%} allowed)"
    )
    if verdict != "inconclusive":
        return Check(gate, verdict, message)
    needs = needed_against_baseline(intervals.narrowing(harm), tolerance, noise, len(new))
    if needs_review:
        return for_review(Check(gate, verdict, message, needs=needs), context.decisive)
    smallest = max(tolerance, harm.value - harm.low)
    message += f"; {len(new)} rounds can show only a change of {smallest:.0%} or more"
    return Check(gate, verdict, message, needs=needs)
