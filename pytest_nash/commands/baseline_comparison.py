"""The work of `nash compare` when one side is a baseline file. The other may be a baseline or a report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_nash.commands.comparison import HEADER, Report, labelled, paired_cells
from pytest_nash.core import stored_secrets, units
from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import MetricScale
from pytest_nash.core.results import ExampleJson
from pytest_nash.gate import baselines, intervals, quality_file
from pytest_nash.gate.measurement import Measurement
from pytest_nash.gate.speed import Speed
from pytest_nash.logs import own
from pytest_nash.report.files import read_examples
from pytest_nash.report.table import aligned

# Two baselines are not compared if their signatures differ in one of these.
MUST_MATCH_KEYS = ("kind", "metric", "metric_settings", "answer", "scoring", "batch_size", *sorted(baselines.HARDWARE))


@dataclass(frozen=True)
class _Side:
    """The old or the new side of a comparison."""

    suite: str
    content: dict[str, Any]  # a baseline's JSON, in the current format
    examples: list[ExampleJson] = field(default_factory=list)  # only a report has these


class _MovedRow(NamedTuple):
    key: str
    old_score: float
    new_score: float


def compare(old: Path, new: Path, suite: str | None, count: int) -> list[str]:
    """Return the lines that compare `old` with `new`, of which at least one is a baseline file.

    From a report, the result of the baseline's suite is used, unless `suite` names another.
    `count` is the most rows to list, of those whose score moved.
    """
    baseline_paths = [path for path in (old, new) if baselines.item_of(path)]
    baselines_by_path = {path: _read_baseline(path) for path in baseline_paths}
    baseline = next(iter(baselines_by_path.values()))
    before = baselines_by_path.get(old) or _from_report(old, baseline, suite)
    after = baselines_by_path.get(new) or _from_report(new, baseline, suite)
    changes = baselines.differences(before.content["signature"], after.content["signature"])
    mismatches = [text for key, text in changes.items() if key in MUST_MATCH_KEYS]
    if mismatches:
        raise NashError(f"The two cannot be compared: {', '.join(mismatches)}.")
    changes |= baselines.differences(before.content["provenance"], after.content["provenance"])
    lines = [f"changed  {change}" for change in changes.values()]
    if lines:
        lines.append("")
    if baseline.content["signature"]["kind"] == "speed":
        return lines + _speed_lines(before, after)
    return lines + _quality_lines(before, after, count)


def _read_baseline(path: Path) -> _Side:
    """Read and check the baseline at MODEL/SUITE/FILE, and have its secrets masked from now on."""
    baseline = baselines.read(path)
    parse = Speed.from_json if baseline.signature["kind"] == "speed" else quality_file.from_json
    baseline.parsed(parse)  # raises if the file is damaged
    suite_folder = path.resolve().parent
    model_folder = suite_folder.parent
    stored_secrets.remember_baseline(baseline.content, model_folder.name)
    return _Side(suite_folder.name, baseline.content)


def _from_report(file: Path, other_side: _Side, suite: str | None) -> _Side:
    """Return the report's result of the same suite, kind and strategy as the baseline on the other side.

    Of several, as in a sweep, return the one whose signature is closest to the baseline's.
    """
    report = Report.read(file)
    wanted = other_side.content["signature"]
    suite = suite or other_side.suite
    sides = []
    for result in report.results:
        is_same_test = result["kind"] == wanted["kind"] and result["strategy"] == wanted.get("strategy")
        if result["suite"] == suite and is_same_test and result["baseline"]:
            sides.append(_Side(suite, baselines.content_of(result["baseline"]), read_examples(report.folder, result)))
    if not sides:
        raise NashError(f"{file} has no {wanted['kind']} result of the suite '{suite}'. Name its suite with --suite.")
    return min(sides, key=lambda side: len(baselines.differences(side.content["signature"], wanted)))


def _speed_lines(before: _Side, after: _Side) -> list[str]:
    """Return a table of the two latencies, and of the speedups if both sides have one."""
    old = Speed.from_json(before.content)
    new = Speed.from_json(after.content)
    ratio = intervals.median_ratio(new.candidate, old.candidate, intervals.LEVEL)
    change = f"{ratio.value - 1:+.0%} ({ratio.low - 1:+.0%} to {ratio.high - 1:+.0%})"
    if not old.timed or [row.identity for row in old.timed] != [row.identity for row in new.timed]:
        change = "not compared: other rows were timed, or format 1 does not say which"
    latencies = [units.seconds(side.content["summary"]["latency_s"]) for side in (before, after)]
    table = [HEADER, (after.suite, "latency", "-", *latencies, change)]
    if old.reference and new.reference:
        table.append((after.suite, "speedup", "-", f"{old.speedup.value:.2f}x", f"{new.speedup.value:.2f}x", ""))
    return aligned(table)


def _quality_lines(before: _Side, after: _Side, count: int) -> list[str]:
    """Return each metric's two scores on the shared rows, then the `count` rows whose first score moved most."""
    metric = _first_metric(after.content)
    others, not_compared = _other_metrics(before.content, after.content)
    # Only format 1 has `first_look`, and its keys are hashes of whole rows.
    by_whole_row = "first_look" in before.content or "first_look" in after.content
    all_old, old_texts = _rows(before, [metric, *others], by_whole_row)
    all_new, new_texts = _rows(after, [metric, *others], by_whole_row)
    old = all_old.only(all_new.keys)
    new = all_new.only(old.keys)
    if not new.keys:
        scores = f"{baselines.described(before.content)} -> {baselines.described(after.content)}"
        return [f"{after.suite}: {scores}; not paired, as the two share no row, or one is of format 1"]
    has_unshared_rows = len(new.keys) < max(len(all_old.keys), len(all_new.keys))
    is_corpus_metric = after.content["signature"].get("corpus_metric")
    can_rescore_shared_rows = not is_corpus_metric or metric.aggregate is not None
    if has_unshared_rows and not can_rescore_shared_rows:
        raise NashError(f"{metric.name} is no mean over rows, and the two have other rows. Compare two reports.")
    score_rows = [_score_cells(after.suite, old.on(each), new.on(each)) for each in new.metrics]
    lines = aligned([HEADER, *score_rows])
    if not_compared:
        reason = "one side lacks the metric or has other settings, or it cannot be computed again"
        lines.append(f"not compared: {', '.join(not_compared)} ({reason})")
    if not by_whole_row:
        differing = new.candidate.changed_since(old.candidate)
        lines += ["", f"{after.suite}: {differing:,} of {len(new.keys):,} outputs differ"]

    ids = _ids(before) | _ids(after)
    moved = _moved_rows(old, new, metric)
    for key, old_score, new_score in moved[:count]:
        move = f"{units.score(old_score, metric.style, digits=2)} -> {units.score(new_score, metric.style, digits=2)}"
        lines.append(f"\n{ids.get(key, key)}  {metric.name} {move}")
        if key in old_texts:
            lines.append(labelled("old", old_texts[key]))
        if key in new_texts:
            lines.append(labelled("new", new_texts[key]))
    if moved and count and not (old_texts and new_texts):
        lines.append("\nA baseline has its outputs' text only if the suite sets `store_outputs: true`.")
    return lines


def _moved_rows(old: Measurement, new: Measurement, metric: MetricScale) -> list[_MovedRow]:
    """Return the rows whose score changed, largest change first. Both sides must have the same rows in one order."""
    moved = []
    for row, key in enumerate(new.keys):
        old_score = old.candidate.first.shown(row, metric)
        new_score = new.candidate.first.shown(row, metric)
        if old_score != new_score:
            moved.append(_MovedRow(key, old_score, new_score))
    return sorted(moved, key=lambda row: -abs(row.new_score - row.old_score))


def _score_cells(suite: str, old: Measurement, new: Measurement) -> tuple[str, ...]:
    """Return the table's line for one metric."""
    metric = new.metric
    # An error rate is gated as `1 - rate`, and shown as the rate.
    old_scores = [metric.flipped(score) for score in old.candidate.score]
    new_scores = [metric.flipped(score) for score in new.candidate.score]
    return suite, metric.name, *paired_cells(old_scores, new_scores, metric.style)


def _first_metric(content: dict[str, Any]) -> MetricScale:
    signature = content["signature"]
    is_corpus = bool(signature.get("corpus_metric"))
    return own.scale(
        signature["metric"], signature.get("metric_settings"), is_corpus, bool(signature.get("error_rate"))
    )


def _other_metrics(old: dict[str, Any], new: dict[str, Any]) -> tuple[list[MetricScale], list[str]]:
    """Return the further metrics on which two baselines can be compared, and the names of the rest."""
    old_signatures = old.get("other_metrics", {})
    new_signatures = new.get("other_metrics", {})
    comparable = []
    not_compared = []
    for name, signature in (old_signatures | new_signatures).items():
        is_corpus = bool(signature.get("corpus"))
        scale = own.scale(name, signature.get("settings"), is_corpus, bool(signature.get("error_rate")))
        can_compute = scale.aggregate is not None or not is_corpus
        if can_compute and old_signatures.get(name) == new_signatures.get(name):
            comparable.append(scale)
        else:
            not_compared.append(name)
    return comparable, not_compared


def _rows(side: _Side, metrics: Sequence[MetricScale], by_whole_row: bool) -> tuple[Measurement, dict[str, str]]:
    """Return a side's scores, and the outputs whose text is known, by key.

    With `by_whole_row`, a report's rows get keys of format 1, so that they pair with a baseline of that format.
    """
    if side.content.get("texts_are_targets"):
        raise NashError(f"{side.suite} has no references, so its baselines have no score to compare. Run the gate.")
    measurement = quality_file.from_json(side.content, metrics)
    texts = measurement.candidate.texts or []
    if len(side.examples) == len(measurement.keys):  # a report's lines are in the order of its baseline's rows
        texts = [example["pruned"] for example in side.examples]
        if by_whole_row:
            measurement = replace(measurement, keys=[example["key"] for example in side.examples])
    return measurement, dict(zip(measurement.keys, texts, strict=False))


def _ids(side: _Side) -> dict[str, str]:
    """Return the id that people know each row by, by the row's key."""
    ids = {example["key"]: example["id"] for example in side.examples}
    known = quality_file.known_rows(side.content, [1])  # the ids do not depend on the look sizes, so any will do
    return ids | dict(known.ids)
