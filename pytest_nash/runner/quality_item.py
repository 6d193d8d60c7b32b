"""A `quality` item: read its baseline, have `measure.quality` measure and `gate.looks` judge, and write the result."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pytest_nash.core.check import Check
from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import Metric
from pytest_nash.core.results import QualityFigures, QualityRow
from pytest_nash.gate import baselines, corrected_rows, faults, looks, must_pass, pairing, tool_calls
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.looks import Judgement, LookPlan
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.inference.cache_keys import versions
from pytest_nash.measure.must_pass import score as score_marked_rows
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.measure.usage import unknown_tokens
from pytest_nash.runner import (
    corrections,
    fallen_groups,
    metric_limits,
    quality_figures,
    quality_notices,
    quality_storing,
    services,
    stored_rows,
)
from pytest_nash.runner.item import Item
from pytest_nash.runner.result import conclude
from pytest_nash.runner.signature import CHAT, DECODING, STRATEGY, VOCABULARY_MAPS, identify, stored_files
from pytest_nash.runner.stored import own_decoding_checks
from pytest_nash.runner.stored_rows import StoredRows
from pytest_nash.suite.examples import asked_columns

# The provenance keys that say what a model is and what it is asked, rather than where it ran.
INPUTS = {"weights", "prompt", "candidate_weights", "candidate_prompt", "metric_code", *CHAT, *STRATEGY, *DECODING}


def run(item: Item) -> QualityRow:
    """Score the item's rows, gate them, and return its result."""
    suite = item.job.suite
    retried_before = services.retried_calls(item)
    usual_rows = item.data.sample(suite, item.first).examples
    metrics = item.data.metrics(suite, usual_rows)
    every_row_must_pass = _every_row_must_pass(item)  # before any model runs, as it may raise
    files = stored_files(item, _score_signature(item, metrics[0]))
    gated = quality_storing.gated_metrics(item, metrics)
    old = stored_rows.find(item, files.applicable, gated, usual_rows)
    if old:
        item = replace(item, data=old.data)
    first_look = item.data.sample(suite, item.first).examples
    identity = identify(item, files, first_look, _provenance(item, gated))

    targets = old.targets if old else None
    meter = QualityMeter(
        item.candidate, item.reference, item.job.mode, suite, item.data, item.predictor, targets, metrics
    )
    plan, judgement = _judge(item, identity, old, meter)
    if old:
        outdated = corrections.to_scores(item, old.baseline, meter, judgement)
    else:
        outdated = corrections.to_metric(identity, metrics[0])
    if old and outdated:  # set the baseline aside, and judge again without it
        old = None
        plan, judgement = _judge(item, identity, old, meter)

    identity = services.with_served_names(item, identity)
    usage = meter.usage()
    figures, lines = quality_figures.figures(meter, usage, judgement, plan, old.edits if old else None)
    if not all(cost["calls"] for cost in figures["cost"].values()):
        raise NashError(f"the strategy '{suite.prompting.name}' never called the model. Make it yield a list of Call.")
    figures["unknown_tokens"], unknown_notice = unknown_tokens(item.first, meter.examples)
    columns = asked_columns(suite, item.first.info.family)
    groups = fallen_groups.of_judgement(judgement, plan.context, meter.examples, columns)
    if groups:
        figures["fallen_groups"] = groups

    marked = item.data.marked(suite, item.candidate)
    if marked and item.job.decides:
        figures["must_pass"] = score_marked_rows(
            item.candidate, suite, metrics[0], marked, item.predictor, meter.candidate
        )
        judgement = replace(judgement, checks=[must_pass.check(figures["must_pass"]), *judgement.checks])

    evidence = _evidence(item, old, meter, plan, judgement, figures)
    needs_baseline = (not every_row_must_pass or len(gated) > 1) and not _is_held_to_a_recording(item, plan)
    evidence = replace(evidence, needs_baseline=needs_baseline, outdated=outdated)
    evidence = quality_storing.refuse_fewer_rows(evidence, item, files, meter)
    may_be_stored = item.settings.may_store(evidence.calls_for_a_baseline)
    to_store = quality_storing.measurement(item, old, meter, judgement, may_be_stored)
    content = quality_storing.content(item, identity, to_store, meter)
    notices = [
        *quality_notices.of_scores(meter, judgement, every_row_must_pass),
        unknown_notice,
        *quality_notices.of_strategy(usage, item.job.mode),
        *quality_notices.of_rows(item, judgement.look.run, figures),
        *quality_notices.of_replies(item, meter.candidate.outputs),
        *services.notices(item, retried_before),
        *quality_notices.of_repeats(to_store, plan.context.limits),
    ]
    edits = evidence.details["rows"]
    has_message = evidence.failed or evidence.undecided  # which gives the edits already
    unless_stored = [f"{edits}. --nash-update stores today's rows" if edits and not has_message else None]
    if old:
        unless_stored.append(old.other_metrics.notice)
    result = conclude(item, identity, files, evidence, content, len(meter.examples), notices, unless_stored)
    return {**result, **figures, "examples": lines}


def _is_held_to_a_recording(item: Item, plan: LookPlan) -> bool:
    """Tell whether a floor holds every gated metric to recorded outputs, which then do the work of a baseline."""
    all_limits = [plan.context.limits, *plan.context.other_limits.values()]
    is_reference = item.job.mode == "candidate" and item.first.info.is_recorded
    return is_reference and all(limits.min_retention for limits in all_limits)


def _every_row_must_pass(item: Item) -> bool:
    marked = item.data.marked(item.job.suite, item.first)
    return item.job.decides and marked is not None and marked.is_every_row


def _score_signature(item: Item, metric: Metric) -> dict[str, Any]:
    """Return the part of the item's signature that says what its score means."""
    suite = item.job.suite
    return {
        "metric": metric.name,
        "corpus_metric": True if metric.aggregate else None,
        "error_rate": metric.error_rate or None,
        "metric_settings": metric.signature,
        "answer": suite.spec.answer or None,
        "scoring": "likelihood" if suite.choices(item.first.info.family) else None,
    }


def _provenance(item: Item, metrics: Sequence[Metric]) -> dict[str, Any]:
    libraries = tuple(dict.fromkeys(library for metric in metrics for library in metric.libraries))
    code = " ".join(metric.code_hash for metric in metrics if metric.code_hash)
    return {**item.environment.hardware, **versions(libraries), "metric_code": code or None}


def _judge(
    item: Item, identity: ItemIdentity, old: StoredRows | None, meter: QualityMeter
) -> tuple[LookPlan, Judgement]:
    """Score and judge the rows. Add the checks for lost rows, corrected rows and changed settings."""
    extra_checks = []
    if old:
        first_look_rows = quality_storing.planned_looks(item)[0]
        extra_checks += pairing.too_few_shared(len(old.shared.keys), old.count, first_look_rows, item.settings.strict)
        extra_checks += own_decoding_checks(item, old.baseline)
        extra_checks += old.other_metrics.checks(item.settings.strict)
    is_due = bool(extra_checks) or quality_storing.is_due(item, old)
    plan = _plan(item, identity, old, meter.metrics, is_due)
    judgement = looks.judge(meter.measure, plan)
    if old:
        extra_checks += corrected_rows.checks(
            judgement.look.run, old.whole, old.edits.corrected, plan.context, item.settings.strict
        )
    return plan, replace(judgement, checks=judgement.checks + extra_checks)


def _plan(
    item: Item, identity: ItemIdentity, old: StoredRows | None, metrics: Sequence[Metric], is_due: bool
) -> LookPlan:
    """Return how many rows to score at each look, and what to hold them to."""
    settings = item.settings
    job = item.job
    changed = set(baselines.differences(old.baseline.provenance, identity.provenance)) if old else set()
    only_hardware_changed = bool(changed & baselines.HARDWARE) and not changed & INPUTS
    other_limits = metric_limits.by_name(item, metrics)
    first_limits = other_limits.pop(metrics[0].name)
    context = QualityContext(
        first_limits,
        other_limits,
        pruned_here=job.recipe is not None,
        same_decoding=not changed & {"request", *DECODING, *VOCABULARY_MAPS},
        decisive=settings.decisive,
        other_hardware=only_hardware_changed and not settings.strict,
        has_targets=not job.suite.borrows_targets,
        metrics_without_targets=job.suite.metrics_without_targets,
        every_row_must_pass=_every_row_must_pass(item),
    )
    return LookPlan(
        quality_storing.planned_looks(item),
        old.shared if old and old.shared.keys else None,
        context,
        settings.strict,
        for_baseline=settings.may_store(old is None or is_due),
        change_is_stored=settings.may_store(calls_for_a_baseline=True),
    )


def _evidence(
    item: Item,
    old: StoredRows | None,
    meter: QualityMeter,
    plan: LookPlan,
    judgement: Judgement,
    figures: QualityFigures,
) -> Evidence:
    """Gather what the item's verdict is made from."""
    now = judgement.look.run
    checks = judgement.checks
    if old and judgement.compared is None and not any(check.review for check in checks):
        # None of the baseline's rows is among the rows that were scored.
        checks = checks + pairing.too_few_shared(0, old.count, len(now.keys), item.settings.strict)
    breakdown = now.breakdown
    source_of_targets = now.reference or now.candidate
    if item.job.suite.borrows_targets and source_of_targets.is_one_text:
        breakdown = breakdown or "the model whose outputs serve as the references writes one text for every row"
    details = quality_figures.details(figures, len(old.shared.keys) if old else 0)
    if any(check.verdict == "fail" or check.review for check in checks):
        details = faults.describe(*(judgement.compared or (judgement.look.measurement, None))) | details
    if judgement.compared and any(check.gate == tool_calls.GATE for check in checks):
        ids = {example.key: example.id for example in meter.examples}
        details["calls in"] = ", ".join(ids[key] for key in tool_calls.first_changed(*judgement.compared))
    return Evidence(
        checks,
        old.baseline.provenance if old else None,
        partial(_advice, plan, len(now.keys), meter.sample.available),
        old_file=old.baseline.path if old else None,
        is_due=quality_storing.is_due(item, old),
        breakdown=breakdown,
        needs_floor=quality_storing.needs_floor(item, now),
        details=details,
    )


def _advice(plan: LookPlan, scored: int, available: int, undecided: list[Check]) -> str:
    """Say how to get the rows that these undecided gates need."""
    needs = max(check.needs or 0 for check in undecided)
    max_rows = plan.looks[-1]
    if needs <= max_rows and plan.old and len(plan.old.keys) < max_rows:
        return f"store the last good model's baseline again on {max_rows:,} rows, with --nash-update=all"
    if available < needs:
        return f"add about {needs - available:,} validation rows"
    return f"score about {max(needs, scored + 1):,} rows, with --nash-limit, and store a baseline for them"
