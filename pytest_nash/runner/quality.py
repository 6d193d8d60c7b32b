"""A `quality` item: generate with both models, score, and gate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from statistics import fmean
from typing import Any

from pytest_nash.core.digest import digest
from pytest_nash.core.results import Check, Output, Reading, Result
from pytest_nash.gate import baselines, comparison, quality
from pytest_nash.gate.comparison import Setting
from pytest_nash.gate.scores import Losses, Quality, Scores
from pytest_nash.gate.verdict import Evidence
from pytest_nash.measure.defects import defects
from pytest_nash.measure.metrics import Metric
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Contender, Session
from pytest_nash.runner.subject import DECODING, HARDWARE, conclude, describe
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema import Suite

INPUTS = {"weights", "prompt", "candidate_weights", "candidate_prompt", "strategy_inputs", "metric_code", *DECODING}
WORST_NAMED = 3
WORST_SHOWN = 5
DIGITS = 6
LOSS_DIGITS = 4


@dataclass(frozen=True)
class Scored:
    readings: list[Reading]
    scores: dict[str, list[float]]
    inputs_cut: int

    @property
    def outputs(self) -> list[Output]:
        return [reading.output for reading in self.readings]

    def gated(self, metric: str) -> Scores:
        texts = digest([output.text for output in self.outputs])
        return Scores(self.scores[metric], [output.tokens for output in self.outputs], defects(self.outputs), texts)


def run(session: Session, job: Job) -> Result:
    suite, strict = job.suite, session.settings.strict
    metrics = session.inputs.metrics(suite)
    sample = session.sample(suite, session.dense)
    examples, gated = sample.examples, metrics[0].name
    subject = describe(session, job, examples, {"metric": gated})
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
    majority = _majority(examples) if gated == "accuracy" else None
    checks = quality.floor_checks(now, limits, majority, strict)
    remarks: list[str] = []
    if old:
        changed = set(baselines.differences(old.provenance, subject.provenance))
        setting = Setting(limits, job.peers, job.prunes, same_decoding=not changed & DECODING)
        compared, remarks = comparison.compare(now, old.measured, setting)
        checks += _excuse_hardware(compared) if not strict and changed & HARDWARE and not changed & INPUTS else compared
    rows = [_example_row(example, i, dense, pruned) for i, example in enumerate(examples)]
    fallen = comparison.worst_rows(now, old.measured if old else None)
    worst = ", ".join(f"{examples[i].name} ({a:.2f} -> {b:.2f})" for i, a, b in fallen[:WORST_NAMED])
    since = "baseline" if old and fallen else "dense"

    flagged = quality.flagged_defects(now)
    weak = quality.weak_reference(now, majority)
    cut = max(dense.inputs_cut, pruned.inputs_cut)
    figures = {
        "metrics": {name: _summary(name, dense.scores[name], pruned.scores[name]) for name in dense.scores},
        "majority": majority,
        "losses": {name: quality.mean_score(name, rows).to_json() for name, rows in asdict(now.losses).items()},
        "agreement": fmean(a.text == b.text for a, b in zip(dense.outputs, pruned.outputs, strict=True)),
        "defects": {
            name: {"dense": fmean(flags), "pruned": fmean(now.pruned.defects[name])}
            for name, flags in now.dense.defects.items()
        },
        "length_ratio": now.length_ratio,
        "inputs_cut": cut,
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


def score(
    session: Session, contender: Contender, suite: Suite, metrics: Sequence[Metric], dense: Scored | None
) -> Scored:
    examples = session.sample(suite, contender).examples
    readings = session.readings(contender, suite, examples, [out.text for out in dense.outputs] if dense else None)
    pairs = list(zip((reading.output for reading in readings), examples, strict=True))
    scores = {
        metric.name: [round(metric.score(output.text, example.references), DIGITS) for output, example in pairs]
        for metric in metrics
    }
    return Scored(readings, scores, session.tokenize(contender, suite, examples).cut)


def measured(metric: str, keys: list[str], dense: Scored, pruned: Scored) -> Quality:
    pairs = list(zip(dense.readings, pruned.readings, strict=True))
    losses = Losses(
        [round(ours.reference_loss, LOSS_DIGITS) for _, ours in pairs],
        [round(ours.dense_text_loss - theirs.dense_text_loss, LOSS_DIGITS) for theirs, ours in pairs],
    )
    return Quality(metric, keys, dense.gated(metric), pruned.gated(metric), losses)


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


def _summary(metric: str, dense: list[float], pruned: list[float]) -> dict[str, Any]:
    kept = quality.retention(metric, dense, pruned)
    return {
        "dense": fmean(dense),
        "pruned": fmean(pruned),
        "retention": kept.value if kept else None,
        "interval": kept.interval if kept else None,
        "dense_interval": quality.mean_score(metric, dense).interval,
        "pruned_interval": quality.mean_score(metric, pruned).interval,
    }


def _example_row(example: Example, index: int, dense: Scored, pruned: Scored) -> dict[str, Any]:
    return {
        "id": example.name,
        "key": example.key,
        "input": example.input,
        "references": list(example.references),
        "dense": dense.outputs[index].text,
        "pruned": pruned.outputs[index].text,
        "scores": {
            name: {"dense": dense.scores[name][index], "pruned": pruned.scores[name][index]} for name in dense.scores
        },
    }
