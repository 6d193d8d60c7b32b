"""A `quality` item: generate with both models, score, and gate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from statistics import fmean
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.results import Check, Output, Reading, Result
from pytest_nash.gate import baselines, quality
from pytest_nash.gate.quality import Losses, Quality, Scores
from pytest_nash.gate.verdict import Evidence, Subject
from pytest_nash.measure.defects import defects
from pytest_nash.measure.metrics import Metric
from pytest_nash.runner.job import Job
from pytest_nash.runner.session import Contender, Session
from pytest_nash.runner.subject import conclude, describe
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema import Suite

HARDWARE = {"cpu", "threads", "gpu"}
INPUTS = {"weights", "prompt", "candidate_weights", "candidate_prompt", *asdict(Decoding())}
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
    subject = replace(subject, provenance=subject.provenance | libraries)
    keys = [example.key for example in examples]
    old = baselines.read(subject.baseline_file, subject.signature, lambda stored: Quality.from_json(stored, keys))

    contender = session.pruned(suite, job.sparsity)
    dense = score(session, session.dense, suite, metrics, None)
    pruned = score(session, contender, suite, metrics, dense)
    now = measured(gated, keys, dense, pruned)
    limits = suite.spec.gates.at(session.effort_name)
    majority = _majority(examples) if gated == "accuracy" else None
    checks = quality.floor_checks(now, limits, majority, strict)
    details = {}
    if old:
        compared = quality.baseline_checks(now, old.measured, limits)
        checks += (
            _excuse_hardware(compared) if not strict and _only_machine_changed(subject, old.provenance) else compared
        )
        details["worst"] = quality.worst_examples(now, old.measured, [example.name for example in examples])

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
        "length_ratio": quality.length_ratio(now),
        "inputs_cut": cut,
        "flags": [*flagged, *(["weak_dense"] if weak else [])],
    }
    notices = [*sample.notices, *(metric.notice for metric in metrics), weak, *flagged.values()]
    if cut:
        notices.append(f"{cut} of {len(examples)} inputs were cut, at max_input_tokens or the model's limit")
    return conclude(
        session,
        job,
        subject,
        Evidence(checks, old.provenance if old else None, details=details),
        measured=now.to_json(),
        figures=figures,
        notices=notices,
        examples=[_example_row(example, i, dense, pruned) for i, example in enumerate(examples)],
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


def _only_machine_changed(subject: Subject, old: dict[str, Any]) -> bool:
    changed = set(baselines.differences(old, subject.provenance))
    return bool(changed & HARDWARE) and not changed & INPUTS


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
