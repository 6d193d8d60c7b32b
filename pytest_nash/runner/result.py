"""An item's identity, and the parts of a result that quality and speed share."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.results import Result
from pytest_nash.core.shape import SIDES, Layer, StackSize
from pytest_nash.gate import baselines
from pytest_nash.gate.verdict import Evidence, ItemIdentity, decide
from pytest_nash.runner.job import Job
from pytest_nash.runner.latency_tables import StoredTable
from pytest_nash.runner.session import Contender, Session
from pytest_nash.suite.examples import Example
from pytest_nash.suite.schema.suite import Suite

DECODING = {field.name for field in fields(Decoding)}


def describe(session: Session, job: Job, examples: Sequence[Example], own: dict[str, Any]) -> ItemIdentity:
    """`own` is the part of the signature that is particular to the item's kind."""
    settings, suite = session.settings, job.suite
    goal = job.goal
    signature = {
        "kind": job.kind,
        "name": settings.baseline_name,
        "suite": suite.name,
        "strategy": suite.strategy_name,
        "method": settings.method if goal else "candidate",
        "sparsity": goal and goal.sparsity,
        "target_speedup": goal and goal.speedup,
        "encoder_sparsity": goal and goal.encoder,
        "decoder_layers": settings.decoder_layers,
        "layer_choice": settings.layer_choice,
        "heads": "even" if settings.even_heads else None,
        "calibrate_on": list(settings.calibrate_on) or None,
        "effort": session.effort_name,
        **settings.execution,
        "data": "sample" if session.inputs.source(suite).kind == "sample" else None,
        "calibration": "sample" if _calibrates_on_sample(session, job) else None,
        "examples": len(examples),
        "rows": digest([(example.key, example.references) for example in examples], 12),
    } | own
    signature = {key: value for key, value in signature.items() if value is not None}

    provenance = _model_provenance(session, suite, session.dense, "", str(settings.model))
    if session.candidate:
        provenance |= _model_provenance(session, suite, session.candidate, "candidate_", str(settings.candidate))
    if suite.strategy_name or suite.prompting.shots or suite.spec.examples or suite.spec.clean:
        provenance["strategy_inputs"] = digest([example.input for example in examples], 12)
    if job.prunes:
        provenance |= session.pruner.provenance(suite)
    if table := session.pruner.latency_table(suite, goal):
        provenance["latency_table"] = digest(table.table.to_json(), 12)
    provenance |= suite.changed_decoding | session.versions
    provenance |= session.timed_hardware if job.kind == "speed" else session.hardware
    readable = f"{job.kind}-{settings.recipe(goal, suite.strategy_name)}-{session.effort_name}"
    return ItemIdentity(
        job.kind, suite.path, signature, provenance, settings.baselines / baselines.file_name(readable, signature)
    )


def _calibrates_on_sample(session: Session, job: Job) -> bool:
    return job.prunes and any(session.inputs.source(own).kind == "sample" for own in job.suite.calibration)


def _model_provenance(session: Session, suite: Suite, model: Contender, prefix: str, name: str) -> dict[str, Any]:
    return {
        f"{prefix}weights": model.fingerprint,
        f"{prefix}path": session.settings.shown(Path(name)),
        f"{prefix}prompt": suite.template(model.checkpoint.prompt_family),
    }


def conclude(
    session: Session,
    job: Job,
    identity: ItemIdentity,
    evidence: Evidence,
    *,
    measured: dict[str, Any],
    figures: dict[str, Any],
    notices: Sequence[str | None],
    examples: Sequence[dict[str, Any]] = (),
) -> Result:
    decision = decide(identity, evidence, session.settings)
    source = session.inputs.source(job.suite)
    for teacher in job.suite.calibration if job.prunes else ():
        if teacher.path != job.suite.path and (notice := session.inputs.source(teacher).notice):
            notices = [*notices, f"its model was pruned on {teacher.name}, which {notice}"]
    notices = [*notices, *(session.pruner.notices(job.suite) if job.prunes else ()), *session.remarks]
    notices = [decision.notice, *session.doubts(job.suite, job.kind), *notices]
    common = {
        "data": {"source": source.kind, "examples": len(examples) or identity.signature["examples"]},
        "sparsity": _sparsity(session, job),
        "model": _model(session, job),
    }
    if session.effort_name == "paper" and (published := job.suite.spec.published):
        metric = published.metric or job.suite.spec.metrics[0]
        figures = figures | {"published": published.model_dump() | {"metric": metric}}
    stored = baselines.document(identity.signature, identity.provenance, measured)
    file = identity.baseline_file.relative_to(session.settings.baselines).as_posix()
    baseline: dict[str, Any] = {"file": file, "content": stored}
    if table := session.pruner.latency_table(job.suite, job.goal):
        baseline["latency_table"] = {"file": table.file, "content": table.content}
        notices = [*notices, *_table_notices(session, job, table, evidence.old_provenance)]
    return Result(
        job.suite.name,
        job.kind,
        decision.verdict,
        decision.message,
        common | figures,
        evidence.checks,
        list(dict.fromkeys(filter(None, (source.notice, *notices)))),
        list(examples),
        baseline if evidence.storable else None,
        decision.store,
    )


def _table_notices(session: Session, job: Job, table: StoredTable, old: dict[str, Any] | None) -> Iterator[str]:
    measured, decoding = table.content["provenance"], job.suite.main_calibration_suite.decoding
    if any(measured.get(key) != session.timed_hardware.get(key) for key in baselines.HARDWARE):
        yield "its shape follows a stored latency table from other hardware; delete that to fit this one"
    then = measured.get("decoding")
    if then is None and old is not None:  # a table that records none was stored with the baseline
        then, decoding = asdict(Decoding()) | {key: old[key] for key in DECODING & old.keys()}, job.suite.decoding
    if then and (changes := baselines.differences(then, asdict(decoding))):
        file = session.settings.shown(session.settings.baselines / table.file)
        yield (
            f"its shape follows a latency table from other decoding settings ({', '.join(changes.values())}); "
            f"delete {file} to measure it again"
        )


def _model(session: Session, job: Job) -> dict[str, Any]:
    """What `nash export` needs to find the gated model, and to say how it was run."""
    gated, settings = session.pruned(job.suite, job.goal), session.settings
    return {
        "folder": str(session.folder(job.suite, job.goal)),
        "fingerprint": gated.fingerprint,
        "dense": settings.shown(Path(str(settings.model))),
        "prompt": job.suite.template(gated.checkpoint.prompt_family),
        "generation": asdict(job.suite.decoding),
        "choices": job.suite.choices(gated.checkpoint.prompt_family),
        "execution": settings.execution,
    }


def _sparsity(session: Session, job: Job) -> dict[str, Any] | None:
    if job.goal is None:
        return None
    pruned = session.pruned(job.suite, job.goal).checkpoint
    assert pruned.shape is not None
    return {
        **job.goal.to_json(),
        "achieved": pruned.size.sparsity(pruned.shape),
        "encoder": pruned.size.encoder_sparsity(pruned.shape),
        "decoder_layers": [layer.source for layer in pruned.shape.decoder],
        "hidden": [pruned.size.kept_width(pruned.shape), pruned.size.width],
        "layers": {side: _kept(pruned.shape.layers(side), getattr(pruned.size, side)) for side in SIDES},
        "model": str(session.pruner.entry(job.suite, job.goal)),
    }


def _kept(layers: Sequence[Layer], size: StackSize) -> list[dict[str, list[int]]]:
    """For each dense layer, how many heads and neurons it kept, and of how many."""
    counts = {layer.source: [len(units) for units in layer.kept] for layer in layers}
    rows = [counts.get(source, [0]) for source in range(size.layers)]
    return [
        {"heads": [sum(row[:-1]), size.heads * size.attentions], "neurons": [row[-1], size.neurons]} for row in rows
    ]
