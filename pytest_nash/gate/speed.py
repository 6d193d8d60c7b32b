"""Gates on speedup and latency."""

from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from pytest_nash.core import units
from pytest_nash.core.results import Check, Estimate
from pytest_nash.core.roles import NAMES, Mode, Role, mode_of_signature, stored_pair
from pytest_nash.gate import intervals
from pytest_nash.gate.rules import (
    against_baseline,
    against_floor,
    critical,
    needed_against_baseline,
    needed_against_floor,
    shifted,
)
from pytest_nash.store.migrate import CLOCK
from pytest_nash.suite.schema.limits import Limits

# The gates are looked at after this many rounds, and each look spends an equal part of a 5% error.
LOOKS = (6, 12, 20, 40, 80, 160)
LEVEL = 1 - (1 - intervals.LEVEL) / len(LOOKS)
MIN_ROUNDS = LOOKS[0]
USUAL_ROUNDS = 20  # enough on a steady machine; more are run only within a time limit
FALSE_ALARMS = 0.01  # shared by a run's speed items, and by the two gates of each
MACHINE_DRIFT = 0.25  # how much of a change in the reference model's latency is put down to the machine
LOAD_BEND = 1.6  # the most by which other work on the machine is taken to bend a speedup

Lengths = dict[Role, list[int]]  # the tokens that each model decodes for each input


@dataclass(frozen=True)
class SpeedContext:
    """What a speed verdict depends on, besides the rounds."""

    limits: Limits
    strict: bool = False
    items: int = 1  # speed items in the run
    changed: bool = False  # the provenance is not the baseline's
    reference_changed: bool = False  # and differs in the libraries, the prompt or the decoding settings
    decisive: bool = False  # what the last look leaves undecided fails, if it is likely to be a regression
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
        """Half the width of the speedup's interval, as a share of the speedup. Of one model alone, the latency's."""
        figure = intervals.median(self.candidate, LEVEL) if self.reference is None else self.speedup
        return (figure.high - figure.low) / 2 / figure.value

    def to_json(self) -> dict[str, Any]:
        return {"clock": CLOCK, "lengths": self.lengths, "seconds": stored_pair(self.reference, self.candidate)}

    @classmethod
    def from_json(cls, baseline: dict[str, Any]) -> "Speed":
        """Read the rounds of a baseline that has passed through `migrate.load`."""
        reference = [float(value) for value in baseline["seconds"]["dense"]]
        candidate = [float(value) for value in baseline["seconds"]["pruned"]]
        roles: tuple[Role, ...] = ("dense", "pruned")
        lengths = {role: [int(value) for value in baseline["lengths"][role]] for role in roles}
        lowest = min(min(reference), min(candidate), min(lengths["dense"]), min(lengths["pruned"]))
        if len(reference) != len(candidate) or lowest <= 0:
            raise ValueError("its rounds are not pairs of positive numbers")
        is_alone = mode_of_signature(baseline["signature"]) == "alone"
        return cls(None if is_alone else reference, candidate, lengths, baseline.get("speedup_bias"))


def checks(run: Speed, old: Speed | None, context: SpeedContext) -> tuple[list[Check], list[str]]:
    """Return the gates' verdicts, and any notices."""
    limits = context.limits
    floors = []
    if limits.min_speedup is not None and run.reference:
        floors.append(_floor_check(run, limits.min_speedup, context.strict))
    if old is None:
        return floors, []

    latency = intervals.median_ratio(run.candidate, old.candidate, LEVEL)
    latency_check = _latency_check(run, old, latency, context)
    is_far_faster = latency.high < 1 / (1 + limits.max_latency_increase)
    if run.reference is None:
        stale = f"the baseline is stale: latency went {_latencies(run, old)}. Use --nash-update=all"
        return [latency_check], [stale] if is_far_faster else []

    gain = intervals.median_ratio(run.ratios, old.ratios, LEVEL)
    allowed = _allowed_slowdown(old, limits)
    notices = []
    if gain.value < 1 - allowed and _reference_got_faster(run, old, latency, context):
        message = f"speedup fell {_speedups(run, old)} only because {context.reference_name} got faster"
        notices.append(message)
        slowdown_check = Check("max_slowdown", "pass", message)
    else:
        slowdown_check = _slowdown_check(run, old, context)
    if old.speedup_bias:
        notices.append(
            f"the speed baseline is from an earlier, biased clock, so the speedup may fall by {allowed:.0%} in place "
            f"of {limits.max_slowdown:.0%}. Store it again with --nash-update=all"
        )
    elif gain.low > 1 + limits.max_slowdown or is_far_faster:
        moves = f"speedup went {_speedups(run, old)}, latency {_latencies(run, old)}"
        notices.append(f"the baseline is stale: {moves}. Use --nash-update=all")
    return [*floors, slowdown_check, latency_check], notices


def despite_load(run: Speed, old: Speed | None, limits: Limits) -> list[Check]:
    """Return the failures that disturbed rounds show, as they are too large for the load to have made."""
    if run.reference is None:
        return []
    best_case = run.speedup.high * LOAD_BEND
    found = []
    if limits.min_speedup is not None and best_case < limits.min_speedup:
        found.append(_floor_check(run, limits.min_speedup, strict=False))
    if old:
        allowed = _allowed_slowdown(old, limits)
        if best_case < old.speedup.low * (1 - allowed):
            context = SpeedContext(limits, decisive=True, last_look=True)
            found.append(_baseline_check("max_slowdown", _speedups(run, old), run.ratios, old.ratios, allowed, context))
    return [replace(check, message=f"{check.message}, which is more than load can explain") for check in found]


def _speedups(run: Speed, old: Speed) -> str:
    return f"from {median(old.ratios):.2f}x to {median(run.ratios):.2f}x"


def _latencies(run: Speed, old: Speed) -> str:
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
    check = _baseline_check("max_slowdown", _speedups(run, old), run.ratios, old.ratios, allowed, context)
    if check.verdict != "inconclusive" or old.uncertainty <= max(run.uncertainty, context.limits.max_slowdown / 2):
        return check
    cause = f"the baseline's {len(old.candidate)} rounds give its speedup only within {old.uncertainty:.0%}"
    remedy = "store the baseline again on an idle machine, with --nash-update=all"
    return Check(check.gate, "inconclusive", f"{check.message}; {cause}", remedy=remedy)


def _latency_check(run: Speed, old: Speed, latency: Estimate, context: SpeedContext) -> Check:
    """Check the rise of the candidate's latency. A rise that a slower machine can explain is undecided."""
    tolerance = context.limits.max_latency_increase
    span = _latencies(run, old)
    check = _baseline_check("max_latency_increase", span, run.candidate, old.candidate, tolerance, context)
    if check.verdict != "fail" or not _machine_got_slower(run, old, latency, context):
        return check
    excuse = "nothing recorded has changed, so it may be the machine"
    if run.reference:
        excuse = f"{context.reference_name} slowed too, and {excuse}"
    return Check(check.gate, "inconclusive", f"{check.message}; {excuse}", remedy="rerun later")


def _machine_got_slower(run: Speed, old: Speed, latency: Estimate, context: SpeedContext) -> bool:
    """Tell whether the machine's pace can explain a rise in latency.

    A shared host changes pace with no load that its guest can see, and the rounds of one run do not show that noise.
    The pace is read from the reference model or, if there is none, from the only model.
    """
    pace = median(run.reference or run.candidate) / median(old.reference or old.candidate)
    drift = min(pace, 1 + MACHINE_DRIFT)
    tolerance: float = context.limits.max_latency_increase
    return not context.changed and latency.value / drift <= 1 + tolerance


def _reference_got_faster(run: Speed, old: Speed, latency: Estimate, context: SpeedContext) -> bool:
    """Tell whether the speedup fell only because the reference model got faster.

    A slowed candidate on a faster day looks the same, so this needs a cause, or a gain too large for such a day.
    """
    assert run.reference and old.reference
    reference = intervals.median_ratio(run.reference, old.reference, LEVEL)
    tolerance: float = context.limits.max_slowdown
    candidate_held = latency.low <= 1 and latency.high <= 1 + tolerance
    if context.reference_changed:
        return candidate_held and reference.high < 1 and reference.value < 1 - tolerance
    return candidate_held and reference.high < 1 - MACHINE_DRIFT and latency.low >= 1 - tolerance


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
    """Check how the median of the rounds' speedups, or of their seconds, has changed since the baseline."""
    title = "speedup" if gate == "max_slowdown" else "latency"
    worse = -1 if gate == "max_slowdown" else 1  # the sign of a harmful change

    def change_at(level: float) -> Estimate:
        return shifted(intervals.median_ratio(new, old, level), -1)

    change = change_at(LEVEL)
    harm = shifted(change, 0, worse)
    errors = critical(FALSE_ALARMS / context.items / 2, min(len(new), len(old)))
    noise = errors * intervals.standard_error(harm, LEVEL)
    verdict = against_baseline(harm, tolerance, noise)
    if verdict == "inconclusive" and context.decisive and context.last_look:
        plain = change_at(intervals.LEVEL)
        if against_baseline(shifted(plain, 0, worse), tolerance) == "fail":
            verdict = "fail"
            change = plain
    verb = "fell" if change.value < 0 else "rose"
    message = (
        f"{title} {verb} {span} ({change.value:+.0%}, "
        f"95% interval {change.low:+.0%} to {change.high:+.0%}; {tolerance:.0%} allowed)"
    )
    needs = None
    if verdict == "inconclusive":
        needs = needed_against_baseline(intervals.narrowing(harm), tolerance, noise, len(new))
    return Check(gate, verdict, message, needs=needs)
