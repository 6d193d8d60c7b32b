"""A `quality` item: generate with both models, score, and gate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from importlib import metadata
from statistics import fmean
from typing import Any

from pytest_nash.core.results import Check, Result
from pytest_nash.gate import baselines, intervals, looks, quality_baseline, quality_floor, slices
from pytest_nash.gate.looks import Judgement, LookPlan, Measured
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.gate.quality_record import Quality
from pytest_nash.gate.verdict import Evidence
from pytest_nash.runner.generate import unknown_tokens
from pytest_nash.runner.job import Job
from pytest_nash.runner.quality import Scorer, follow_up, line, summaries
from pytest_nash.runner.result import DECODING, conclude, describe
from pytest_nash.runner.session import Session
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema.suite import Suite

INPUTS = {"weights", "prompt", "candidate_weights", "candidate_prompt", "strategy_inputs", "metric_code", *DECODING}
WORST_NAMED = 3
WORST_SHOWN = 5


def run(session: Session, job: Job) -> Result:
    suite, metrics = job.suite, session.inputs.metrics(job.suite)
    first = session.sample(suite, session.dense).examples
    identity = describe(session, job, first, _definition(session, suite, metrics[0].name))
    libraries = {name: metadata.version(name) for name in metrics[0].libraries}
    code = {"metric_code": metrics[0].code} if metrics[0].code else {}
    identity = replace(identity, provenance=identity.provenance | libraries | code)
    first_keys = [example.key for example in first]
    old = baselines.read(identity.baseline_file, identity.signature, partial(Quality.from_json, required=first_keys))
    changed = set(baselines.differences(old.provenance, identity.provenance)) if old else set()
    plan = _plan(session, job, old.measured if old else None, changed)

    contender = session.pruned(suite, job.goal)
    scorer = Scorer(session, suite, contender, metrics)
    judgement = looks.judge(partial(_measure, scorer), plan)
    examples, now, weak = scorer.examples, judgement.measured.run, judgement.measured.weak
    rows = [line(suite, example, i, scorer.dense, scorer.pruned) for i, example in enumerate(examples)]
    followed, lines = follow_up(session, suite, contender)
    for place, own in lines.items():
        rows[place]["follow_up"] = own
    worst = _worst(judgement, rows)
    named = [f"{row['id']} ({row['before']:.2f} -> {row['after']:.2f})" for row in worst if row["since"] == "baseline"]

    flagged = quality_floor.flagged_defects(now)
    unknown, unspelled = unknown_tokens(session.dense.checkpoint, examples)
    figures = _figures(scorer, judgement, plan) | {
        "metrics": summaries(scorer.dense, scorer.pruned) | followed,
        "unknown_tokens": unknown,
        "worst": worst,
        "tracked": {  # on the rows that every run scores
            "title": now.title,
            "value": fmean(now.only(first_keys).pruned.score),
            "baseline": fmean(old.measured.only(first_keys).pruned.score) if old else None,
            "tolerance": plan.context.limits.max_quality_drop,
        },
        "flags": [*flagged, *(["weak_dense"] if weak else [])],
    }
    notices = [*scorer.sample.notices, *(metric.notice for metric in metrics), weak, *flagged.values()]
    notices += [*judgement.notices, quality_floor.too_few(now), unspelled]
    if cut := figures["inputs_cut"]:
        notices.append(f"{cut} of {len(examples)} inputs were cut, at max_input_tokens or the model's limit")
    evidence = Evidence(
        judgement.checks,
        old.provenance if old else None,
        partial(_advice, plan, len(examples), scorer.sample.available),
        breakdown=now.breakdown,
        details={"worst": ", ".join(named[:WORST_NAMED])},
    )
    return conclude(
        session, job, identity, evidence, measured=now.to_json(), figures=figures, notices=notices, examples=rows
    )


def _plan(session: Session, job: Job, old: Quality | None, changed: set[str]) -> LookPlan:
    settings = session.settings
    context = QualityContext(
        session.limits(job.suite),
        job.peers,
        job.prunes,
        same_decoding=not changed & DECODING,
        decisive=settings.decisive,
        other_hardware=not settings.strict and bool(changed & baselines.HARDWARE) and not changed & INPUTS,
    )
    planned = session.looks(job.suite)[: None if job.decides else 1]
    return LookPlan(planned, old, context, settings.strict, settings.may_store(old is None), settings.may_store(True))


def _measure(scorer: Scorer, rows: int) -> Measured:
    now, names = scorer.up_to(rows), {example.key: example.slice for example in scorer.examples}
    if now.metric != "accuracy":
        return Measured(now, names)
    # A slice's few rows would overstate its commonest answer, so there a guess is the measure.
    return Measured(now, names, _majority(scorer.examples), _chance(scorer) if any(names.values()) else None)


def _chance(scorer: Scorer) -> float:
    return fmean(scorer.sample.chances[example.slice] for example in scorer.examples)


def _figures(scorer: Scorer, judgement: Judgement, plan: LookPlan) -> dict[str, Any]:
    now, examples, dense, pruned = judgement.measured.run, scorer.examples, scorer.dense, scorer.pruned
    old = judgement.compared[1] if judgement.compared else None
    parts = slices.of([example.slice for example in examples])
    return {
        "looks": list(plan.looks),
        "held_to": {
            "baseline": fmean(old.pruned.score) if old else None,
            "examples": len(old.keys) if old else None,
            "floor": plan.context.limits.min_retention,
        },
        "majority": judgement.measured.majority,
        "chance": _chance(scorer) if now.metric == "accuracy" else None,
        "slices": slices.summary(now, old, parts, scorer.sample.chances),
        "losses": {name: intervals.mean(rows).to_json() for name, rows in asdict(now.losses).items()},
        "agreement": fmean(a.text == b.text for a, b in zip(dense.outputs, pruned.outputs, strict=True)),
        "defects": {
            name: {"dense": fmean(flags), "pruned": fmean(now.pruned.defects[name])}
            for name, flags in now.dense.defects.items()
        },
        "length_ratio": now.length_ratio,
        "inputs_cut": max(dense.inputs_cut, pruned.inputs_cut),
        "shots_dropped": sum(example.shots_dropped for example in examples),
    }


def _worst(judgement: Judgement, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The examples that fell most since the baseline or, if none did, from dense to pruned."""
    since, (run, old) = "baseline", judgement.compared or (judgement.measured.run, None)
    if old is None or not (fallen := quality_baseline.worst_rows(run, old)):
        since, fallen = "dense", quality_baseline.worst_rows(run, None)
    by_key = {row["key"]: row for row in rows}
    return [by_key[run.keys[i]] | {"since": since, "before": a, "after": b} for i, a, b in fallen[:WORST_SHOWN]]


def _advice(plan: LookPlan, scored: int, available: int, undecided: list[Check]) -> str:
    needs = max(check.needs or 0 for check in undecided)
    if needs <= plan.looks[-1] and plan.old and len(plan.old.keys) < plan.looks[-1]:
        return f"store the last good model's baseline again on {plan.looks[-1]:,} rows, with --nash-update=all"
    if available < needs:
        return f"add about {needs - available:,} validation rows"
    return f"score about {max(needs, scored + 1):,} rows, with --nash-limit, and store a baseline for them"


def _definition(session: Session, suite: Suite, metric: str) -> dict[str, Any]:
    """What a score means, and so a part of the signature."""
    likelihood = suite.choices(session.dense.checkpoint.prompt_family)
    return {"metric": metric, "answer": suite.spec.answer or None, "scoring": "likelihood" if likelihood else None}


def _majority(examples: Sequence[Example]) -> float:
    counts = Counter(reference for example in examples for reference in set(example.references))
    return max(counts.values()) / len(examples)
