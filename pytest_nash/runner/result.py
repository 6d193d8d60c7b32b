"""The part of a result row that quality and speed share: the verdict, the notices, and the run as a baseline."""

from collections.abc import Iterable
from typing import Any

from pytest_nash.core.results import BaselineJson, ModelJson, PublishedJson, ResultRow
from pytest_nash.gate import baselines
from pytest_nash.gate.verdict import Evidence, ItemIdentity, decide
from pytest_nash.runner.item import Item
from pytest_nash.runner.model_notices import about_models
from pytest_nash.suite.schema.suite import Published


def conclude(
    item: Item,
    identity: ItemIdentity,
    evidence: Evidence,
    measured: dict[str, Any],
    rows: int,
    notices: Iterable[str | None],
) -> ResultRow:
    """`measured` is what a baseline would hold of this run."""
    suite, effort = item.job.suite, item.environment.effort_name
    source = item.data.source(suite)
    decision = decide(identity, evidence, item.settings)
    doubts = suite.spec.gates.doubts(item.job.kind, effort, item.data.is_bundled_sample(suite))
    notices = [source.notice, decision.notice, *doubts, *about_models(item), *notices]
    notices += [*item.source.notices(), *item.predictor.notices]
    row: ResultRow = {
        **item.job.row(decision.verdict, decision.message),
        "checks": [check.to_json() for check in evidence.checks],
        "notices": list(dict.fromkeys(filter(None, notices))),
        "data": {"source": source.kind, "examples": rows},
        "sparsity": item.source.sparsity(),
        "baseline": _baseline(item, identity, measured) if evidence.storable else None,
        "store": decision.store,
        "model": _model(item),
    }
    if (old := evidence.old_provenance) is not None:
        new = identity.provenance
        row["changed"] = {key: [old.get(key), new.get(key)] for key in baselines.differences(old, new)}
    if effort == "paper" and suite.spec.published:
        row["published"] = _published(suite.spec.published, suite.spec.metrics[0])
    return row


def _baseline(item: Item, identity: ItemIdentity, measured: dict[str, Any]) -> BaselineJson:
    baseline: BaselineJson = {
        "file": identity.baseline_file.relative_to(item.settings.baselines).as_posix(),
        "content": baselines.document(
            identity.signature, identity.provenance, {"revision": baselines.REVISION} | measured
        ),
    }
    if table := item.source.latency_table():
        baseline["latency_table"] = table
    return baseline


def _model(item: Item) -> ModelJson:
    """What `nash export` needs to find the gated model, and to say how it was run."""
    info, suite, settings = item.source.model().info, item.job.suite, item.settings
    model: ModelJson = {
        "folder": str(info.folder) if info.folder else None,
        "fingerprint": info.fingerprint,
        "dense": settings.shown_model(settings.first),
        "prompt": suite.template(info.family),
        "generation": suite.decoding.to_json(),
        "choices": suite.choices(info.family),
        "execution": item.job.variant.execution.changed,
    }
    if suite.is_multi_call:
        model["multi_call"] = True
    return model


def _published(published: Published, gated_metric: str) -> PublishedJson:
    return {
        "source": published.source,
        "metric": published.metric or gated_metric,
        "results": [{"model": row.model, "score": row.score, "speedup": row.speedup} for row in published.results],
    }
