"""The closing table and the notes below it."""

from collections.abc import Iterator, Sequence

from pytest_nash.core import units
from pytest_nash.core.results import (
    Estimate,
    QualityRow,
    ResultRow,
    SpeedRow,
    gated_metric,
    is_scored,
    mode,
    retention,
    roles,
    style,
)
from pytest_nash.core.roles import NAMES, Mode
from pytest_nash.report import breakdown
from pytest_nash.report.groups import ItemGroup, groups
from pytest_nash.report.run import Run

HEADERS: dict[Mode, tuple[str, ...]] = {
    "pruned": ("suite", "data", "sparsity", "metric", "dense", "pruned", "retention", "speedup", "verdict", "held to"),
    "candidate": ("suite", "data", "metric", "reference", "candidate", "retention", "speedup", "verdict", "held to"),
    "alone": ("suite", "data", "metric", "baseline", "now", "change", "latency", "verdict", "held to"),
}
FLAGS = {"cut_off": "cut off", "not_checked": "not checked"}
WEAK: dict[Mode, str] = {"pruned": "weak dense", "candidate": "weak reference", "alone": "weak"}


def closing(run: Run) -> list[str]:
    """What a terminal shows."""
    if not run.results:
        return [run.headline]
    lines = aligned([header(run.results), *rows(run.results)])
    for caption, cells in breakdown.tables(run.results):
        lines += ["", caption, *aligned(cells)]
    return [*lines, "", *notes(run.results), run.headline]


def header(results: Sequence[ResultRow]) -> tuple[str, ...]:
    """A run has one mode."""
    return HEADERS[mode(results[0]) if results else "pruned"]


def rows(results: Sequence[ResultRow]) -> list[tuple[str, ...]]:
    return [tuple(cells.get(title, "-") for title in header(results)) for cells in map(_cells, groups(results))]


def aligned(lines: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in lines]


def _cells(group: ItemGroup) -> dict[str, str]:
    """By their columns' titles, for every mode."""
    sparsity, verdicts = group.leader["sparsity"], {item["kind"]: item["verdict"] for item in group.items}
    agreed = len(verdicts) == 2 and len(set(verdicts.values())) == 1
    return {
        "suite": _name(group.leader),
        "data": _data(group),
        "sparsity": f"{sparsity['achieved']:.3f}" if sparsity and sparsity["achieved"] is not None else "-",
        **(_scores(group.quality) if group.quality else {}),
        **(_speeds(group.speed) if group.speed else {}),
        "verdict": verdicts["quality"] if agreed else ", ".join(map(" ".join, verdicts.items())),
        "held to": _held_to(group),
    }


def _data(group: ItemGroup) -> str:
    if (data := group.leader["data"]) is None:
        return "-"
    kind = "sample " * (data["source"] == "sample")
    if group.quality is None:
        return f"{kind}batch of {data['examples']}"
    return f"{data['examples']:,} {kind}row{'s' * (data['examples'] != 1)}"


def _scores(row: QualityRow) -> dict[str, str]:
    (name, summary), names, change = gated_metric(row), NAMES[mode(row)], row.get("change")
    name += f" (chance {row['chance']:.2f})" if row.get("slices") and row.get("chance") else ""
    kept, first = retention(summary), row["held_to"]["baseline"] if mode(row) == "alone" else summary["dense"]
    return {
        "metric": name,
        names.dense: "-" if first is None else units.score(first, style(row)),
        names.pruned: units.score(summary["pruned"], style(row)),
        "retention": (f"{kept.value:.0%} ({kept.low:.0%}-{kept.high:.0%})" if kept else "-") + _flags(row),
        "change": (breakdown.shown_change(Estimate.from_json(change), style(row)) if change else "-") + _flags(row),
    }


def _speeds(row: SpeedRow) -> dict[str, str]:
    if row["speedup"]:
        return {"speedup": f"{row['speedup']['value']:.2f}x{_flags(row)}"}
    return {"latency": units.seconds(row["latency_s"]["pruned"]) + _flags(row)}


def _held_to(group: ItemGroup) -> str:
    """What the verdicts rest on: the baselines' figures, the floors under retention and speedup, and other limits."""
    quality = group.quality.get("held_to") if group.quality else None
    speed = group.speed.get("held_to") if group.speed else None
    baselines, floors, alone = [], [], mode(group.leader) == "alone"
    if quality and quality["baseline"] is not None:
        compared, data = quality.get("examples"), group.leader["data"]
        fewer = f" ({compared} rows)" if compared and data and compared < data["examples"] else ""
        baselines.append(units.score(quality["baseline"], style(group.quality or group.leader)) + fewer)
    if quality and quality["floor"] is not None:
        floors.append(f"{quality['floor']:.0%}")
    if speed and speed["baseline"] is not None:
        baselines.append(units.seconds(speed["baseline"]) if alone else f"{speed['baseline']:.2f}x")
    if speed and speed["floor"] is not None:
        floors.append(f"{speed['floor']:.2f}x")
    parts = [f"{name} {', '.join(values)}" for name, values in (("baseline", baselines), ("floor", floors)) if values]
    if count := sum(len(row.get("limits", ())) for row in (group.quality, group.speed) if row):
        parts.append(f"{count} limit{'s' * (count > 1)}")
    return "; ".join(parts) or ("nothing" if quality or speed else "-")


def _name(result: ResultRow) -> str:
    return " ".join(filter(None, [result["suite"], result.get("strategy")]))


def _flags(row: QualityRow | SpeedRow) -> str:
    words = FLAGS | {"weak_dense": WEAK[mode(row)]}
    return f" [{', '.join(words.get(flag, flag) for flag in row['flags'])}]" if row["flags"] else ""


def _other_scores(result: ResultRow) -> Iterator[str]:
    """Those of follow-ups, and those that are published with a signature."""
    for name, summary in result["metrics"].items() if is_scored(result) else ():
        shown = (f"{units.score(summary[role], style(result, name))} {who}" for role, who in roles(result).items())
        if "examples" in summary:
            yield f"{name} of {summary['examples']} follow-up(s) is {', '.join(shown)}"
        elif "signature" in summary:
            yield f"{name} is {', '.join(shown)} ({summary['signature']})"


def notes(results: Sequence[ResultRow]) -> list[str]:
    """The pruned shapes, the notices, and why each item that neither passed nor failed did not."""
    shapes: dict[str, list[float]] = {}
    notices: dict[str, dict[str, None]] = {}
    messages = []
    for result in results:
        if (sparsity := result["sparsity"]) and "decoder_layers" in sparsity and "encoder" in sparsity:
            layers = ", ".join(map(str, sparsity["decoder_layers"]))
            kept_width, width = sparsity.get("hidden", [0, 0])
            layers += f" and {kept_width} of {width} hidden dimensions" if kept_width < width else ""
            shapes.setdefault(f"{result['variant']} keeps decoder layers {layers}", []).append(sparsity["encoder"])
        for notice in (*result["notices"], *_other_scores(result)):
            notices.setdefault(notice, {})[_name(result)] = None
        if result["verdict"] in ("new", "inconclusive", "skipped"):
            message = result["message"].replace(f"{result['suite']}: ", f"{_name(result)}: ", 1)
            messages.append(f"{result['verdict'].upper()} {result['kind']} {message}")
    kept = [f"{shape}, with encoder sparsity {sum(shares) / len(shares):.0%}" for shape, shares in shapes.items()]
    return [*kept, *(f"note: {', '.join(suites)}: {notice}" for notice, suites in notices.items()), *messages]
