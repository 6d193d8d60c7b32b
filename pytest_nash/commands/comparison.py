"""The work of `nash compare`: put the models that two runs gated side by side."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import TypeVar

from pytest_nash.commands import row_scores
from pytest_nash.core import gates, units
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.recipe import Goal
from pytest_nash.core.results import (
    ExampleJson,
    MetricSummary,
    QualityRow,
    ResultRow,
    SpeedRow,
    StoredFile,
    gated_metric,
    is_scored,
    is_timed,
    style,
)
from pytest_nash.core.text import clipped
from pytest_nash.gate import baselines, intervals
from pytest_nash.report.breakdown import shown_change
from pytest_nash.report.files import EARLIER, read_examples, read_run
from pytest_nash.report.table import aligned, item_name

Row = TypeVar("Row", QualityRow, SpeedRow)
Pair = tuple[ExampleJson, ExampleJson]  # one example, in the old run and in the new
Cells = tuple[str, ...]  # one line of the table

HEADER = ("suite", "figure", "rows", "old", "new", "change (95% interval)")
# Two scores, or two latencies, are not compared if their signatures differ in one of these keys.
SCORING_KEYS = ("answer", "scoring", "metric_settings")
TIMING_KEYS = ("batch_size", *sorted(baselines.HARDWARE))
# The parts of a metric's signature that are not settings: the number of references, and the library's version.
NOT_SETTINGS = re.compile(r"(nrefs|version):[^|]*")
# In characters:
WRAP_WIDTH = 110
MAX_INPUT_LENGTH = 300
MAX_TEXT_LENGTH = 2000


@dataclass(frozen=True)
class Report:
    """A run's results, and the folder that holds their examples."""

    folder: Path
    results: list[ResultRow]

    @classmethod
    def read(cls, file: Path) -> "Report":
        if file.name == EARLIER:
            raise NashError(f"{file} has lost its examples to a later run. Give each run its own --nash-report folder.")
        return cls(file.parent, read_run(file).results)


def compare(old: Report, new: Report, suite: str | None, count: int) -> list[str]:
    """Return the lines to print: what changed, a table of figures, and each suite's `count` most changed rows."""
    known = dict.fromkeys(result["suite"] for result in (*old.results, *new.results))
    if suite is not None and suite not in known:
        raise NashError(f"Neither report has a suite '{suite}'. {suggest(suite, known)}")
    old_results = [row for row in old.results if suite is None or row["suite"] == suite]
    new_results = [row for row in new.results if suite is None or row["suite"] == suite]

    scored = _match(
        [row for row in old_results if is_scored(row)],
        [row for row in new_results if is_scored(row)],
    )
    timed = _match(
        [row for row in old_results if is_timed(row)],
        [row for row in new_results if is_timed(row)],
    )
    if not scored and not timed:
        raise NashError("The two reports have no measured item in common. Run the same suites in both.")

    table: list[Cells] = [HEADER]
    example_lines: list[str] = []
    for before, after in scored:
        pairs, notice = _pair_examples(read_examples(old.folder, before), read_examples(new.folder, after))
        table += _score_lines(before, after, pairs)
        metric, _ = gated_metric(after)
        example_lines += ["", f"{item_name(after)}: {notice}"]
        example_lines += _most_changed(pairs, metric, style(after), count)
    for timed_before, timed_after in timed:
        table += _speed_lines(timed_before, timed_after)

    matches: list[tuple[ResultRow, ResultRow]] = [*scored, *timed]
    lines = [f"changed  {change}" for change in _provenance_changes(matches)]
    if lines:
        lines.append("")
    lines += aligned(table)
    lines += _unmatched(old_results, [before for before, _ in matches], "old")
    lines += _unmatched(new_results, [after for _, after in matches], "new")
    return lines + example_lines


def _match(old_results: Sequence[Row], new_results: Sequence[Row]) -> list[tuple[Row, Row]]:
    """Pair the old and new results that have the same suite and strategy and, in a sweep, the same goal."""
    # A suite and strategy that occur more than once in a run are a sweep.
    longer_run = max(old_results, new_results, key=len)
    counts = Counter((row["suite"], row["strategy"]) for row in longer_run)

    def key(row: Row) -> object:
        suite_and_strategy = (row["suite"], row["strategy"])
        in_sweep = counts[suite_and_strategy] > 1
        if in_sweep and row["sparsity"]:
            return suite_and_strategy, str(Goal.from_json(row["sparsity"]))
        return suite_and_strategy, None

    old_by_key = {key(row): row for row in old_results}
    return [(old_by_key[key(row)], row) for row in new_results if key(row) in old_by_key]


def _unmatched(results: Sequence[ResultRow], matched: Sequence[ResultRow], side: str) -> list[str]:
    """Return a line for each result of one report that has no partner in the other."""
    matched_ids = {id(row) for row in matched}
    return [
        f"not compared: {row['id']} ({row['verdict']}, in the {side} report)"
        for row in results
        if id(row) not in matched_ids
    ]


def _provenance_changes(matches: Sequence[tuple[ResultRow, ResultRow]]) -> list[str]:
    """Describe, once each, what differs in how the old and the new results were made."""
    changes = []
    revisions = set()
    for before, after in matches:
        changes += _differences(before, after, "provenance")
        for row in (before, after):
            if row["baseline"]:
                revisions.add(row["baseline"]["content"].get("revision"))
    if len(revisions) > 1:
        changes.append("pytest-nash corrected some scores between these runs: see its CHANGELOG.md")
    return list(dict.fromkeys(changes))


def _differences(before: ResultRow, after: ResultRow, part: str, keys: Sequence[str] | None = None) -> list[str]:
    """Describe how two results differ in `part`, "signature" or "provenance", if both runs recorded it.

    With `keys`, only those keys of the part are compared.
    """
    if not (before["baseline"] and after["baseline"]):
        return []
    old = baselines.content_of(before["baseline"])[part]
    new = baselines.content_of(after["baseline"])[part]
    return [text for key, text in baselines.differences(old, new).items() if keys is None or key in keys]


def _pair_examples(old_examples: Sequence[ExampleJson], new_examples: Sequence[ExampleJson]) -> tuple[list[Pair], str]:
    """Return the examples that both runs scored, and a notice of how many outputs differ or why none are paired."""
    if not old_examples or not new_examples:
        return [], "a report lacks its examples/ folder, so there are no rows to pair"
    old_by_key = {example["key"]: example for example in old_examples}
    old_by_identity = {example["identity"]: example for example in old_examples if "identity" in example}
    pairs = []
    for new in new_examples:
        old = old_by_identity.get(new.get("identity", "")) or old_by_key.get(new["key"])
        if old:
            pairs.append((old, new))
    if not pairs:
        return [], "the two runs share no row"
    different_outputs = sum(old["pruned"] != new["pruned"] for old, new in pairs)
    return pairs, f"{different_outputs:,} of {len(pairs):,} outputs differ"


def _score_lines(before: QualityRow, after: QualityRow, pairs: Sequence[Pair]) -> Iterator[Cells]:
    """Yield a line of the table for each metric that both results have. Metrics of follow-ups are left out."""
    obstacle = _why_not_comparable(before, after, pairs)
    for metric, summary in after["metrics"].items():
        is_follow_up = "examples" in summary
        if metric not in before["metrics"] or is_follow_up:
            continue
        reason = obstacle or _changed_settings(before["metrics"][metric], summary)
        if reason:
            yield _uncompared_line(before, after, metric, reason)
        else:
            yield _compared_line(before, after, metric, pairs)


def _why_not_comparable(before: QualityRow, after: QualityRow, pairs: Sequence[Pair]) -> str | None:
    """Return why none of the two results' scores can be compared, or None if they can."""
    differences = _differences(before, after, "signature", SCORING_KEYS)
    if differences:
        return ", ".join(differences)
    if not pairs:
        return "there are no rows to pair"
    # Refuse the whole comparison: to leave out only the rows whose targets changed would hide that change.
    changed_references = sum(old["references"] != new["references"] for old, new in pairs)
    if changed_references:
        return f"{changed_references:,} row(s) were scored against other references"
    return None


def _changed_settings(before: MetricSummary, after: MetricSummary) -> str | None:
    """Return how a metric's settings differ, or None if they are the same."""
    old = _settings(before)
    new = _settings(after)
    if old == new:
        return None
    removed = "|".join(sorted(old - new))
    added = "|".join(sorted(new - old))
    return f"{removed} -> {added}"


def _settings(summary: MetricSummary) -> set[str]:
    signature = NOT_SETTINGS.sub("", summary.get("signature", ""))
    return set(signature.split("|"))


def _compared_line(before: QualityRow, after: QualityRow, metric: str, pairs: Sequence[Pair]) -> Cells:
    """Return a metric's line with the paired change or, if the reports hold too little to compute one, without it."""
    old_scores = row_scores.recover(before, [old for old, _ in pairs], metric)
    new_scores = row_scores.recover(after, [new for _, new in pairs], metric)
    if old_scores is None or new_scores is None:
        reason = "it is not a mean of the rows' scores, and cannot be computed again from these reports"
        return _uncompared_line(before, after, metric, reason)

    return item_name(after), metric, *paired_cells(old_scores, new_scores, style(after, metric))


def paired_cells(old_scores: Sequence[float], new_scores: Sequence[float], shown_as: units.Style) -> Cells:
    """Return the table's cells for two scorings of the same rows: their number, both means, and the change."""
    forecast = intervals.difference(new_scores, old_scores)
    change = shown_change(forecast(1), shown_as)  # 1 is for the measured rows, with no extrapolation
    if len(new_scores) < intervals.MIN_RESAMPLED_ROWS and not intervals.is_binary(old_scores, new_scores):
        change += " [too few rows]"
    old_score = units.score(fmean(old_scores), shown_as)
    new_score = units.score(fmean(new_scores), shown_as)
    return f"{len(new_scores):,}", old_score, new_score, change


def _uncompared_line(before: QualityRow, after: QualityRow, metric: str, reason: str) -> Cells:
    """Return a metric's line with each run's own score, and the reason in place of the change."""
    shown_as = style(after, metric)
    old_score = units.score(before["metrics"][metric]["pruned"], shown_as)
    new_score = units.score(after["metrics"][metric]["pruned"], shown_as)
    return item_name(after), metric, "-", old_score, new_score, f"not compared: {reason}"


def _speed_lines(before: SpeedRow, after: SpeedRow) -> Iterator[Cells]:
    """Yield the table's lines for the latency, the speedup, and each limit that both results have."""
    name = item_name(after)
    change = _latency_change(before, after)
    old_latency = units.seconds(median(before["seconds"]["pruned"]))
    new_latency = units.seconds(median(after["seconds"]["pruned"]))
    yield name, "latency", "-", old_latency, new_latency, change

    if before["speedup"] and after["speedup"]:
        old_speedup = f"{before['speedup']['value']:.2f}x"
        new_speedup = f"{after['speedup']['value']:.2f}x"
        yield name, "speedup", "-", old_speedup, new_speedup, ""

    for key, new_limit in after["limits"].items():
        old_limit = before["limits"].get(key)
        if old_limit:
            old_value = units.shown(key, old_limit["value"], style(after))
            new_value = units.shown(key, new_limit["value"], style(after))
            yield name, gates.BY_KEY[key].title, "-", old_value, new_value, ""


def _latency_change(before: SpeedRow, after: SpeedRow) -> str:
    """Return the relative change in median latency with its interval, or why there is none."""
    if not (before["baseline"] and after["baseline"]):
        return "not compared: the machine was busy"  # the only reason for a timed result to lack a baseline
    differences = _differences(before, after, "signature", TIMING_KEYS)
    if differences:
        return f"not compared: {', '.join(differences)}"
    if _timed_rows(before["baseline"]) != _timed_rows(after["baseline"]):
        return "not compared: other rows were timed"
    ratio = intervals.median_ratio(after["seconds"]["pruned"], before["seconds"]["pruned"], intervals.LEVEL)
    return f"{ratio.value - 1:+.0%} ({ratio.low - 1:+.0%} to {ratio.high - 1:+.0%})"


def _timed_rows(baseline: StoredFile) -> object:
    """Return the identities of the rows that were timed or, for format 1, their hash."""
    content = baselines.content_of(baseline)
    if content["timed"]:
        return [identity for identity, _ in content["timed"]]
    return content["first_look"]["rows"]


def _most_changed(pairs: Sequence[Pair], metric: str, shown_as: units.Style, count: int) -> Iterator[str]:
    """Yield the lines that show the `count` changed outputs whose scores moved most."""

    def scores(pair: Pair) -> list[float]:
        return [example["scores"][metric]["pruned"] for example in pair if metric in example["scores"]]

    def movement(pair: Pair) -> float:
        return max(scores(pair)) - min(scores(pair))

    changed = [(old, new) for old, new in pairs if old["pruned"] != new["pruned"]]
    changed.sort(key=movement, reverse=True)
    for old, new in changed[:count]:
        shown_scores = [units.score(score, shown_as, digits=2) for score in scores((old, new))]
        yield f"\n{new['id']}  {metric} {' -> '.join(shown_scores)}"
        yield labelled("input", clipped(new["input"], MAX_INPUT_LENGTH))
        yield labelled("expected", " | ".join(new["references"]))
        yield labelled("old", old["pruned"])
        yield labelled("new", new["pruned"])


def labelled(label: str, text: str) -> str:
    """Return the text wrapped, with the label in the margin of its first line."""
    lines = textwrap.wrap(clipped(text, MAX_TEXT_LENGTH), WRAP_WIDTH) or ["(empty)"]
    margin = f"  {label:<9} "
    line_break = "\n" + " " * len(margin)
    return margin + line_break.join(lines)
