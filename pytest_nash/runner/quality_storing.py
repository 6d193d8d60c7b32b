"""A quality run as a baseline: whether it is due, whether it is fit to be one, and what the file holds."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from pytest_nash.core.metric import Metric
from pytest_nash.gate import baselines, other_metrics, quality_file, quality_floor
from pytest_nash.gate.evidence import Evidence, ItemIdentity
from pytest_nash.gate.looks import Judgement
from pytest_nash.gate.measurement import Measurement
from pytest_nash.measure import repeats
from pytest_nash.measure.quality import QualityMeter
from pytest_nash.runner.item import Item
from pytest_nash.runner.stored import StoredFiles, own_decoding
from pytest_nash.runner.stored_rows import StoredRows
from pytest_nash.suite.examples import asked_columns


def targets_are_the_baselines(item: Item) -> bool:
    """Tell whether the baseline's outputs serve as the targets. Such a baseline holds the first look's texts."""
    return item.job.mode == "alone" and item.job.suite.borrows_targets


def gated_metrics(item: Item, metrics: Sequence[Metric]) -> list[Metric]:
    """Return those of the suite's metrics that are gated, and so stored."""
    return [metric for entry, metric in zip(item.job.suite.spec.metrics, metrics, strict=True) if entry.gate]


def planned_looks(item: Item) -> list[int]:
    """Return how many rows the item has scored in all after each look."""
    looks = item.data.looks(item.job.suite, item.first)
    stops_after_first_look = targets_are_the_baselines(item) or not item.job.decides
    return looks[:1] if stops_after_first_look else looks


def is_due(item: Item, old: StoredRows | None) -> bool:
    """Tell whether even a passing run should replace its baseline.

    It should if the data was edited. Under `--nash-update` it also should if the file is in format 1, lacks a metric,
    has fewer rows than the run can score, or differs from the suite in whether it keeps the outputs' texts.
    """
    if old is None:
        return False
    wants_texts = item.job.suite.spec.store_outputs or targets_are_the_baselines(item)
    has_texts = "text" in old.baseline.content["columns"]
    is_incomplete = old.count < planned_looks(item)[-1] or bool(old.other_metrics.missing)
    has_other_form = old.baseline.is_format_1 or is_incomplete or wants_texts != has_texts
    return old.edits.count > 0 or (has_other_form and bool(item.settings.update))


def refuse_fewer_rows(evidence: Evidence, item: Item, files: StoredFiles, meter: QualityMeter) -> Evidence:
    """Keep a run under `--nash-limit` from replacing a baseline with more rows, except under `--nash-update=all`."""
    rows = len(meter.examples)
    stored_rows = max((baseline.content["summary"]["rows"] for baseline in files.existing), default=0)
    is_limited = item.settings.limit and rows < min(stored_rows, meter.sample.available)
    if not is_limited or evidence.breakdown or item.settings.update == "all":
        return evidence
    cause = f"--nash-limit leaves it {rows:,} rows, and the baseline has {stored_rows:,}"
    return replace(evidence, is_due=False, breakdown=cause, repair="run without that limit, with --nash-update=all")


def needs_floor(item: Item, now: Measurement) -> str | None:
    """Return why the run is not stored, if the candidate is far worse than its reference.

    Return None if the suite gives `min_retention`, even as null.
    """
    suite = item.job.suite
    if "min_retention" in item.own_limits(suite.spec.metrics[0]):
        return None
    if suite.spec.gates.mentions("min_retention", item.environment.effort_name, item.data.is_bundled_sample(suite)):
        return None
    return quality_floor.far_below_reference(now)


def measurement(
    item: Item, old: StoredRows | None, meter: QualityMeter, judgement: Judgement, may_be_stored: bool
) -> Measurement:
    """Return the run as its baseline would hold it. A model that may not repeat itself is scored a second time."""
    first = meter.against_own_outputs() if targets_are_the_baselines(item) else judgement.look.measurement
    first = first.keeping([metric.name for metric in gated_metrics(item, meter.metrics)])
    looks = item.data.looks(item.job.suite, item.first)
    has_every_row = len(first.keys) == looks[-1] or first.texts_are_targets
    needs_second_run = item.lacks_a_fingerprint and may_be_stored and has_every_row and item.job.decides
    if not needs_second_run:
        return replace(first, repeats=old.shared.repeats if old else {})
    with item.strategy.calls.second_run() if item.strategy else nullcontext():
        second = repeats.second_run(first, meter.again().measure, looks)
    if second is None:
        return first
    second = second.keeping([metric.name for metric in first.metrics])
    stored = replace(first, repeats=repeats.differences(first, second))
    if first.texts_are_targets:
        # The first run scores 1 against its own outputs. Store the second run's scores, which later runs can match.
        stored = replace(stored, candidate=replace(first.candidate, metrics=second.candidate.metrics))
    return stored


def content(item: Item, identity: ItemIdentity, run: Measurement, meter: QualityMeter) -> dict[str, Any]:
    """Return the content of the file that would store this run."""
    suite = item.job.suite
    measured: dict[str, Any] = {
        "own_decoding": own_decoding(item),
        "asked": asked_columns(suite, item.first.info.family),
    }
    others = gated_metrics(item, meter.metrics)[1:]
    if others:
        measured["other_metrics"] = other_metrics.signatures(others)
    measured |= quality_file.to_json(run, meter.examples, meter.sample.all_rows, suite.spec.store_outputs)
    return baselines.document(quality_file.summary(run), identity.signature, identity.provenance, measured)
