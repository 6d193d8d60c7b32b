"""The figures in a quality item's result."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.metric import Metric
from pytest_nash.core.results import EstimateJson, ExampleJson, HeldTo, QualityFigures, Tracked, WorstExample
from pytest_nash.core.roles import Role, stored_pair
from pytest_nash.gate import changes, intervals, quality_floor, slices, summaries
from pytest_nash.gate.looks import Judgement, LookPlan
from pytest_nash.gate.measurement import Measurement
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.measure.usage import Usage

WORST_NAMED = 3  # in a message
WORST_SHOWN = 5  # in a report


def figures(
    meter: QualityMeter, usage: Mapping[Role, Usage], judgement: Judgement, plan: LookPlan, first_keys: Sequence[str]
) -> tuple[QualityFigures, list[ExampleJson]]:
    """Return the item's figures, and a line for each example."""
    now = judgement.look.run
    old = judgement.compared[1] if judgement.compared else None
    metrics, lines = meter.report(judgement.look)
    row_slices = slices.of([example.slice for example in meter.examples])
    usage = stored_pair(usage.get("dense"), usage["pruned"])
    rows_cut = [of_model.rows_cut for of_model in usage.values()]
    flags = list(quality_floor.flagged_defects(now))
    if judgement.look.weak:
        flags.append("weak_dense")
    found: QualityFigures = {
        "metrics": metrics,
        "looks": list(plan.looks),
        "tracked": _tracked(now, plan, first_keys),
        "held_to": _held_to(old, plan),
        "change": _change(*judgement.compared) if judgement.compared else None,
        "limits": {limit.check.gate: limit.to_json() for limit in judgement.limits},
        "majority": judgement.look.majority,
        "chance": meter.chance if now.metric.exact_match else None,
        "slices": summaries.of_slices(now, old, row_slices, meter.sample.chances),
        "losses": {key: intervals.mean(values).to_json() for key, values in now.losses.known.items()},
        "agreement": _agreement(meter),
        "defects": _defects(now),
        "length_ratio": now.length_ratio,
        "inputs_cut": max((count for count in rows_cut if count is not None), default=None),
        "shots_dropped": sum(example.shots_dropped for example in meter.examples),
        "cost": {role: of_model.cost for role, of_model in usage.items()},
        "worst": _worst(judgement, lines),
        "flags": flags,
        "unknown_tokens": None,
    }
    if any(output.trace for output in meter.candidate.outputs):
        found["strategy_notes"] = {role: of_model.notes for role, of_model in usage.items()}
    return found, lines


def worst_since_baseline(found: QualityFigures, metric: Metric) -> str:
    """List the examples that fell most since the baseline, each with its score before and after."""
    fallen = [row for row in found["worst"] if row["since"] == "baseline"]
    named = []
    for row in fallen[:WORST_NAMED]:
        before = units.score(row["before"], metric.style, digits=2)
        after = units.score(row["after"], metric.style, digits=2)
        named.append(f"{row['id']} ({before} -> {after})")
    return ", ".join(named)


def _tracked(now: Measurement, plan: LookPlan, first_keys: Sequence[str]) -> Tracked:
    """Return the score that the history follows. It is on the first look's rows, which every run scores."""
    return {
        "title": now.title,
        "value": fmean(now.only(first_keys).candidate.score),
        "baseline": fmean(plan.old.only(first_keys).candidate.score) if plan.old else None,
        "tolerance": plan.context.limits.max_quality_drop,
    }


def _held_to(old: Measurement | None, plan: LookPlan) -> HeldTo:
    return {
        "baseline": old.metric.flipped(fmean(old.candidate.score)) if old else None,
        "examples": len(old.keys) if old else None,
        "floor": plan.context.limits.min_retention,
    }


def _change(now: Measurement, old: Measurement) -> EstimateJson:
    """Return the change of the candidate's score since the baseline, on the scale that people read."""
    after = [now.metric.flipped(score) for score in now.candidate.score]
    before = [now.metric.flipped(score) for score in old.candidate.score]
    return intervals.difference(after, before)(1).to_json()


def _agreement(meter: QualityMeter) -> float | None:
    """Return the share of rows on which both models wrote the same text."""
    if meter.reference is None:
        return None
    return fmean(theirs == ours for theirs, ours in zip(meter.reference.texts, meter.candidate.texts, strict=True))


def _defects(now: Measurement) -> dict[str, dict[Role, float]]:
    """Return each model's share of outputs with each defect that both can tell."""
    pair = stored_pair(now.reference, now.candidate)
    names = [name for name in pair["dense"].defects if name in pair["pruned"].defects]
    return {name: {role: fmean(scores.defects[name]) for role, scores in pair.items()} for name in names}


def _worst(judgement: Judgement, lines: Sequence[ExampleJson]) -> list[WorstExample]:
    """Return the examples that fell most since the baseline or, if none did, from the reference to the candidate."""
    now, old = judgement.compared or (judgement.look.run, None)
    since = "baseline"
    fallen = changes.worst_rows(now, old) if old else []
    if not fallen:
        since = "dense"
        fallen = changes.worst_rows(now, None)
    by_key = {line["key"]: line for line in lines}
    return [
        {**by_key[now.keys[row]], "since": since, "before": before, "after": after}
        for row, before, after in fallen[:WORST_SHOWN]
    ]
