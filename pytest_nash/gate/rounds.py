"""Timing for as many rounds as a verdict needs, counting only the quiet ones: those that no other work disturbed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from pytest_nash.core.check import Check
from pytest_nash.core.round import Round
from pytest_nash.core.service import RETRIED
from pytest_nash.gate import speed
from pytest_nash.gate.rules import for_review
from pytest_nash.gate.speed import IDLE, LOOKS, MIN_ROUNDS, STEADY_SERVER, USUAL_ROUNDS, Lengths, Speed, SpeedContext
from pytest_nash.suite.schema.suite import MAX_TIMING_S

# A baseline is precise enough once half the width of its interval is at most this share of its figure's limit.
PRECISION = 0.4
# A machine with a larger share of disturbed rounds than this is too busy for extra rounds to help.
MAX_DISTURBED = 0.25
ATTEMPTS = 3  # the most passes through the looks, on a busy machine
DIGITS = 6  # the decimals kept of a round's seconds


@dataclass(frozen=True)
class RoundPlan:
    """How to time the rounds, and what to compare them with."""

    lengths: Lengths
    old: Speed | None  # the baseline
    context: SpeedContext
    for_baseline: bool = False
    max_seconds: float = MAX_TIMING_S
    change_is_stored: bool = False  # a better result may be stored


@dataclass(frozen=True)
class TimedRounds:
    """Every round that was run, and the gates' verdicts on those that count."""

    rounds: list[Round]
    quiet: int  # the number of undisturbed rounds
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
    """Time look after look, until one settles the verdict. `more(n)` times n more rounds.

    `wait` lets a busy machine calm down, and says whether it did. The disturbed rounds are then run again.
    """
    rounds: list[Round] = []
    dropped: list[Round] = []
    for attempt in range(1, ATTEMPTS + 1):
        for look in LOOKS:
            count = allowed(rounds, look, plan.max_seconds)
            if count <= 0:
                continue
            rounds += more(count)
            timing = _judge(dropped + rounds, plan)
            if _is_settled(timing, plan):
                return timing
        if attempt == ATTEMPTS or not _is_busy(rounds) or not wait():
            break
        dropped += [entry for entry in rounds if entry.disturbance]
        rounds = _quiet_rounds(rounds)
    at_last_look = replace(plan.context, last_look=True)
    return _judge(dropped + rounds, replace(plan, context=at_last_look))


def allowed(rounds: list[Round], look: int, max_seconds: float) -> int:
    """Return how many more rounds may be run to reach `look` rounds in all. Zero or less means none."""
    if look <= USUAL_ROUNDS:
        return look - len(rounds)
    if _is_busy(rounds):
        return 0
    spent = sum(entry.cost for entry in rounds)
    affordable = int(len(rounds) * max_seconds / spent)
    return min(look, affordable) - len(rounds)


def time_until_quiet(more: Callable[[int], Iterable[Round]], count: int) -> list[Round]:
    """Time `count` rounds, and up to as many again while too few were quiet. Return the rounds that count."""
    rounds = list(more(count))
    while len(_quiet_rounds(rounds)) < MIN_ROUNDS and len(rounds) < 2 * count:
        lacking = MIN_ROUNDS - len(_quiet_rounds(rounds))
        rounds += more(min(lacking, 2 * count - len(rounds)))
    return _counted_rounds(rounds)


def _is_busy(rounds: list[Round]) -> bool:
    disturbed = len(rounds) - len(_quiet_rounds(rounds))
    return disturbed > MAX_DISTURBED * len(rounds)


def _is_settled(timing: TimedRounds, plan: RoundPlan) -> bool:
    """Tell whether more rounds would be of no use.

    A result that may become a baseline must be precise, as its noise limits every later comparison. That includes
    a result that failed or improved, since either may be accepted.
    """
    verdicts = {check.verdict for check in timing.checks}
    is_better = plan.change_is_stored and any(check.improvement for check in timing.checks)
    may_become_baseline = "fail" in verdicts or plan.for_baseline or is_better
    if not may_become_baseline:
        return "inconclusive" not in verdicts
    limits = plan.context.limits
    limit: float = limits.max_slowdown if timing.speed.reference else limits.max_latency_increase
    is_precise = timing.speed.uncertainty <= PRECISION * limit
    return len(timing.rounds) >= USUAL_ROUNDS and is_precise and timing.storable


def _quiet_rounds(rounds: list[Round]) -> list[Round]:
    return [entry for entry in rounds if entry.disturbance is None]


def _counted_rounds(rounds: list[Round]) -> list[Round]:
    """Return the quiet rounds, or all rounds if the quiet ones are too few."""
    quiet = _quiet_rounds(rounds)
    return quiet if len(quiet) >= MIN_ROUNDS else rounds


def _judge(rounds: list[Round], plan: RoundPlan) -> TimedRounds:
    """Judge the rounds so far. With too few quiet rounds, the result cannot pass."""
    quiet = len(_quiet_rounds(rounds))
    counted = _counted_rounds(rounds)
    reference = [round(entry.reference, DIGITS) for entry in counted if entry.reference is not None]
    candidate = [round(entry.candidate, DIGITS) for entry in counted]
    now = Speed(reference or None, candidate, plan.lengths)
    if quiet >= MIN_ROUNDS:
        checks, notices = speed.checks(now, plan.old, plan.context)
        return TimedRounds(rounds, quiet, now, checks, notices)
    cause = next(entry.disturbance for entry in rounds if entry.disturbance)
    message = (
        f"{cause} in {len(rounds) - quiet} of {len(rounds)} rounds, and a pass or a baseline needs "
        f"{MIN_ROUNDS} quiet ones"
    )
    limits = plan.context.limits
    remedy = STEADY_SERVER if cause == RETRIED else IDLE
    contention = Check("contention", "inconclusive", message, floor=limits.min_speedup is not None, remedy=remedy)
    if any(entry.disturbance == RETRIED for entry in rounds):  # their times hold the client's own pauses
        return TimedRounds(rounds, quiet, now, [for_review(replace(contention, floor=True), plan.context.decisive)], [])
    return TimedRounds(rounds, quiet, now, [*speed.despite_load(now, plan.old, plan.context), contention], [])
