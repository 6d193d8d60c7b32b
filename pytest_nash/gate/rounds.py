"""Timing for as many rounds as a verdict needs, counting only the undisturbed ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_nash.core.results import Check, Round
from pytest_nash.gate import speed
from pytest_nash.gate.speed import LOOKS, MIN_ROUNDS, Speed
from pytest_nash.suite.schema import Limits


@dataclass(frozen=True)
class Plan:
    lengths: dict[str, list[int]]
    old: Speed | None
    limits: Limits
    strict: bool = False
    items: int = 1  # speed items in the run
    every_round: bool = False  # for a baseline, whose noise limits all later comparisons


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
    """Only a pass stops early. A failure blocks a merge and may be accepted as a baseline, so it gets every round."""
    rounds: list[Round] = []
    for look in LOOKS:
        rounds += more(look - len(rounds))
        timing = _judge(rounds, plan)
        if not plan.every_round and all(check.verdict == "pass" for check in timing.checks):
            break
    return timing


def _judge(rounds: list[Round], plan: Plan) -> Timing:
    quiet = [entry for entry in rounds if entry.disturbance is None]
    counted = quiet if len(quiet) >= MIN_ROUNDS else rounds
    now = Speed([round(r.dense, 6) for r in counted], [round(r.pruned, 6) for r in counted], plan.lengths)
    if len(quiet) >= MIN_ROUNDS:
        return Timing(rounds, len(quiet), now, *speed.checks(now, plan.old, plan.limits, plan.strict, plan.items))
    cause = next(entry.disturbance for entry in rounds if entry.disturbance)
    message = (
        f"{cause} in {len(rounds) - len(quiet)} of {len(rounds)} rounds, and a verdict or a baseline needs "
        f"{MIN_ROUNDS} quiet ones; rerun on an idle machine"
    )
    check = Check("contention", "inconclusive", message, floor=plan.limits.min_speedup is not None)
    return Timing(rounds, len(quiet), now, [check], [])
