"""The closing table and the notes below it."""

from collections.abc import Sequence

from pytest_nash.core.results import Figures, QualityRow, ResultRow, gated_metric, is_scored, retention
from pytest_nash.report import breakdown
from pytest_nash.report.groups import ItemGroup, groups
from pytest_nash.report.run import Run

HEADER = ("suite", "data", "sparsity", "metric", "dense", "pruned", "retention", "speedup", "verdict", "held to")
FLAGS = {"weak_dense": "weak dense", "cut_off": "cut off", "not_checked": "not checked"}


def closing(run: Run) -> list[str]:
    """What a terminal shows."""
    if not run.results:
        return [run.headline]
    lines = aligned([HEADER, *rows(run.results)])
    for caption, cells in breakdown.tables(run.results):
        lines += ["", caption, *aligned(cells)]
    return [*lines, "", *notes(run.results), run.headline]


def rows(results: Sequence[ResultRow]) -> list[tuple[str, ...]]:
    return list(map(_cells, groups(results)))


def aligned(lines: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in lines]


def _cells(group: ItemGroup) -> tuple[str, ...]:
    quality, speed, sparsity = group.quality, group.speed, group.leader["sparsity"]
    verdicts = {item["kind"]: item["verdict"] for item in group.items}
    agreed = len(verdicts) == 2 and len(set(verdicts.values())) == 1
    return (
        _name(group.leader),
        _data(group),
        f"{sparsity['achieved']:.3f}" if sparsity and sparsity["achieved"] is not None else "-",
        *(_scores(quality) if quality else ["-"] * 4),
        f"{speed['speedup']['value']:.2f}x{_flags(speed)}" if speed else "-",
        verdicts["quality"] if agreed else ", ".join(f"{kind} {verdict}" for kind, verdict in verdicts.items()),
        _held_to(group),
    )


def _data(group: ItemGroup) -> str:
    if (data := group.leader["data"]) is None:
        return "-"
    kind = "sample " * (data["source"] == "sample")
    if group.quality is None:
        return f"{kind}batch of {data['examples']}"
    return f"{data['examples']:,} {kind}row{'s' * (data['examples'] != 1)}"


def _scores(row: QualityRow) -> list[str]:
    name, summary = gated_metric(row)
    name += f" (chance {row['chance']:.2f})" if row.get("slices") and row.get("chance") else ""
    kept = retention(summary)
    share = f"{kept.value:.0%} ({kept.low:.0%}-{kept.high:.0%})" if kept else "-"
    return [name, f"{summary['dense']:.3f}", f"{summary['pruned']:.3f}", share + _flags(row)]


def _held_to(group: ItemGroup) -> str:
    """What the verdicts rest on: the baselines' score and speedup, and the floors under retention and speedup."""
    quality = group.quality.get("held_to") if group.quality else None
    speed = group.speed.get("held_to") if group.speed else None
    baselines, floors = [], []
    if quality and quality["baseline"] is not None:
        compared, data = quality.get("examples"), group.leader["data"]
        fewer = f" ({compared} rows)" if compared and data and compared < data["examples"] else ""
        baselines.append(f"{quality['baseline']:.3f}{fewer}")
    if quality and quality["floor"] is not None:
        floors.append(f"{quality['floor']:.0%}")
    if speed and speed["baseline"] is not None:
        baselines.append(f"{speed['baseline']:.2f}x")
    if speed and speed["floor"] is not None:
        floors.append(f"{speed['floor']:.2f}x")
    parts = [f"{name} {', '.join(values)}" for name, values in (("baseline", baselines), ("floor", floors)) if values]
    return "; ".join(parts) or ("nothing" if quality or speed else "-")


def _name(result: ResultRow) -> str:
    return " ".join(filter(None, [result["suite"], result.get("strategy")]))


def _flags(result: Figures) -> str:
    return f" [{', '.join(FLAGS.get(flag, flag) for flag in result['flags'])}]" if result["flags"] else ""


def _follow_ups(result: ResultRow) -> list[str]:
    return [
        f"{name} of {summary['examples']} follow-up(s) is {summary['dense']:.3f} dense, {summary['pruned']:.3f} pruned"
        for name, summary in (result["metrics"].items() if is_scored(result) else ())
        if "examples" in summary
    ]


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
        for notice in (*result["notices"], *_follow_ups(result)):
            notices.setdefault(notice, {})[_name(result)] = None
        if result["verdict"] in ("new", "inconclusive", "skipped"):
            message = result["message"].replace(f"{result['suite']}: ", f"{_name(result)}: ", 1)
            messages.append(f"{result['verdict'].upper()} {result['kind']} {message}")
    kept = [f"{shape}, with encoder sparsity {sum(shares) / len(shares):.0%}" for shape, shares in shapes.items()]
    return [*kept, *(f"note: {', '.join(suites)}: {notice}" for notice, suites in notices.items()), *messages]
