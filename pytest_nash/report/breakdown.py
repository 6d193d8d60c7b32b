"""The tables below the results: absolute limits, what changed, slices, strategies and published figures."""

from collections.abc import Sequence
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.estimate import Estimate, Interval
from pytest_nash.core.results import (
    MetricSummary,
    PublishedJson,
    QualityRow,
    ResultRow,
    Role,
    ScoreSummary,
    SliceSummary,
    gated_metric,
    is_measured,
    is_scored,
    roles,
    style,
)
from pytest_nash.gate.baselines import content_of, shown_value
from pytest_nash.report.groups import ItemGroup, groups

Cells = tuple[str, ...]  # one line of a table
Table = tuple[str, list[Cells]]  # a caption, and the lines, of which the first is the header


def tables(results: Sequence[ResultRow]) -> list[Table]:
    """Return every table that is shown below the results."""
    scored = [result for result in results if is_scored(result)]
    return [*limits(results), *slices(scored), *strategies(scored), *published(results)]


def limits(results: Sequence[ResultRow]) -> list[Table]:
    """Return one table of the absolute limits and what was measured against them, or none if there are no limits."""
    several_variants = len({result["variant"] for result in results}) > 1
    lines: list[Cells] = []
    for result in results:
        if not is_measured(result):
            continue
        name = f"{result['suite']} {result['variant']}" if several_variants else result["suite"]
        for key, gate in result["limits"].items():
            shown_as = style(result)
            limit = units.shown(key, gate["limit"], shown_as)
            value = units.shown(key, gate["value"], shown_as)
            low = units.shown(key, gate["low"], shown_as)
            high = units.shown(key, gate["high"], shown_as)
            interval = "-" if low == high else f"{low} to {high}"
            lines.append((name, key, limit, value, interval, gate["verdict"]))
    if not lines:
        return []
    header = ("suite", "gate", "limit", "measured", "interval", "verdict")
    return [("absolute limits", [header, *lines])]


def changes(results: Sequence[ResultRow]) -> list[Cells]:
    """Return a header and a line for each change of provenance since the baselines, or [] if there is none."""
    suites_by_change: dict[tuple[str, str, str], list[str]] = {}
    for result in results:
        for key, (old, new) in result.get("changed", {}).items():
            change = (key, shown_value(old), shown_value(new))
            suites_by_change.setdefault(change, []).append(result["suite"])
    if not suites_by_change:
        return []
    lines: list[Cells] = [("what", "baseline", "now", "in")]
    for change, suites in suites_by_change.items():
        lines.append((*change, ", ".join(dict.fromkeys(suites))))
    return lines


def fallen_groups(results: Sequence[ResultRow]) -> list[str]:
    """Return a sentence for each group of rows that fell clearly more than the rest of its suite."""
    several_variants = len({result["variant"] for result in results}) > 1
    sentences = []
    for result in results:
        if not is_scored(result):
            continue
        name = f"{result['suite']} {result['variant']}" if several_variants else result["suite"]
        sentences += [f"{name}: {group['message']}" for group in result.get("fallen_groups", [])]
    return sentences


def slices(results: Sequence[QualityRow]) -> list[Table]:
    """Return a table of scores by slice for each result that has slices."""
    return [_slices_table(result) for result in results if result["slices"]]


def _slices_table(result: QualityRow) -> Table:
    header = ("slice", "examples", "chance", *roles(result).values(), "baseline")
    lines = [_slice_line(result, name, summary) for name, summary in result["slices"].items()]
    metric, _ = gated_metric(result)
    return f"{result['suite']}, {result['variant']}: {metric} by slice", [header, *lines]


def _slice_line(result: QualityRow, name: str, summary: SliceSummary) -> Cells:
    shown_as = style(result)
    intervals = {"dense": summary["dense_interval"], "pruned": summary["pruned_interval"]}
    scores = [_shown_with_interval(summary[role], intervals[role], shown_as) for role in roles(result)]
    chance = _shown_score(summary["chance"])
    baseline = _shown_score(summary["baseline"], shown_as)
    return name, str(summary["examples"]), chance, *scores, baseline


def strategies(results: Sequence[QualityRow]) -> list[Table]:
    """Return a table for each suite and model that was scored under several strategies."""
    by_model: dict[tuple[str, str], list[QualityRow]] = {}
    for result in results:
        variant = result["variant"]
        strategy = result["strategy"]
        if strategy:
            variant = variant.removesuffix(f"-{strategy}")
        by_model.setdefault((result["suite"], variant), []).append(result)
    return [
        (f"{suite}, {variant}: strategies", _strategy_lines(rows))
        for (suite, variant), rows in by_model.items()
        if len(rows) > 1
    ]


def _strategy_lines(results: Sequence[QualityRow]) -> list[Cells]:
    """Return a header, and a line for each model under each strategy. Gains are over the first strategy."""
    lines: list[Cells] = [("model", "strategy", "mean", "gain", "mean rank", "calls", "tokens in", "tokens out")]
    first = results[0]
    for role, model_name in roles(first).items():
        mean_ranks = _mean_ranks(results, role)
        for place, result in enumerate(results):
            strategy = result["strategy"] or "zero-shot"
            mean = _shown_score(_gated_summary(result)[role], style(result))
            gain = "-" if place == 0 else _shown_gain(result, first, role)
            lines.append((model_name, strategy, mean, gain, f"{mean_ranks[place]:.2f}", *_cost_cells(result, role)))
    return lines


def _gated_summary(result: QualityRow) -> MetricSummary:
    _, summary = gated_metric(result)
    return summary


def _direction(result: QualityRow) -> int:
    """Return 1 if a higher score of the gated metric is better, and -1 if a lower one is."""
    return -1 if _gated_summary(result).get("error_rate") else 1


def _mean_ranks(results: Sequence[QualityRow], role: Role) -> list[float]:
    """Return each result's rank among the results, averaged over the slices. A result without slices is one slice."""
    direction = _direction(results[0])
    summaries_by_result: list[list[ScoreSummary]] = []
    for result in results:
        if result["slices"]:
            summaries_by_result.append(list(result["slices"].values()))
        else:
            summaries_by_result.append([_gated_summary(result)])
    ranks_by_slice = []
    for summaries in zip(*summaries_by_result, strict=False):
        ranks_by_slice.append(_ranks([direction * summary[role] for summary in summaries]))
    return [fmean(ranks[place] for ranks in ranks_by_slice) for place in range(len(results))]


def _ranks(scores: Sequence[float]) -> list[float]:
    """Return each score's rank, with 1 for the highest. Equal scores get the mean of their places."""
    ranks = []
    for score in scores:
        higher = sum(other > score for other in scores)
        equal = scores.count(score)
        ranks.append(higher + (1 + equal) / 2)
    return ranks


def _shown_gain(result: QualityRow, other: QualityRow, role: Role) -> str:
    """Return a result's gain over another strategy's: with an interval if their rows can be paired."""
    paired = paired_gain(result, other, role)
    if paired:
        return shown_change(paired, style(result))
    difference = _gated_summary(result)[role] - _gated_summary(other)[role]
    return units.change(_direction(other) * difference, style(result))


def paired_gain(result: QualityRow, other: QualityRow, role: Role) -> Estimate | None:
    """Return a result's gain over another strategy's, on the rows that both scored, or None if none can be paired.

    For a corpus metric, the two must have scored exactly the same rows.
    """
    from pytest_nash.gate import intervals, quality_file

    new_baseline = result.get("baseline")
    old_baseline = other.get("baseline")
    if not new_baseline or not old_baseline:
        return None
    new = quality_file.from_json(content_of(new_baseline))
    old = quality_file.from_json(content_of(old_baseline))
    if new.texts_are_targets or old.texts_are_targets:
        return None  # such a baseline scores its texts against themselves
    shared_keys = old.only(new.keys).keys
    if not shared_keys:
        return None
    same_rows = len(shared_keys) == len(new.keys) == len(old.keys)
    if _gated_summary(result).get("corpus") and not same_rows:
        return None
    new_scores = new.only(shared_keys).models[role].score
    old_scores = old.only(shared_keys).models[role].score
    forecast = intervals.difference(new_scores, old_scores)
    return forecast(1)  # 1 is for the measured rows, with no extrapolation


def shown_change(change: Estimate, shown_as: units.Style) -> str:
    """Format a change and its interval, as in "-0.031 (-0.044 to -0.019)"."""
    value = units.change(change.value, shown_as)
    low = units.change(change.low, shown_as)
    high = units.change(change.high, shown_as)
    return f"{value} ({low} to {high})"


def _cost_cells(result: QualityRow, role: Role) -> Cells:
    """Return a model's calls, input tokens and output tokens per row."""
    cost = result["cost"].get(role)
    if cost is None:
        return "-", "-", "-"
    calls = f"{round(cost['calls'], 1):,g}"
    return calls, _shown_tokens(cost["input_tokens"]), _shown_tokens(cost["output_tokens"])


def published(results: Sequence[ResultRow]) -> list[Table]:
    """Return a table for each suite that has published figures, with this run's beside them."""
    by_suite: dict[str, list[ItemGroup]] = {}
    for group in groups(results):
        if "published" in group.leader:
            by_suite.setdefault(group.leader["suite"], []).append(group)
    return [_published_table(suite, variants, variants[0].leader["published"]) for suite, variants in by_suite.items()]


def _published_table(suite: str, variants: Sequence[ItemGroup], paper: PublishedJson) -> Table:
    """Return a table of this run's scores and speedups on one suite, followed by the published ones."""
    measured: dict[str, tuple[float | None, float | None]] = {}  # each model's score and speedup
    shown_as: units.Style = "share"
    for group in variants:
        summary = group.quality["metrics"].get(paper["metric"]) if group.quality else None
        score = None
        if summary:
            measured["dense"] = (summary["dense"], None)
            score = summary["pruned"]
            shown_as = summary.get("style", "share")
        speedup = None
        if group.speed and group.speed["speedup"]:
            speedup = group.speed["speedup"]["value"]
        measured[group.leader["variant"]] = (score, speedup)

    lines: list[Cells] = [("from", "model", paper["metric"], "speedup")]
    for model, (score, speedup) in measured.items():
        lines.append(("this run", model, _shown_score(score, shown_as), _shown_speedup(speedup)))
    for row in paper["results"]:
        lines.append(("published", row["model"], _shown_score(row["score"], shown_as), _shown_speedup(row["speedup"])))
    return f"{suite}, beside {paper['source']}", lines


def _shown_score(score: float | None, shown_as: units.Style = "share") -> str:
    return "-" if score is None else units.score(score, shown_as)


def _shown_with_interval(score: float, interval: Interval, shown_as: units.Style) -> str:
    low, high = (units.score(end, shown_as, digits=2) for end in interval)
    return f"{units.score(score, shown_as)} ({low}-{high})"


def _shown_speedup(speedup: float | None) -> str:
    return f"{speedup:.2f}x" if speedup else "-"


def _shown_tokens(count: float | None) -> str:
    return "-" if count is None else f"{count:,.0f}"
