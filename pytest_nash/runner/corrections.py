"""Why a baseline must be stored again after a release corrects a score or the way a model is run.

A baseline that no correction touches still applies.
"""

from collections.abc import Sequence
from typing import Any

from pytest_nash.core.example import Example
from pytest_nash.core.metric import Metric
from pytest_nash.gate import baselines
from pytest_nash.gate.baselines import Baseline
from pytest_nash.gate.evidence import ItemIdentity
from pytest_nash.gate.looks import Judgement
from pytest_nash.gate.measurement import Measurement
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.runner.item import Item

HARDWARE_REASONS = {
    "cpu": "processors that share a name are now told apart",
    "threads": "threads now follow the container's CPU quota",
}
MAX_LOSS_ROUNDING = 0.002  # nats a word, by which rounding on other hardware moves a row's loss


def to_scores(item: Item, old: Baseline, meter: QualityMeter, judgement: Judgement) -> str | None:
    """Return the corrections that can explain a difference between this run and its quality baseline."""
    missed = [correction for correction in meter.metrics[0].corrections if correction.revision > old.revision]
    reasons = []
    # The baseline was scored as before the oldest missed correction. If that gives today's scores, none matters.
    if missed and meter.scored_otherwise_before(missed[0]):
        reasons.append(missed[0].reason)
        reasons += [later.reason for later in missed[1:] if meter.scored_otherwise_before(later)]
    is_from_earlier_revision = old.revision < baselines.REVISION
    if is_from_earlier_revision and judgement.compared and not _ran_alike(*judgement.compared):
        reasons += _to_models(item, meter.examples)
    return _join_reasons(reasons)


def to_metric(identity: ItemIdentity, metric: Metric) -> str | None:
    """Return the corrections that changed the metric's settings, if a baseline exists under the earlier settings."""
    of_settings = [correction for correction in metric.corrections if correction.signature]
    reasons = [each.reason for each in of_settings if _was_stored(identity, {"metric_settings": each.signature})]
    return _join_reasons(reasons)


def to_speed(item: Item, identity: ItemIdentity, old: Baseline | None, examples: Sequence[Example]) -> str | None:
    """Return the corrections that renamed this machine, or changed the precision that a model is timed in."""
    if old is None:
        earlier = item.environment.earlier_hardware
        reasons = [reason for key, reason in HARDWARE_REASONS.items() if earlier.get(key) != identity.signature[key]]
        return _join_reasons(reasons) if _was_stored(identity, earlier) else None
    changed = baselines.differences(old.provenance, identity.provenance)
    if old.revision < baselines.REVISION and changed.keys() & {"precision", "candidate_precision"}:
        return _join_reasons(_to_models(item, examples))
    return None


def _to_models(item: Item, examples: Sequence[Example]) -> list[str]:
    """Return the corrections to the way in which the item's models are run on these examples."""
    inputs = [example.asked for example in examples]
    models = item.first, item.source.model()
    return [reason for model in models for reason in model.corrections(inputs, item.job.suite.decoding)]


def _ran_alike(now: Measurement, old: Measurement) -> bool:
    """Tell whether each model has the baseline's outputs and scores, and nearly its losses."""
    if not all(scores.equals(old.models[role]) for role, scores in now.models.items()):
        return False
    for key in now.losses.known.keys() & old.losses.known.keys():
        pairs = zip(now.losses.known[key], old.losses.known[key], strict=True)
        if not all(abs(new - stored) <= MAX_LOSS_ROUNDING for new, stored in pairs):
            return False
    return True


def _was_stored(identity: ItemIdentity, earlier: dict[str, Any]) -> bool:
    """Tell whether there is a baseline from before this revision, whose signature had these values."""
    signature = identity.signature | earlier
    found = baselines.in_place(identity.baseline_file, signature)
    return any(each.signature == signature and each.revision < baselines.REVISION for each in found)


def _join_reasons(reasons: Sequence[str]) -> str | None:
    """Join the distinct reasons into one clause, or return None if there are none."""
    return ", and ".join(dict.fromkeys(reasons)) or None
