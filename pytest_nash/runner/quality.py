"""A `quality` item: generate with both models, score, and gate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import metadata
from statistics import fmean
from typing import Any

from pytest_nash.core.results import Check, Result
from pytest_nash.gate import baselines, comparison, quality, slices
from pytest_nash.gate.comparison import Setting
from pytest_nash.gate.scores import Quality
from pytest_nash.gate.verdict import Evidence
from pytest_nash.runner.fitting import unknown_tokens
from pytest_nash.runner.job import Job
from pytest_nash.runner.scoring import follow_up, line, measured, score, summaries
from pytest_nash.runner.session import Session
from pytest_nash.runner.subject import DECODING, HARDWARE, conclude, describe
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema import Suite

INPUTS = {"weights", "prompt", "candidate_weights", "candidate_prompt", "strategy_inputs", "metric_code", *DECODING}
WORST_NAMED = 3
WORST_SHOWN = 5


def run(session: Session, job: Job) -> Result:
    suite, strict = job.suite, session.settings.strict
    metrics = session.inputs.metrics(suite)
    sample = session.sample(suite, session.dense)
    examples, gated = sample.examples, metrics[0].name
    subject = describe(session, job, examples, _definition(session, suite, gated))
    libraries = {name: metadata.version(name) for name in metrics[0].libraries}
    code = {"metric_code": metrics[0].code} if metrics[0].code else {}
    subject = replace(subject, provenance=subject.provenance | libraries | code)
    keys = [example.key for example in examples]
    old = baselines.read(subject.baseline_file, subject.signature, lambda stored: Quality.from_json(stored, keys))

    contender = session.pruned(suite, job.goal)
    dense = score(session, session.dense, suite, metrics, None)
    pruned = score(session, contender, suite, metrics, dense)
    now = measured(gated, keys, dense, pruned)
    limits = session.limits(suite)
    parts = slices.of([example.slice for example in examples])
    majority = _majority(examples) if gated == "accuracy" else None
    chance = fmean(sample.chances[example.slice] for example in examples) if gated == "accuracy" else None
    # A slice's few rows would overstate its commonest answer, so there a guess is the measure.
    checks = quality.floor_checks(now, limits, majority, strict, chance if parts else None)
    remarks: list[str] = []
    if old:
        changed = set(baselines.differences(old.provenance, subject.provenance))
        setting = Setting(limits, job.peers, job.prunes, same_decoding=not changed & DECODING, slices=parts)
        compared, remarks = comparison.compare(now, old.measured, setting)
        checks += _excuse_hardware(compared) if not strict and changed & HARDWARE and not changed & INPUTS else compared
    rows = [line(suite, example, i, dense, pruned) for i, example in enumerate(examples)]
    followed, lines = follow_up(session, suite, contender)
    for place, own in lines.items():
        rows[place]["follow_up"] = own
    fallen = comparison.worst_rows(now, old.measured if old else None)
    worst = ", ".join(f"{examples[i].name} ({a:.2f} -> {b:.2f})" for i, a, b in fallen[:WORST_NAMED])
    since = "baseline" if old and fallen else "dense"

    flagged = quality.flagged_defects(now)
    weak = quality.weak_reference(now, majority, chance if parts else None)
    unknown, unspelled = unknown_tokens(session.dense.checkpoint, examples)
    cut = max(dense.inputs_cut, pruned.inputs_cut)
    figures = {
        "metrics": summaries(dense, pruned) | followed,
        "majority": majority,
        "chance": chance,
        "slices": slices.summary(now, old.measured if old else None, parts, sample.chances),
        "losses": {name: quality.mean_score(name, rows).to_json() for name, rows in asdict(now.losses).items()},
        "agreement": fmean(a.text == b.text for a, b in zip(dense.outputs, pruned.outputs, strict=True)),
        "defects": {
            name: {"dense": fmean(flags), "pruned": fmean(now.pruned.defects[name])}
            for name, flags in now.dense.defects.items()
        },
        "length_ratio": now.length_ratio,
        "inputs_cut": cut,
        "shots_dropped": sum(example.shots_dropped for example in examples),
        "unknown_tokens": unknown,
        "worst": [
            rows[i] | {"since": since, "before": before, "after": after}
            for i, before, after in (fallen or comparison.worst_rows(now, None))[:WORST_SHOWN]
        ],
        "tracked": {
            "title": now.title,
            "value": fmean(now.pruned.score),
            "baseline": fmean(old.measured.pruned.score) if old else None,
            "tolerance": limits.max_quality_drop,
        },
        "flags": [*flagged, *(["weak_dense"] if weak else [])],
    }
    notices = [*sample.notices, *(metric.notice for metric in metrics), weak, *flagged.values(), *remarks]
    notices += [quality.too_few(now), unspelled]
    if cut:
        notices.append(f"{cut} of {len(examples)} inputs were cut, at max_input_tokens or the model's limit")
    return conclude(
        session,
        job,
        subject,
        Evidence(checks, old.provenance if old else None, details={"worst": worst}),
        measured=now.to_json(),
        figures=figures,
        notices=notices,
        examples=rows,
    )


def _definition(session: Session, suite: Suite, metric: str) -> dict[str, Any]:
    """What a score means, and so a part of the signature."""
    likelihood = suite.choices(session.dense.checkpoint.prompt_family)
    return {"metric": metric, "answer": suite.spec.answer or None, "scoring": "likelihood" if likelihood else None}


def _majority(examples: Sequence[Example]) -> float:
    counts = Counter(reference for example in examples for reference in set(example.references))
    return max(counts.values()) / len(examples)


def _excuse_hardware(checks: Sequence[Check]) -> list[Check]:
    """Other hardware rounds differently, and pruning turns that into a slightly different model."""
    excuse = "; the baseline is from other hardware, so only strict mode fails on this"
    return [
        replace(check, verdict="inconclusive", message=check.message + excuse) if check.verdict == "fail" else check
        for check in checks
    ]
