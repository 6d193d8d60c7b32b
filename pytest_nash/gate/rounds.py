"""Timing for as many rounds as a verdict needs, counting only the undisturbed ones."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from pytest_nash.core.results import Check, Round
from pytest_nash.gate import speed
from pytest_nash.gate.speed import LOOKS, MIN_ROUNDS, USUAL_ROUNDS, Speed, SpeedContext
from pytest_nash.suite.schema.suite import MAX_TIMING_S

# What a baseline's interval may span on either side, as a share of `max_slowdown`.
PRECISION = 0.4
# With more of its rounds disturbed than this, a machine is too busy to be given more.
MAX_DISTURBED = 0.25
ATTEMPTS = 3
IDLE = "rerun on an idle machine"


@dataclass(frozen=True)
class RoundPlan:
    lengths: dict[str, list[int]]
    old: Speed | None
    context: SpeedContext
    for_baseline: bool = False
    max_seconds: float = MAX_TIMING_S


@dataclass(frozen=True)
class TimedRounds:
    rounds: list[Round]
    quiet: int
    speed: Speed
    checks: list[Check]
    notices: list[str]

    @property
    def storable(self) -> bool:
        return self.quiet >= MIN_ROUNDS

    @property
    def busy(self) -> bool:
        return _is_busy(self.rounds)


def time_rounds(
    more: Callable[[int], Iterable[Round]], plan: RoundPlan, wait: Callable[[], bool] = lambda: False
) -> TimedRounds:
    """`wait` lets a busy machine calm down, and says whether it did. The disturbed rounds are then run again."""
    rounds: list[Round] = []
    dropped: list[Round] = []
    for attempt in range(1, ATTEMPTS + 1):
        for look in LOOKS:
            if (count := allowed(rounds, look, plan.max_seconds)) > 0:
                rounds += more(count)
                if _settled(timing := _judge([*dropped, *rounds], plan), plan):
                    return timing
        if attempt == ATTEMPTS or not _is_busy(rounds) or not wait():
            break
        dropped += [entry for entry in rounds if entry.disturbance]
        rounds = [entry for entry in rounds if not entry.disturbance]
    return _judge([*dropped, *rounds], replace(plan, context=replace(plan.context, last_look=True)))


def allowed(rounds: list[Round], look: int, max_seconds: float) -> int:
    """How many more rounds may be run on the way to a look."""
    if look <= USUAL_ROUNDS:
        return look - len(rounds)
    if _is_busy(rounds):
        return 0
    spent = sum(entry.dense + entry.pruned for entry in rounds)
    return min(look, int(len(rounds) * max_seconds / spent)) - len(rounds)


def _is_busy(rounds: list[Round]) -> bool:
    return sum(entry.disturbance is not None for entry in rounds) > MAX_DISTURBED * len(rounds)


def _settled(timing: TimedRounds, plan: RoundPlan) -> bool:
    """A baseline's noise limits later comparisons, and a failure may be accepted as one, so both need precision."""
    verdicts = {check.verdict for check in timing.checks}
    if "fail" in verdicts or plan.for_baseline:
        limits, run = plan.context.limits, timing.speed
        precise = run.uncertainty <= PRECISION * limits.max_slowdown
        if plan.context.mode == "alone":
            precise = run.latency_uncertainty <= PRECISION * limits.max_latency_increase
        return len(timing.rounds) >= USUAL_ROUNDS and precise and timing.storable
    return "inconclusive" not in verdicts


def time_until_quiet(more: Callable[[int], Iterable[Round]], count: int) -> list[Round]:
    """`count` rounds, and up to as many again while too few were quiet. Returns those that count."""
    rounds = list(more(count))
    while (lacking := min(MIN_ROUNDS - len(_quiet(rounds)), 2 * count - len(rounds))) > 0:
        rounds += more(lacking)
    return _counted(rounds)


def _quiet(rounds: list[Round]) -> list[Round]:
    return [entry for entry in rounds if entry.disturbance is None]


def _counted(rounds: list[Round]) -> list[Round]:
    """The quiet ones, or all if those are too few."""
    return quiet if len(quiet := _quiet(rounds)) >= MIN_ROUNDS else rounds


def _judge(rounds: list[Round], plan: RoundPlan) -> TimedRounds:
    quiet, counted = _quiet(rounds), _counted(rounds)
    now = Speed([round(r.dense, 6) for r in counted], [round(r.pruned, 6) for r in counted], plan.lengths)
    if len(quiet) >= MIN_ROUNDS:
        return TimedRounds(rounds, len(quiet), now, *speed.checks(now, plan.old, plan.context))
    cause = next(entry.disturbance for entry in rounds if entry.disturbance)
    message = (
        f"{cause} in {len(rounds) - len(quiet)} of {len(rounds)} rounds, and a pass or a baseline needs "
        f"{MIN_ROUNDS} quiet ones"
    )
    limits = plan.context.limits
    busy = Check("contention", "inconclusive", message, limits.min_speedup is not None, remedy=IDLE)
    return TimedRounds(rounds, len(quiet), now, [*speed.despite_load(now, plan.old, limits), busy], [])
