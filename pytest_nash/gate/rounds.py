"""Timing for as many rounds as a verdict needs, counting only the undisturbed ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_nash.core.results import Check, Round
from pytest_nash.gate import speed
from pytest_nash.gate.speed import LOOKS, MIN_ROUNDS, USUAL_ROUNDS, Setting, Speed
from pytest_nash.suite.schema import MAX_TIMING_S

# What a baseline's interval may span on either side, as a share of `max_slowdown`.
PRECISION = 0.4
# With more of its rounds disturbed than this, a machine is too busy to be given more.
MAX_DISTURBED = 0.25


@dataclass(frozen=True)
class Plan:
    lengths: dict[str, list[int]]
    old: Speed | None
    setting: Setting
    for_baseline: bool = False
    max_seconds: float = MAX_TIMING_S


@dataclass(frozen=True)
class Timing:
    rounds: list[Round]
    quiet: int
    speed: Speed
    checks: list[Check]
    notices: list[str]

    @property
    def storable(self) -> bool:
        return self.quiet >= MIN_ROUNDS


def time_rounds(more: Callable[[int], Iterable[Round]], plan: Plan) -> Timing:
    rounds: list[Round] = []
    for look in LOOKS:
        if (count := allowed(rounds, look, plan.max_seconds)) < 1:
            break
        rounds += more(count)
        timing = _judge(rounds, plan)
        if _settled(timing, plan):
            break
    return timing


def allowed(rounds: list[Round], look: int, max_seconds: float) -> int:
    """How many more rounds may be run on the way to a look."""
    if look <= USUAL_ROUNDS:
        return look - len(rounds)
    if sum(entry.disturbance is not None for entry in rounds) > MAX_DISTURBED * len(rounds):
        return 0
    spent = sum(entry.dense + entry.pruned for entry in rounds)
    return min(look, int(len(rounds) * max_seconds / spent)) - len(rounds)


def _settled(timing: Timing, plan: Plan) -> bool:
    """A baseline's noise limits later comparisons, and a failure may be accepted as one, so both need precision."""
    verdicts = {check.verdict for check in timing.checks}
    if "fail" in verdicts or plan.for_baseline:
        precise = timing.speed.uncertainty <= PRECISION * plan.setting.limits.max_slowdown
        return len(timing.rounds) >= USUAL_ROUNDS and precise
    return "inconclusive" not in verdicts


def _judge(rounds: list[Round], plan: Plan) -> Timing:
    quiet = [entry for entry in rounds if entry.disturbance is None]
    counted = quiet if len(quiet) >= MIN_ROUNDS else rounds
    now = Speed([round(r.dense, 6) for r in counted], [round(r.pruned, 6) for r in counted], plan.lengths)
    if len(quiet) >= MIN_ROUNDS:
        return Timing(rounds, len(quiet), now, *speed.checks(now, plan.old, plan.setting))
    cause = next(entry.disturbance for entry in rounds if entry.disturbance)
    message = (
        f"{cause} in {len(rounds) - len(quiet)} of {len(rounds)} rounds, and a verdict or a baseline needs "
        f"{MIN_ROUNDS} quiet ones; rerun on an idle machine"
    )
    check = Check("contention", "inconclusive", message, floor=plan.setting.limits.min_speedup is not None)
    return Timing(rounds, len(quiet), now, [check], [])
