"""`nash compare`: the models that two runs gated, side by side."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import TypeVar

from pytest_nash.commands import row_scores
from pytest_nash.core import units
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.recipe import Goal
from pytest_nash.core.results import (
    ExampleJson,
    MetricSummary,
    QualityRow,
    ResultRow,
    SpeedRow,
    gated_metric,
    is_scored,
    is_timed,
    style,
)
from pytest_nash.core.text import clipped
from pytest_nash.gate import baselines, intervals
from pytest_nash.report.breakdown import shown_change
from pytest_nash.report.files import EARLIER, read_examples, read_run
from pytest_nash.report.table import aligned

Row = TypeVar("Row", QualityRow, SpeedRow)
Pair = tuple[ExampleJson, ExampleJson]
MEANING = ("answer", "scoring", "metric_settings")  # of a signature: scores that differ in these do not compare
UNCOMPARED = re.compile(r"(nrefs|version):[^|]*")
TIMING = ("rows", "batch_size", *sorted(baselines.HARDWARE))
WIDTH, INPUT_LENGTH, TEXT_LENGTH = 110, 300, 2000


@dataclass(frozen=True)
class Report:
    folder: Path
    results: list[ResultRow]

    @classmethod
    def read(cls, file: Path) -> "Report":
        if file.name == EARLIER:
            raise NashError(f"{file} has lost its examples to a later run. Give each run its own --nash-report folder.")
        return cls(file.parent, read_run(file).results)


def compare(old: Report, new: Report, suite: str | None, count: int) -> list[str]:
    """`count` rows of each suite are shown."""
    known = {result["suite"]: None for result in (*old.results, *new.results)}
    if suite is not None and suite not in known:
        raise NashError(f"Neither report has a suite '{suite}'. {suggest(suite, known)}")
    olds, news = ([row for row in report.results if suite in (None, row["suite"])] for report in (old, new))
    scored = _matched(list(filter(is_scored, olds)), list(filter(is_scored, news)))
    timed = _matched(list(filter(is_timed, olds)), list(filter(is_timed, news)))
    if not scored and not timed:
        raise NashError("The two reports have no measured item in common. Run the same suites in both.")
    items: list[tuple[ResultRow, ResultRow]] = [*scored, *timed]
    table: list[tuple[str, ...]] = [("suite", "figure", "rows", "old", "new", "change (95% interval)")]
    texts: list[str] = []
    for before, after in scored:
        pairs, notice = _paired(read_examples(old.folder, before), read_examples(new.folder, after))
        table += _scores(before, after, pairs)
        texts += ["", f"{_name(after)}: {notice}", *_changed_rows(pairs, gated_metric(after)[0], style(after), count)]
    table += [line for before, after in timed for line in _speeds(before, after)]
    changed = {text: None for before, after in items for text in _differences(before, after, "provenance")}
    if len({row["baseline"]["content"].get("revision") for pair in items for row in pair if row["baseline"]}) > 1:
        changed["pytest-nash corrected some scores between these runs: see its CHANGELOG.md"] = None
    matched = {id(row) for pair in items for row in pair}
    unmatched = [
        f"not compared: {row['id']} ({row['verdict']}, in the {side} report)"
        for side, rows in (("old", olds), ("new", news))
        for row in rows
        if id(row) not in matched
    ]
    return [*(f"changed  {text}" for text in changed), *[""] * bool(changed), *aligned(table), *unmatched, *texts]


def _matched(olds: Sequence[Row], news: Sequence[Row]) -> list[tuple[Row, Row]]:
    """Of one suite and strategy. Within a sweep, also of one goal."""

    def key(row: Row, rows: Sequence[Row]) -> object:
        place, sparsity = (row["suite"], row.get("strategy")), row["sparsity"]
        in_sweep = sum((other["suite"], other.get("strategy")) == place for other in rows) > 1
        return place, in_sweep and sparsity and str(Goal.from_json(sparsity))

    longer = max(olds, news, key=len)
    earlier = {key(row, longer): row for row in olds}
    return [(earlier[key(row, longer)], row) for row in news if key(row, longer) in earlier]


def _name(row: ResultRow) -> str:
    return " ".join(filter(None, [row["suite"], row.get("strategy")]))


def _differences(before: ResultRow, after: ResultRow, part: str, keys: Sequence[str] | None = None) -> list[str]:
    """Between the signatures or the provenances, if both rows have them."""
    if not (before["baseline"] and after["baseline"]):
        return []
    old, new = (stored["content"].get(part, {}) for stored in (before["baseline"], after["baseline"]))
    return [text for key, text in baselines.differences(old, new).items() if keys is None or key in keys]


def _paired(olds: Sequence[ExampleJson], news: Sequence[ExampleJson]) -> tuple[list[Pair], str]:
    """The rows that both scored, and a sentence about them."""
    if not olds or not news:
        return [], "a report lacks its examples/ folder, so there are no rows to pair"
    earlier = {example["key"]: example for example in olds}
    pairs = [(earlier[example["key"]], example) for example in news if example["key"] in earlier]
    if not pairs:
        return [], "the two runs share no row"
    return pairs, f"{sum(old['pruned'] != new['pruned'] for old, new in pairs):,} of {len(pairs):,} outputs differ"


def _scores(before: QualityRow, after: QualityRow, pairs: Sequence[Pair]) -> Iterator[tuple[str, ...]]:
    """Yield each metric on the shared rows. Leaving out those whose references changed would hide just the changes."""
    unlike = ", ".join(_differences(before, after, "signature", MEANING))
    if not pairs:
        unlike = unlike or "there are no rows to pair"
    others = sum(old["references"] != new["references"] for old, new in pairs)
    if others:
        unlike = unlike or f"{others:,} row(s) were scored against other references"
    for name, summary in after["metrics"].items():
        if name not in before["metrics"] or "examples" in summary:
            continue
        shown_as = style(after, name)
        reason = unlike or _other_settings(before["metrics"][name], summary)
        scores = None if reason else _row_scores(before, after, pairs, name)
        if scores is None:
            reason = reason or "it is no mean over rows, and cannot be computed again from these reports"
            figures = (units.score(row["metrics"][name]["pruned"], shown_as) for row in (before, after))
            yield _name(after), name, "-", *figures, f"not compared: {reason}"
        else:
            old, new = scores
            change = shown_change(intervals.difference(new, old)(1), shown_as)
            few = " [too few rows]" * (len(new) < intervals.MIN_RESAMPLED_ROWS and not intervals.is_binary(old, new))
            yield (
                _name(after),
                name,
                f"{len(new):,}",
                *(units.score(fmean(each), shown_as) for each in scores),
                change + few,
            )


def _other_settings(before: MetricSummary, after: MetricSummary) -> str:
    """Say how a metric's settings differ. Its library's version and the number of references are none."""
    old, new = (set(UNCOMPARED.sub("", each.get("signature", "")).split("|")) for each in (before, after))
    return f"{'|'.join(sorted(old - new))} -> {'|'.join(sorted(new - old))}" if old != new else ""


def _row_scores(before: QualityRow, after: QualityRow, pairs: Sequence[Pair], name: str) -> list[list[float]] | None:
    old = row_scores.of(before, [old for old, _ in pairs], name)
    new = row_scores.of(after, [new for _, new in pairs], name)
    return None if old is None or new is None else [old, new]


def _speeds(before: SpeedRow, after: SpeedRow) -> Iterator[tuple[str, ...]]:
    old, new = before["seconds"]["pruned"], after["seconds"]["pruned"]
    if not (before["baseline"] and after["baseline"]):
        change = "not compared: the machine was busy"
    elif unlike := _differences(before, after, "signature", TIMING):
        change = f"not compared: {', '.join(unlike)}"
    else:
        ratio = intervals.median_ratio(new, old, intervals.LEVEL)
        change = f"{ratio.value - 1:+.0%} ({ratio.low - 1:+.0%} to {ratio.high - 1:+.0%})"
    yield _name(after), "latency", "-", units.seconds(median(old)), units.seconds(median(new)), change
    if before["speedup"] and after["speedup"]:
        yield (
            _name(after),
            "speedup",
            "-",
            f"{before['speedup']['value']:.2f}x",
            f"{after['speedup']['value']:.2f}x",
            "",
        )
    for key, limit in after.get("limits", {}).items():
        if earlier := before.get("limits", {}).get(key):
            yield (
                _name(after),
                units.TITLES[key],
                "-",
                *(units.shown(key, row["value"], style(after)) for row in (earlier, limit)),
                "",
            )


def _changed_rows(pairs: Sequence[Pair], metric: str, shown_as: units.Style, count: int) -> Iterator[str]:
    def scores(pair: Pair) -> list[float]:
        return [example["scores"][metric]["pruned"] for example in pair if metric in example["scores"]]

    changed = [pair for pair in pairs if pair[0]["pruned"] != pair[1]["pruned"]]
    for old, new in sorted(changed, key=lambda pair: min(scores(pair)) - max(scores(pair)))[:count]:
        shown = (units.score(score, shown_as, digits=2) for score in scores((old, new)))
        yield f"\n{new['id']}  {metric} {' -> '.join(shown)}"
        texts = {"input": clipped(new["input"], INPUT_LENGTH), "expected": " | ".join(new["references"])}
        for label, text in (texts | {"old": old["pruned"], "new": new["pruned"]}).items():
            wrapped = textwrap.wrap(clipped(text, TEXT_LENGTH), WIDTH) or ["(empty)"]
            yield f"  {label:<9} " + f"\n  {'':<9} ".join(wrapped)
