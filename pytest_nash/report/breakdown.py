"""Tables that take a run apart: its limits, what changed, its slices and strategies, and published figures."""

from collections.abc import Sequence
from statistics import fmean

from pytest_nash.core import units
from pytest_nash.core.results import (
    Estimate,
    Interval,
    PublishedJson,
    QualityRow,
    ResultRow,
    Role,
    ScoreSummary,
    gated_metric,
    is_measured,
    is_scored,
    roles,
    style,
)
from pytest_nash.gate.baselines import shown_value
from pytest_nash.report.groups import ItemGroup, groups

Table = tuple[str, list[tuple[str, ...]]]  # a caption, and cells below a header


def tables(results: Sequence[ResultRow]) -> list[Table]:
    scored = list(filter(is_scored, results))
    return [*limits(results), *slices(scored), *strategies(scored), *published(results)]


def limits(results: Sequence[ResultRow]) -> list[Table]:
    lines: list[tuple[str, ...]] = [("suite", "gate", "limit", "measured", "interval", "verdict")]
    several = len({result["variant"] for result in results}) > 1
    for result in filter(is_measured, results):
        for key, found in result.get("limits", {}).items():
            limit, value, low, high = (
                units.shown(key, found[name], style(result)) for name in ("limit", "value", "low", "high")
            )
            name = f"{result['suite']} {result['variant']}" if several else result["suite"]
            lines.append((name, key, limit, value, "-" if low == high else f"{low} to {high}", found["verdict"]))
    return [("absolute limits", lines)] if lines[1:] else []


def changes(results: Sequence[ResultRow]) -> list[tuple[str, ...]]:
    """What differs between those items and their baselines, below a header, if anything does."""
    suites: dict[tuple[str, str, str], dict[str, None]] = {}
    for result in results:
        for key, (old, new) in result.get("changed", {}).items():
            suites.setdefault((key, shown_value(old), shown_value(new)), {})[result["suite"]] = None
    lines = [(*change, ", ".join(names)) for change, names in suites.items()]
    return [("what", "baseline", "now", "in"), *lines] if lines else []


def slices(results: Sequence[QualityRow]) -> list[Table]:
    def estimate(value: float, interval: Interval, shown_as: units.Style) -> str:
        low, high = (units.score(end, shown_as, digits=2) for end in interval)
        return f"{units.score(value, shown_as)} ({low}-{high})"

    def table(result: QualityRow) -> Table:
        lines: list[tuple[str, ...]] = [("slice", "examples", "chance", *roles(result).values(), "baseline")]
        for name, part in result["slices"].items():
            spans = {"dense": part["dense_interval"], "pruned": part["pruned_interval"]}
            scores = [estimate(part[role], spans[role], style(result)) for role in roles(result)]
            lines.append(
                (name, str(part["examples"]), _shown(part["chance"]), *scores, _shown(part["baseline"], style(result)))
            )
        return f"{result['suite']}, {result['variant']}: {gated_metric(result)[0]} by slice", lines

    return [table(result) for result in results if result.get("slices")]


def strategies(results: Sequence[QualityRow]) -> list[Table]:
    models: dict[tuple[str, str], list[QualityRow]] = {}
    for result in results:
        strategy = result.get("strategy")
        variant = result["variant"].removesuffix(f"-{strategy}") if strategy else result["variant"]
        models.setdefault((result["suite"], variant), []).append(result)
    return [
        (f"{suite}, {variant}: strategies", _compared(rows)) for (suite, variant), rows in models.items() if rows[1:]
    ]


def _compared(results: Sequence[QualityRow]) -> list[tuple[str, ...]]:
    lines: list[tuple[str, ...]] = [
        ("model", "strategy", "mean", "gain", "mean rank", "calls", "tokens in", "tokens out")
    ]
    wholes = [gated_metric(result)[1] for result in results]
    parts: list[list[ScoreSummary]] = [
        [*result["slices"].values()] if result.get("slices") else [whole]
        for result, whole in zip(results, wholes, strict=True)
    ]
    better = -1 if wholes[0].get("error_rate") else 1
    for role, name in roles(results[0]).items():
        ranks = [_ranks([better * part[role] for part in rivals]) for rivals in zip(*parts, strict=False)]
        for place, (result, whole) in enumerate(zip(results, wholes, strict=True)):
            if not place:
                gain = "-"
            elif paired := paired_gain(result, results[0], role):
                gain = shown_change(paired, style(result))
            else:
                gain = units.change(better * (whole[role] - wholes[0][role]), style(result))
            rank = f"{fmean(of_slice[place] for of_slice in ranks):.2f}"
            figures = _shown(whole[role], style(result)), gain, rank, *_cost(result, role)
            lines.append((name, result.get("strategy") or "zero-shot", *figures))
    return lines


def paired_gain(result: QualityRow, other: QualityRow, role: Role) -> Estimate | None:
    """Over another strategy, on the rows that both scored. A corpus metric's rows must be all the same."""
    from pytest_nash.gate import intervals
    from pytest_nash.gate.quality_record import Quality

    stored = [baseline["content"] for row in (result, other) if (baseline := row.get("baseline"))]
    if len(stored) < 2 or any("texts" in content for content in stored):  # whose scores are against themselves
        return None
    new, old = map(Quality.from_json, stored)
    keys = old.only(new.keys).keys
    if not keys or (gated_metric(result)[1].get("corpus") and not len(keys) == len(new.keys) == len(old.keys)):
        return None
    return intervals.difference(*(getattr(run.only(keys), role).score for run in (new, old)))(1)


def shown_change(change: Estimate, shown_as: units.Style) -> str:
    return "{} ({} to {})".format(*(units.change(each, shown_as) for each in (change.value, *change.interval)))


def _cost(result: QualityRow, role: Role) -> list[str]:
    """For a row."""
    if (cost := result.get("cost", {}).get(role)) is None:
        return ["-"] * 3
    tokens = cost["input_tokens"], cost["output_tokens"]
    return [f"{round(cost['calls'], 1):,g}", *("-" if count is None else f"{count:,.0f}" for count in tokens)]


def _ranks(scores: Sequence[float]) -> list[float]:
    """1 for the best. Equal scores share their places."""
    return [sum(other > score for other in scores) + (1 + scores.count(score)) / 2 for score in scores]


def published(results: Sequence[ResultRow]) -> list[Table]:
    suites: dict[str, list[ItemGroup]] = {}
    for group in groups(results):
        if "published" in group.leader:
            suites.setdefault(group.leader["suite"], []).append(group)
    return [_beside(suite, variants, variants[0].leader["published"]) for suite, variants in suites.items()]


def _beside(suite: str, variants: Sequence[ItemGroup], paper: PublishedJson) -> Table:
    found: dict[str, tuple[float | None, float | None]] = {}  # each model's score and speedup
    for group in variants:
        if scores := group.quality["metrics"].get(paper["metric"]) if group.quality else None:
            found["dense"] = scores["dense"], None
        speedup = group.speed["speedup"]["value"] if group.speed and group.speed["speedup"] else None
        found[group.leader["variant"]] = scores["pruned"] if scores else None, speedup
    figures = [("this run", name, *pair) for name, pair in found.items()]
    figures += [("published", row["model"], row["score"], row["speedup"]) for row in paper["results"]]
    shown_as: units.Style = scores.get("style", "share") if scores else "share"
    cells = [
        (origin, name, _shown(score, shown_as), f"{speedup:.2f}x" if speedup else "-")
        for origin, name, score, speedup in figures
    ]
    return f"{suite}, beside {paper['source']}", [("from", "model", paper["metric"], "speedup"), *cells]


def _shown(score: float | None, shown_as: units.Style = "share") -> str:
    return "-" if score is None else units.score(score, shown_as)
