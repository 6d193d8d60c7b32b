"""Gates on speedup and latency."""

from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from pytest_nash.core.results import Check, Estimate
from pytest_nash.gate import intervals
from pytest_nash.gate.rules import against_baseline, against_floor, critical, more_needed, shifted, undecided
from pytest_nash.suite.schema import Limits

# The gates are looked at after this many rounds, and each look spends an equal part of a 5% error.
LOOKS = (6, 12, 20, 40, 80, 160)
LEVEL = 1 - (1 - intervals.LEVEL) / len(LOOKS)
MIN_ROUNDS = LOOKS[0]
USUAL_ROUNDS = 20  # enough on a steady machine; more are run only within a time limit
FALSE_ALARMS = 0.01  # shared by a run's speed items, and by the two gates of each
MACHINE_DRIFT = 0.25  # how much of a change in the dense model's latency is put down to the machine


@dataclass(frozen=True)
class Setting:
    limits: Limits
    strict: bool = False
    items: int = 1  # speed items in the run
    changed: bool = False  # the provenance is not the baseline's
    dense_changed: bool = False  # and differs in the libraries, the prompt or the decoding settings


@dataclass(frozen=True)
class Speed:
    """The seconds of each undisturbed round, and the tokens that each model decoded for each input."""

    dense: list[float]
    pruned: list[float]
    lengths: dict[str, list[int]]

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

    def to_json(self) -> dict[str, Any]:
        return {"lengths": self.lengths, "seconds": {"dense": self.dense, "pruned": self.pruned}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Speed":
        sides = ("dense", "pruned")
        dense, pruned = ([float(value) for value in stored["seconds"][side]] for side in sides)
        lengths = {side: [int(value) for value in stored["lengths"][side]] for side in sides}
        if len(dense) != len(pruned) or min(dense + pruned) <= 0 or min(map(min, lengths.values())) <= 0:
            raise ValueError("its rounds are not pairs of positive numbers")
        return cls(dense, pruned, lengths)


def checks(run: Speed, old: Speed | None, setting: Setting) -> tuple[list[Check], list[str]]:
    """The gates' verdicts, and any notices."""
    limits = setting.limits
    found = [] if limits.min_speedup is None else [_floor_check(run, limits.min_speedup, setting.strict)]
    if old is None:
        return found, []
    gain = intervals.median_ratio(run.ratios, old.ratios, LEVEL)
    latency = intervals.median_ratio(run.pruned, old.pruned, LEVEL)
    errors = critical(FALSE_ALARMS / setting.items / 2, min(len(run.dense), len(old.dense)))
    speedups = f"from {median(old.ratios):.2f}x to {median(run.ratios):.2f}x"
    latencies = f"from {median(old.pruned):.3f} s to {median(run.pruned):.3f} s"
    slowdown = _baseline_check("max_slowdown", "speedup", speedups, gain, -1, limits.max_slowdown, errors, run)
    notices = []
    if gain.value < 1 - limits.max_slowdown and _dense_got_faster(run, old, latency, setting):
        notices.append(f"speedup fell {speedups} only because the dense model got faster")
        slowdown = Check("max_slowdown", "pass", notices[-1])
    if slowdown.verdict == "inconclusive" and old.uncertainty > max(run.uncertainty, limits.max_slowdown / 2):
        notices.append(
            f"the baseline's {len(old.dense)} rounds give its speedup only within {old.uncertainty:.0%}, "
            "which limits the gate. Store it again with --nash-update=all"
        )
    if gain.low > 1 + limits.max_slowdown or latency.high < 1 / (1 + limits.max_latency_increase):
        notices.append(f"the baseline is stale: speedup went {speedups}, latency {latencies}. Use --nash-update=all")
    slower = _baseline_check(
        "max_latency_increase", "latency", latencies, latency, 1, limits.max_latency_increase, errors, run
    )
    if slower.verdict == "fail" and _machine_got_slower(run, old, latency, setting):
        excuse = "the dense model slowed too, and nothing recorded has changed, so it may be the machine; rerun later"
        slower = replace(slower, verdict="inconclusive", message=f"{slower.message}; {excuse}")
    return [*found, slowdown, slower], notices


def _machine_got_slower(run: Speed, old: Speed, latency: Estimate, setting: Setting) -> bool:
    """A shared host changes pace with no load that its guest can see. Rounds within a run do not show that noise."""
    drift = min(median(run.dense) / median(old.dense), 1 + MACHINE_DRIFT)
    return not setting.changed and latency.value / drift <= 1 + setting.limits.max_latency_increase


def _dense_got_faster(run: Speed, old: Speed, latency: Estimate, setting: Setting) -> bool:
    """A slowed model on a faster day looks the same, so this needs a cause, or a gain too large for such a day."""
    dense, tolerance = intervals.median_ratio(run.dense, old.dense, LEVEL), setting.limits.max_slowdown
    pruned_held = latency.low <= 1 and latency.high <= 1 + tolerance
    if setting.dense_changed:
        return pruned_held and dense.high < 1 and dense.value < 1 - tolerance
    return pruned_held and dense.high < 1 - MACHINE_DRIFT and latency.low >= 1 - tolerance


def _floor_check(run: Speed, floor: float, strict: bool) -> Check:
    speedup = run.speedup
    verdict = against_floor(speedup, floor, strict)
    message = (
        f"speedup is {speedup.value:.2f}x "
        f"(95% interval {speedup.low:.2f}x to {speedup.high:.2f}x; min_speedup is {floor:.2f}x)"
    )
    if verdict == "inconclusive":
        message += f"; {more_needed(speedup, abs(speedup.value - floor), len(run.dense), 'rounds')}"
    return Check("min_speedup", verdict, message, floor=True)


def _baseline_check(
    gate: str, title: str, span: str, ratio: Estimate, worse: int, tolerance: float, errors: float, run: Speed
) -> Check:
    """`worse` is 1 if a rise does harm, and -1 if a fall does."""
    change = shifted(ratio, -1)
    harm = shifted(change, 0, worse)
    noise = errors * intervals.standard_error(harm, LEVEL)
    verdict = against_baseline(harm, tolerance, noise)
    message = (
        f"{title} {'fell' if change.value < 0 else 'rose'} {span} ({change.value:+.0%}, "
        f"95% interval {change.low:+.0%} to {change.high:+.0%}; {tolerance:.0%} allowed)"
    )
    if verdict == "inconclusive":
        message += f"; {undecided(harm, tolerance, noise, len(run.dense), 'rounds', '.0%')}"
    return Check(gate, verdict, message)
