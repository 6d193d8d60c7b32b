"""An item's verdict, from its gates, its baseline and the run's mode. No other item has a say in it."""

from dataclasses import dataclass, replace

from pytest_nash.config.settings import Settings
from pytest_nash.core.check import Check, Verdict
from pytest_nash.core.roles import mode_of_signature
from pytest_nash.gate import baselines
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.wording import Wording, messages, step_after_failed_floor

NOT_ON_SPEED = ("max_memory", "contention")  # checks that cannot stand in for a speed baseline
REVIEW = "this may be a regression, and the run cannot tell. Look at it, and accept it if it does no harm"


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    message: str
    store: bool = False  # whether the run becomes the baseline
    notices: tuple[str, ...] = ()


def decide(identity: ItemIdentity, evidence: Evidence, settings: Settings) -> Decision:
    """Return an item's verdict with its message. The first case that applies decides."""
    wording = Wording(identity, evidence, settings)
    failed = evidence.failed
    failed_floors = [check for check in failed if check.floor and not check.review]
    is_to_be_stored = settings.update == "all" or (bool(settings.update) and evidence.calls_for_a_baseline)
    why_unfit = evidence.breakdown or evidence.needs_floor

    if failed_floors:
        next_step = step_after_failed_floor(failed_floors[0])
        return Decision("fail", wording.message(messages(failed), limit=wording.limit(failed_floors), next=next_step))
    if is_to_be_stored and why_unfit:
        return Decision("fail", wording.message([f"not stored, as {why_unfit}"], **wording.accepting()))
    if is_to_be_stored and evidence.storable:
        return _decide_stored(wording)
    if failed:
        return _decide_failed(failed, wording)
    if evidence.undecided and settings.inconclusive == "fail":
        return _fail_undecided(evidence.undecided, wording)
    if evidence.has_baseline:
        return replace(_pass_or_warn(wording), notices=tuple(wording.improvement_notices()))
    return _decide_without_baseline(wording)


def _decide_stored(wording: Wording) -> Decision:
    """Return the decision to store the run.

    An undecided fixed limit can still fail the item, as storing a baseline does not settle that limit.
    """
    evidence = wording.evidence
    red_floors = [check for check in evidence.failed if check.floor]
    if red_floors:
        return replace(_decide_failed(red_floors, wording), store=True)
    undecided_floors = [check for check in evidence.undecided if check.floor]
    if undecided_floors and wording.settings.inconclusive == "fail":
        return replace(_fail_undecided(undecided_floors, wording), store=True)
    return Decision("new", wording.stored(), store=True)


def _decide_failed(failed: list[Check], wording: Wording) -> Decision:
    """Return a failure with its way out: what would settle a fixed limit, and how to accept any other change."""
    floors = [check for check in failed if check.floor]
    details = {"limit": wording.limit(failed)}
    has_baseline_failure = len(floors) < len(failed)
    if has_baseline_failure and wording.evidence.storable and all(check.review for check in failed):
        details["review"] = REVIEW
    if has_baseline_failure:
        details |= wording.accepting()
    if floors:
        details["next"] = wording.next_step(floors)
    return Decision("fail", wording.message(messages(failed), **details))


def _fail_undecided(undecided: list[Check], wording: Wording) -> Decision:
    """Return the failure that `--nash-inconclusive=fail` makes of undecided checks."""
    mode = "undecided, and --nash-inconclusive=fail is set"
    if any(check.calls_for_a_baseline for check in undecided):
        return Decision("fail", wording.message(messages(undecided), mode=mode, **wording.accepting()))
    return Decision("fail", wording.message(messages(undecided), mode=mode, next=wording.next_step(undecided)))


def _pass_or_warn(wording: Wording) -> Decision:
    """Decide an item with no failed check: inconclusive if a check is undecided, and otherwise a pass."""
    undecided = wording.evidence.undecided
    if any(check.review and check.calls_for_a_baseline for check in undecided):
        return Decision("inconclusive", wording.message(messages(undecided), review=REVIEW, **wording.accepting()))
    if undecided:
        return Decision("inconclusive", wording.message(messages(undecided), next=wording.next_step(undecided)))
    return Decision("pass", wording.message(messages(wording.evidence.checks)))


def _decide_without_baseline(wording: Wording) -> Decision:
    """Decide an item that has no baseline. Strict mode fails it, unless `must_pass` or a speed floor will do."""
    identity = wording.identity
    evidence = wording.evidence
    floor_gates = [check.gate for check in evidence.checks if check.floor and check.gate not in NOT_ON_SPEED]
    earlier = _same_items_baseline(identity, evidence)
    absence = f"no {identity.kind} baseline yet"
    is_outdated = False
    if evidence.outdated:
        absence = f"the {identity.kind} baseline must be stored again, as {evidence.outdated}"
        is_outdated = True
    elif earlier:
        absence = f"the {identity.kind} baseline no longer applies ({', '.join(earlier.changes.values())})"
        is_outdated = earlier.is_outdated
    lines = [absence, *messages(evidence.undecided)]

    if not evidence.needs_baseline:
        notices = (f"{absence}, so it was not compared",) if earlier or evidence.outdated else ()
        return replace(_pass_or_warn(wording), notices=notices)
    if not wording.settings.strict:
        return Decision("new" if evidence.storable else "inconclusive", wording.message(lines, **wording.accepting()))
    floor_would_do = identity.kind == "speed" and not is_outdated
    if floor_would_do and floor_gates:
        notice = f"{absence}, so only {' and '.join(floor_gates)} was checked" if earlier else None
        return replace(_pass_or_warn(wording), notices=(notice,) if notice else ())
    mode = "strict mode, which CI turns on, fails a test that has no baseline"
    if floor_would_do:
        is_alone = mode_of_signature(identity.signature) == "alone"
        mode += " and no max_p95_latency" if is_alone else " and no min_speedup"
    return Decision("fail", wording.message(lines, mode=mode, **wording.accepting()))


def _same_items_baseline(identity: ItemIdentity, evidence: Evidence) -> baselines.Nearest | None:
    """Return the baseline that this item has under another signature, on the same source of data."""
    nearest = evidence.nearest
    if nearest and baselines.same_item(nearest.path, identity.baseline_file) and "data" not in nearest.changes:
        return nearest
    return None
