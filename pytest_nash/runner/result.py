"""The part of a result row that quality and speed share: the verdict, the notices, and the run as a baseline."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from pytest_nash.core import gates
from pytest_nash.core.model import ModelInfo
from pytest_nash.core.results import BaselineJson, ModelJson, PublishedJson, ResultRow
from pytest_nash.core.roles import NAMES
from pytest_nash.gate import baselines, inventory
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.verdict import decide
from pytest_nash.runner.item import Item
from pytest_nash.runner.job import Job
from pytest_nash.runner.stored import StoredFiles
from pytest_nash.suite.schema.suite import Published, Suite


def conclude(
    item: Item,
    identity: ItemIdentity,
    files: StoredFiles,
    evidence: Evidence,
    content: dict[str, Any],
    rows: int,
    notices: Iterable[str | None],
    unless_stored: Iterable[str | None] = (),
) -> ResultRow:
    """Decide an item, and return its result.

    `content` is the run as a baseline, and `rows` is the number of rows that were scored or timed.
    The notices in `unless_stored` are shown only if the run is not stored.
    """
    suite = item.job.suite
    effort = item.environment.effort_name
    source = item.data.source(suite)
    replaced = files.existing[0].content if files.existing else None
    figures = baselines.replacement(replaced, content)
    if len(files.existing) > 1:
        figures += f", in place of {len(files.existing)} files"
    evidence = replace(evidence, figures=figures)
    if not evidence.has_baseline and not evidence.outdated:
        evidence = replace(evidence, nearest=baselines.nearest(identity.baseline_file, identity.signature))
    if not files.existing:
        evidence = _refuse_if_renamed(item, files, evidence, content)
    decision = decide(identity, evidence, item.settings)
    all_notices = [
        source.notice,
        *decision.notices,
        *(() if decision.store else unless_stored),
        *_limit_notices(item),
        *_model_notices(item),
        *notices,
        *item.source.notices(),
        *item.predictor.notices,
    ]
    row: ResultRow = {
        **item.job.row(decision.verdict, decision.message),
        "checks": [check.to_json() for check in evidence.checks],
        "notices": [notice for notice in dict.fromkeys(all_notices) if notice],
        "data": {"source": source.kind, "examples": rows},
        "sparsity": item.source.sparsity(),
        "baseline": _baseline(item, files, evidence, content) if evidence.storable else None,
        "store": decision.store,
        "to_accept": evidence.calls_for_a_baseline,
        "model": _model(item),
    }
    if evidence.old_provenance is not None:
        old = evidence.old_provenance
        new = identity.provenance
        row["changed"] = {key: [old.get(key), new.get(key)] for key in baselines.differences(old, new)}
    if effort == "paper" and suite.spec.published:
        row["published"] = _published(suite.spec.published, suite.spec.metric_names[0])
    return row


def _refuse_if_renamed(item: Item, files: StoredFiles, evidence: Evidence, content: dict[str, Any]) -> Evidence:
    """Keep a renamed suite from getting a new baseline, which would hide a regression in the same commit."""
    suite = item.job.suite
    old_name = inventory.earlier_name(files.file, content, suite.path, item.settings.root)
    if old_name is None:
        return evidence
    model = files.file.parents[1].name  # a baseline lies at MODEL/SUITE/FILE
    command = shlex.join(["nash", "baselines", "move", f"{model}/{old_name}", f"{model}/{suite.name}"])
    cause = f"its baseline is stored under the suite's earlier name, {old_name}"
    return replace(evidence, breakdown=cause, repair=f"follow the rename with `{command}`, and run the gate again")


def _baseline(item: Item, files: StoredFiles, evidence: Evidence, content: dict[str, Any]) -> BaselineJson:
    """Return the run as a baseline, with what `nash accept` needs to store or refuse it."""
    baseline: BaselineJson = {
        "file": files.file.relative_to(item.settings.baselines).as_posix(),
        "content": content,
        "saw": {stored.path.name: stored.hash for stored in files.existing},
    }
    if evidence.breakdown:
        repair_sentence = evidence.repair[0].upper() + evidence.repair[1:]
        baseline["breakdown"] = f"{evidence.breakdown}. {repair_sentence}"
    if evidence.needs_floor:
        baseline["needs_floor"] = evidence.needs_floor
    table = item.source.latency_table()
    if table:
        baseline["latency_table"] = table
    return baseline


def _model(item: Item) -> ModelJson:
    """Return what `nash export` needs to find the gated model, and to say how it was run."""
    info = item.source.model().info
    suite = item.job.suite
    model: ModelJson = {
        "folder": str(info.folder) if info.folder else None,
        "fingerprint": info.fingerprint,
        "dense": item.settings.shown_model(item.settings.first),
        "prompt": suite.text_template(info.family),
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


def _limit_notices(item: Item) -> Iterator[str]:
    """Yield a notice for each limit of the suite, or of one of its metrics, that does less than it seems to."""
    suite = item.job.suite
    effort = item.environment.effort_name
    on_sample = item.data.is_bundled_sample(suite)
    yield from suite.spec.gates.doubts(item.job.kind, effort, on_sample)
    if item.job.kind == "quality":
        for entry in suite.spec.metrics:
            yield from entry.doubts(effort, on_sample)


def _model_notices(item: Item) -> Iterator[str]:
    """Yield what a reader should know of how the item's models were run."""
    job = item.job
    infos = [model.info for model in item.models]
    for info in infos:
        yield from info.notices
    if not job.suite.choices(item.first.info.family):
        for info in infos:
            yield from _decoding_set_aside(info, job.suite)
    if job.mode != "alone":
        yield from _difference_notices(infos, job)
        return
    for key in gates.keys(job.kind, "reference"):
        metric_limits = [item.own_limits(entry).get(key) for entry in job.suite.spec.metrics]
        suite_limit = getattr(item.stated_limits, key)
        if any(limit is not None for limit in (suite_limit, *metric_limits)):
            yield f"{key} compares two models, so it is not checked on one alone"


def _decoding_set_aside(info: ModelInfo, suite: Suite) -> Iterator[str]:
    """Yield a notice if the checkpoint has decoding settings that the suite neither states nor matches."""
    used = asdict(suite.decoding)
    stated = suite.spec.generation.model_fields_set | suite.prompting.generation.model_fields_set
    unused = {key: value for key, value in info.own_decoding.items() if key not in stated and used.get(key) != value}
    unused.pop("max_length", None)  # which most checkpoints have, and a suite's `max_new_tokens` plainly replaces
    if unused:
        listed = ", ".join(f"{key}: {value}" for key, value in unused.items())
        yield f"the checkpoint's own decoding settings are set aside ({listed}); the suite's `generation` applies"


def _difference_notices(infos: Sequence[ModelInfo], job: Job) -> Iterator[str]:
    """Yield a notice for each way in which the two models are not treated alike."""
    names = NAMES[job.mode]
    reference, candidate = (_how_it_runs(info) for info in infos)
    if reference and candidate and reference != candidate:
        yield f"the {names.reference} model runs {reference}, and the {names.candidate} {candidate}"
    if len({job.suite.template(info.family) for info in infos}) > 1:
        yield "the two models get different prompts, as `prompt` has one for each family"


def _how_it_runs(info: ModelInfo) -> str:
    """Describe what is known of a model's precision and runtime, as in "in int8 under ctranslate2"."""
    parts = []
    if info.precision:
        parts.append(f"in {info.precision}")
    if info.runtime:
        parts.append(f"under {info.runtime}" if info.fingerprint or info.in_process else f"as {info.runtime}")
    return " ".join(parts)
