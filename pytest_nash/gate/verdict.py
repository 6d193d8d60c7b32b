"""An item's verdict, from its gates, its baseline and the run's mode. No other item has a say in it."""

from dataclasses import dataclass, replace

from pytest_nash.config.settings import Settings
from pytest_nash.core.results import Check, Verdict
from pytest_nash.core.roles import mode_of_signature
from pytest_nash.gate import baselines
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.wording import Wording, messages, past_a_floor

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
    words = Wording(identity, evidence, settings)
    failed = evidence.failed
    failed_floors = [check for check in failed if check.floor and not check.review]
    is_to_be_stored = settings.update == "all" or (bool(settings.update) and evidence.calls_for_a_baseline)
    unfit = evidence.breakdown or evidence.needs_floor

    if failed_floors:
        next_step = past_a_floor(failed_floors[0])
        return Decision("fail", words.message(messages(failed), limit=words.limit(failed_floors), next=next_step))
    if is_to_be_stored and unfit:
        return Decision("fail", words.message([f"not stored, as {unfit}"], **words.accepting()))
    if is_to_be_stored and evidence.storable:
        return _stored(words)
    if failed:
        return _failed(failed, words)
    if evidence.undecided and settings.inconclusive == "fail":
        return _refused(evidence.undecided, words)
    if evidence.has_baseline:
        return replace(_as_checked(words), notices=tuple(words.if_not_stored()))
    return _without_baseline(words)


def _stored(words: Wording) -> Decision:
    """Store the run. A fixed limit that is left open can still make it red, as no baseline settles that."""
    evidence = words.evidence
    red_floors = [check for check in evidence.failed if check.floor]
    if red_floors:
        return replace(_failed(red_floors, words), store=True)
    undecided_floors = [check for check in evidence.undecided if check.floor]
    if undecided_floors and words.settings.inconclusive == "fail":
        return replace(_refused(undecided_floors, words), store=True)
    return Decision("new", words.stored(), store=True)


def _failed(failed: list[Check], words: Wording) -> Decision:
    """Return a failure with its way out: the step that settles a fixed limit, and accepting for all the rest."""
    floors = [check for check in failed if check.floor]
    details = {"limit": words.limit(failed)}
    if len(floors) < len(failed) and words.evidence.storable and all(check.review for check in failed):
        details["review"] = REVIEW
    if len(floors) < len(failed):
        details |= words.accepting()
    if floors:
        details["next"] = words.next_step(floors)
    return Decision("fail", words.message(messages(failed), **details))


def _refused(undecided: list[Check], words: Wording) -> Decision:
    mode = "undecided, and --nash-inconclusive=fail is set"
    return Decision("fail", words.message(messages(undecided), mode=mode, next=words.next_step(undecided)))


def _as_checked(words: Wording) -> Decision:
    """Return the verdict of checks of which none failed."""
    undecided = words.evidence.undecided
    if any(check.calls_for_a_baseline for check in undecided if check.review):
        return Decision("inconclusive", words.message(messages(undecided), review=REVIEW, **words.accepting()))
    if undecided:
        return Decision("inconclusive", words.message(messages(undecided), next=words.next_step(undecided)))
    return Decision("pass", words.message(messages(words.evidence.checks)))


def _without_baseline(words: Wording) -> Decision:
    """Decide an item that has no baseline. Strict mode fails it, unless it is a speed item with a floor."""
    identity = words.identity
    evidence = words.evidence
    floors = [check.gate for check in evidence.checks if check.floor and check.gate not in NOT_ON_SPEED]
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

    if not words.settings.strict:
        return Decision("new" if evidence.storable else "inconclusive", words.message(lines, **words.accepting()))
    floor_would_do = identity.kind == "speed" and not is_outdated
    if floor_would_do and floors:
        notice = f"{absence}, so only {' and '.join(floors)} was checked" if earlier else None
        return replace(_as_checked(words), notices=(notice,) if notice else ())
    mode = "strict mode, which CI turns on, fails a test that has no baseline"
    if floor_would_do:
        is_alone = mode_of_signature(identity.signature) == "alone"
        mode += " and no max_p95_latency" if is_alone else " and no min_speedup"
    return Decision("fail", words.message(lines, mode=mode, **words.accepting()))


def _same_items_baseline(identity: ItemIdentity, evidence: Evidence) -> baselines.Nearest | None:
    """Return the baseline that this item has under another signature, on the same source of data."""
    nearest = evidence.nearest
    if nearest and baselines.same_item(nearest.path, identity.baseline_file) and "data" not in nearest.changes:
        return nearest
    return None
