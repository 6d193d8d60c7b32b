"""The figures in a quality item's result."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import cast

from pytest_nash.core import units
from pytest_nash.core.digest import digest
from pytest_nash.core.estimate import EstimateJson
from pytest_nash.core.results import (
    ExampleJson,
    HeldTo,
    MetricSummary,
    QualityFigures,
    RowCounts,
    Tracked,
    WorstExample,
)
from pytest_nash.core.roles import Role, stored_pair
from pytest_nash.gate import changes, intervals, pairing, quality_floor, slices, summaries
from pytest_nash.gate.looks import Judgement, LookPlan
from pytest_nash.gate.measurement import Measurement
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.measure.usage import Usage
from pytest_nash.suite.known_rows import RowEdits
from pytest_nash.suite.schema.limits import Limits

WORST_NAMED = 3  # in a message
WORST_SHOWN = 5  # in a report


def figures(
    meter: QualityMeter, usage: Mapping[Role, Usage], judgement: Judgement, plan: LookPlan, edits: RowEdits | None
) -> tuple[QualityFigures, list[ExampleJson]]:
    """Return the item's figures, and a line for each example."""
    now = judgement.look.run
    old = judgement.compared[1] if judgement.compared else None
    metrics, lines = meter.report(judgement.look)
    for name, limits in plan.context.other_limits.items():
        _add_what_it_is_held_to(metrics[name], name, limits, judgement)
    row_slices = slices.of([example.slice for example in meter.examples])
    usage = stored_pair(usage.get("dense"), usage["pruned"])
    rows_cut = [of_model.rows_cut for of_model in usage.values()]
    flags = list(quality_floor.flagged_defects(now))
    if judgement.look.weak:
        flags.append("weak_dense")
    found: QualityFigures = {
        "metrics": metrics,
        "looks": list(plan.looks),
        "tracked": _tracked(now, plan),
        "since_baseline": _since_baseline(judgement, edits) if edits else None,
        "held_to": _held_to(old, plan.context.limits),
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


def details(found: QualityFigures, shared_rows: int) -> dict[str, str]:
    """Return the lines of a message that say how the rows and the outputs changed, by their labels."""
    counts = found["since_baseline"]
    outputs = ""
    if counts and counts["outputs_changed"]:
        outputs = f"{counts['outputs_changed']:,} of {counts['compared']:,} changed"
    return {
        "rows": _describe_edits(found, shared_rows) or "",
        "outputs": outputs,
        "groups": "; ".join(group["message"] for group in found.get("fallen_groups", [])),
        "worst": _worst_since_baseline(found),
    }


def _describe_edits(found: QualityFigures, shared_rows: int) -> str | None:
    """Say how the data was edited: "40 rows were added and 3 removed. Compared on the 397 that both runs have"."""
    counts = found["since_baseline"]
    if counts is None:
        return None
    parts: list[str] = []
    for verb in ("added", "changed", "removed"):
        count = counts[verb]
        if count and parts:
            parts.append(f"{count:,} {verb}")
        elif count:
            parts.append(f"1 row was {verb}" if count == 1 else f"{count:,} rows were {verb}")
    if not parts:
        return None
    listed = parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"
    so_many_of = f"{counts['compared']:,} of " if counts["compared"] < shared_rows else ""
    return f"{listed}. Compared on {so_many_of}the {shared_rows:,} that both runs have"


def _since_baseline(judgement: Judgement, edits: RowEdits) -> RowCounts:
    compared = judgement.compared
    return {
        "compared": len(compared[0].keys) if compared else 0,
        "outputs_changed": pairing.changed_outputs(*compared) if compared else None,
        "added": edits.added,
        "changed": edits.changed,
        "removed": edits.removed,
    }


def _worst_since_baseline(found: QualityFigures) -> str:
    """List the examples that fell most since the baseline, each with its score before and after."""
    fallen = [row for row in found["worst"] if row["since"] == "baseline"]
    if not fallen:
        return ""
    other_metric = fallen[0].get("metric")
    metric_name = other_metric or next(iter(found["metrics"]))
    style = found["metrics"][metric_name].get("style", "share")
    named = []
    for row in fallen[:WORST_NAMED]:
        before = units.score(row["before"], style, digits=2)
        after = units.score(row["after"], style, digits=2)
        named.append(f"{row['id']} ({before} -> {after})")
    listed = ", ".join(named)
    return f"by {other_metric}: {listed}" if other_metric else listed


def _tracked(now: Measurement, plan: LookPlan) -> Tracked:
    """Return the score that the history follows. It is on the first look's rows, which every run scores."""
    first_look = now.at(range(min(len(now.keys), plan.looks[0])))
    baseline_scores = plan.old.only(first_look.keys).candidate.score if plan.old else []
    return {
        "title": now.title,
        "rows": digest(sorted(first_look.keys), 8),
        "value": fmean(first_look.candidate.score),
        "baseline": fmean(baseline_scores) if baseline_scores else None,
        "tolerance": plan.context.limits.max_quality_drop,
    }


def _held_to(old: Measurement | None, limits: Limits) -> HeldTo:
    """Return the baseline's score and number of rows, and the floor under the retention."""
    return {
        "baseline": old.metric.flipped(fmean(old.candidate.score)) if old else None,
        "examples": len(old.keys) if old else None,
        "floor": limits.min_retention,
    }


def _add_what_it_is_held_to(summary: MetricSummary, name: str, limits: Limits, judgement: Judgement) -> None:
    """Add the baseline's score, the change and the floor to the summary of a gated metric after the first."""
    summary["held_to"] = _held_to(None, limits)
    if judgement.compared and name in judgement.compared[1].candidate.metrics:
        now, old = (each.named(name) for each in judgement.compared)
        summary["held_to"] = _held_to(old, limits)
        summary["change"] = _change(now, old)


def _change(now: Measurement, old: Measurement) -> EstimateJson:
    """Return the change of the candidate's score since the baseline, on the scale that people read."""
    after = [now.metric.flipped(score) for score in now.candidate.score]
    before = [now.metric.flipped(score) for score in old.candidate.score]
    forecast = intervals.difference(after, before)
    return forecast(1).to_json()  # `forecast(1)` is the measured estimate


def _agreement(meter: QualityMeter) -> float | None:
    """Return the share of rows on which both models wrote the same text."""
    if meter.reference is None:
        return None
    return fmean(theirs == ours for theirs, ours in zip(meter.reference.texts, meter.candidate.texts, strict=True))


def _defects(now: Measurement) -> dict[str, dict[Role, float]]:
    """Return each model's share of outputs with each defect, for the defects that are known for both models."""
    pair = stored_pair(now.reference, now.candidate)
    shares = {}
    for name in pair["dense"].defects | pair["pruned"].defects:
        flags = {role: scores.with_defect(name) for role, scores in pair.items()}
        known = {role: fmean(of_model) for role, of_model in flags.items() if of_model is not None}
        if len(known) == len(pair):
            shares[name] = known
    return shares


def _worst(judgement: Judgement, lines: Sequence[ExampleJson]) -> list[WorstExample]:
    """Return the examples that fell most since the baseline or, if none did, from the reference to the candidate."""
    now, old = judgement.compared or (judgement.look.measurement, None)
    other_metric = judgement.metric_at_fault
    if other_metric:
        now = now.named(other_metric)
        old = old.named(other_metric) if old and other_metric in old.candidate.metrics else None
    since = "baseline"
    fallen = changes.worst_rows(now, old) if old else []
    if not fallen:
        since = "dense"
        fallen = changes.worst_rows(now, None)
    by_key = {line["key"]: line for line in lines}
    worst = []
    for row, before, after in fallen[:WORST_SHOWN]:
        example = cast(WorstExample, {**by_key[now.keys[row]], "since": since, "before": before, "after": after})
        if other_metric:
            example["metric"] = other_metric
        if old and old.candidate.texts:
            example["stored"] = old.candidate.texts[row]
        worst.append(example)
    return worst
