"""The closing table and the notes below it."""

import shlex
from collections.abc import Iterator, Sequence

from pytest_nash.core import units
from pytest_nash.core.estimate import Estimate, EstimateJson
from pytest_nash.core.results import (
    OR_UPDATE,
    QualityRow,
    ResultRow,
    SparsityJson,
    SpeedRow,
    gated_metric,
    is_scored,
    retention,
    roles,
    style,
)
from pytest_nash.core.roles import NAMES, Mode
from pytest_nash.metrics import judge
from pytest_nash.report import breakdown
from pytest_nash.report.groups import ItemGroup, groups
from pytest_nash.report.run import Run

HEADERS: dict[Mode, tuple[str, ...]] = {
    "pruned": (
        "suite",
        "data",
        "sparsity",
        "metric",
        "dense",
        "pruned",
        "retention",
        "speedup",
        "outputs changed",
        "verdict",
        "held to",
    ),
    "candidate": (
        "suite",
        "data",
        "metric",
        "reference",
        "candidate",
        "retention",
        "speedup",
        "outputs changed",
        "verdict",
        "held to",
    ),
    "alone": (
        "suite",
        "data",
        "metric",
        "baseline",
        "now",
        "change",
        "latency",
        "outputs changed",
        "verdict",
        "held to",
    ),
}
ACCEPT = "\n  accept    "  # starts the last line of a new item's message
# How flags are shown, where that differs from their keys.
FLAGS = {"cut_off": "cut off", "not_checked": "not checked"}
WEAK: dict[Mode, str] = {"pruned": "weak dense", "candidate": "weak reference", "alone": "weak"}


def closing(run: Run) -> list[str]:
    """Return the lines that a terminal shows at the end of a run: the tables, the notes and the headline."""
    if not run.results:
        return [run.headline]
    lines = aligned([header(run.results), *rows(run.results)])
    for caption, cells in breakdown.tables(run.results):
        lines += ["", caption, *aligned(cells)]
    return [*lines, "", *notes(run.results), run.headline]


def header(results: Sequence[ResultRow]) -> tuple[str, ...]:
    """Return the columns' titles. They depend on the mode, which all the results of a run share."""
    run_mode = results[0]["mode"] if results else "pruned"
    return HEADERS[run_mode]


def rows(results: Sequence[ResultRow]) -> list[tuple[str, ...]]:
    """Return the rows of cells of every suite and variant."""
    return [row for group in groups(results) for row in rows_of(group)]


def rows_of(group: ItemGroup) -> list[tuple[str, ...]]:
    """Return a row of cells for one suite and variant, and then a row for each of its further metrics."""
    titles = HEADERS[group.leader["mode"]]
    cells = _cells(group)
    table = [tuple(cells.get(title, "-") for title in titles)]
    if group.quality:
        for other_cells in _other_metrics_cells(group.quality):
            table.append(tuple(other_cells.get(title, "") for title in titles))
    return table


def aligned(lines: Sequence[tuple[str, ...]]) -> list[str]:
    """Join each line's cells, padded so that the columns line up."""
    columns = zip(*lines, strict=True)
    widths = [max(len(cell) for cell in column) for column in columns]
    joined = []
    for line in lines:
        padded = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        joined.append("  ".join(padded).rstrip())
    return joined


def item_name(result: ResultRow) -> str:
    """Return the suite's name, followed by the strategy's if there is one."""
    parts = (result["suite"], result["strategy"])
    return " ".join(part for part in parts if part)


def _cells(group: ItemGroup) -> dict[str, str]:
    """Return a group's cells by their columns' titles. Each mode shows only some of them."""
    cells = {"suite": item_name(group.leader), "data": _data_cell(group)}
    sparsity = group.leader["sparsity"]
    if sparsity and sparsity["achieved"] is not None:
        cells["sparsity"] = f"{sparsity['achieved']:.3f}"
    if group.quality:
        cells.update(_quality_cells(group.quality))
    if group.speed:
        cells.update(_speed_cells(group.speed))
    cells["verdict"] = _verdict_cell(group)
    cells["held to"] = _held_to_cell(group)
    return cells


def _data_cell(group: ItemGroup) -> str:
    """Describe the rows that were scored or, if none were, the batch that was timed."""
    data = group.leader["data"]
    if data is None:
        return "-"
    prefix = "sample " if data["source"] == "sample" else ""
    if group.quality is None:
        return f"{prefix}batch of {data['examples']}"
    noun = "row" if data["examples"] == 1 else "rows"
    return f"{data['examples']:,} {prefix}{noun}"


def _quality_cells(row: QualityRow) -> dict[str, str]:
    metric, _ = gated_metric(row)
    cells = _score_cells(row, metric, row["held_to"]["baseline"], row["change"])
    if row["slices"] and row["chance"]:
        cells["metric"] += f" (chance {row['chance']:.2f})"
    cells["retention"] += _flags(row)
    cells["change"] += _flags(row)
    cells["outputs changed"] = _changed_outputs_cell(row)
    return cells


def _score_cells(row: QualityRow, metric: str, baseline: float | None, change: EstimateJson | None) -> dict[str, str]:
    """Return the cells of one metric's scores. A lone model is shown beside its baseline, as it has no reference."""
    summary = row["metrics"][metric]
    shown_as = style(row, metric)
    reference_score = baseline if row["mode"] == "alone" else summary["dense"]
    kept = retention(summary)
    shown_change = breakdown.shown_change(Estimate.from_json(change), shown_as) if change else "-"
    has_same_outputs = row["since_baseline"] and row["since_baseline"]["outputs_changed"] == 0
    if has_same_outputs and change and change["value"] == 0:
        shown_change = "none"
    titles = NAMES[row["mode"]]
    return {
        "metric": metric,
        titles.reference: "-" if reference_score is None else units.score(reference_score, shown_as),
        titles.candidate: units.score(summary["pruned"], shown_as),
        "retention": f"{kept.value:.0%} ({kept.low:.0%}-{kept.high:.0%})" if kept else "-",
        "change": shown_change,
    }


def _other_metrics_cells(row: QualityRow) -> Iterator[dict[str, str]]:
    """Yield the cells of each metric after the first, except those of a follow-up."""
    for name, summary in list(row["metrics"].items())[1:]:
        is_follow_up = "examples" in summary
        if is_follow_up:
            continue
        held_to = summary.get("held_to")
        baseline = held_to["baseline"] if held_to else None
        cells = _score_cells(row, name, baseline, summary.get("change"))
        parts = []
        if baseline is not None:
            parts.append(f"baseline {units.score(baseline, style(row, name))}")
        if held_to and held_to["floor"] is not None:
            parts.append(f"floor {held_to['floor']:.0%}")
        checks = [check for check in row["checks"] if check["metric"] == name]
        limit_count = sum(check["gate"] in ("min_score", "max_error_rate") for check in checks)
        if limit_count:
            parts.append(_count_of_limits(limit_count))
        yield cells | {"held to": "; ".join(parts) or "nothing"}


def _count_of_limits(count: int) -> str:
    return "1 limit" if count == 1 else f"{count} limits"


def _changed_outputs_cell(row: QualityRow) -> str:
    """Say how many outputs differ from the baseline's."""
    counts = row["since_baseline"]
    if counts is None or not counts["compared"]:
        return "-"
    changed = "some" if counts["outputs_changed"] is None else f"{counts['outputs_changed']:,}"
    return f"{changed} of {counts['compared']:,}"


def _speed_cells(row: SpeedRow) -> dict[str, str]:
    if row["speedup"]:
        return {"speedup": f"{row['speedup']['value']:.2f}x{_flags(row)}"}
    return {"latency": units.seconds(row["latency_s"]["pruned"]) + _flags(row)}


def _flags(row: QualityRow | SpeedRow) -> str:
    """Return a result's flags as a suffix, such as " [cut off]", or "" if it has none."""
    if not row["flags"]:
        return ""
    words = FLAGS | {"weak_dense": WEAK[row["mode"]]}
    listed = ", ".join(words.get(flag, flag) for flag in row["flags"])
    return f" [{listed}]"


def _verdict_cell(group: ItemGroup) -> str:
    """Return the verdict that quality and speed share, or else each item's kind and verdict."""
    verdicts = {item["kind"]: item["verdict"] for item in group.items}
    if len(verdicts) == 2 and verdicts["quality"] == verdicts["speed"]:
        return verdicts["quality"]
    return ", ".join(f"{kind} {verdict}" for kind, verdict in verdicts.items())


def _held_to_cell(group: ItemGroup) -> str:
    """Say what the verdicts rest on: the baselines' figures, the floors under retention and speedup, and limits."""
    quality = group.quality["held_to"] if group.quality else None
    speed = group.speed["held_to"] if group.speed else None

    baselines = []
    if quality and quality["baseline"] is not None:
        score = units.score(quality["baseline"], style(group.leader))
        compared_rows = quality.get("examples")
        data = group.leader["data"]
        if compared_rows and data and compared_rows < data["examples"]:
            score += f" ({compared_rows} rows)"
        baselines.append(score)
    if speed and speed["baseline"] is not None:
        if group.leader["mode"] == "alone":
            baselines.append(units.seconds(speed["baseline"]))
        else:
            baselines.append(f"{speed['baseline']:.2f}x")

    floors = []
    if quality and quality["floor"] is not None:
        floors.append(f"{quality['floor']:.0%}")
    if speed and speed["floor"] is not None:
        floors.append(f"{speed['floor']:.2f}x")

    limit_count = sum(len(row["limits"]) for row in (group.quality, group.speed) if row)

    parts = []
    if group.quality and "must_pass" in group.quality:
        marked = group.quality["must_pass"]
        right_rows = marked["rows"] - len(marked["failed"])
        parts.append(f"must_pass ({right_rows:,} of {marked['rows']:,} right)")
    if baselines:
        parts.append(f"baseline {', '.join(baselines)}")
    if floors:
        parts.append(f"floor {', '.join(floors)}")
    if limit_count:
        parts.append(_count_of_limits(limit_count))
    if parts:
        return "; ".join(parts)
    return "nothing" if quality or speed else "-"


def notes(results: Sequence[ResultRow]) -> list[str]:
    """Return the lines below the tables: the pruned shapes, the notices, and why any item neither passed nor failed."""
    return [*_shape_notes(results), *_notice_notes(results), *_undecided_notes(results)]


def _shape_notes(results: Sequence[ResultRow]) -> Iterator[str]:
    """Yield a line for each pruned shape, with the mean encoder sparsity of the results that have it."""
    encoder_sparsities: dict[str, list[float]] = {}
    for result in results:
        sparsity = result["sparsity"]
        if sparsity and "decoder_layers" in sparsity and "encoder" in sparsity:
            shape = _describe_shape(result["variant"], sparsity)
            encoder_sparsities.setdefault(shape, []).append(sparsity["encoder"])
    for shape, sparsities in encoder_sparsities.items():
        yield f"{shape}, with encoder sparsity {sum(sparsities) / len(sparsities):.0%}"


def _describe_shape(variant: str, sparsity: SparsityJson) -> str:
    layers = ", ".join(str(layer) for layer in sparsity["decoder_layers"])
    text = f"{variant} keeps decoder layers {layers}"
    kept_width, width = sparsity.get("hidden", [0, 0])
    if kept_width < width:
        text += f" and {kept_width} of {width} hidden dimensions"
    return text


def _notice_notes(results: Sequence[ResultRow]) -> Iterator[str]:
    """Yield each notice once, after the names of the suites that have it."""
    names_by_notice: dict[str, list[str]] = {}
    for result in results:
        for notice in (*result["notices"], *_other_scores(result)):
            names_by_notice.setdefault(notice, []).append(item_name(result))
    for notice, names in names_by_notice.items():
        yield f"note: {', '.join(dict.fromkeys(names))}: {notice}"


def _other_scores(result: ResultRow) -> Iterator[str]:
    """Yield a notice for each metric of follow-ups, and for each corpus metric with a signature to publish."""
    if not is_scored(result):
        return
    for metric, summary in result["metrics"].items():
        shown_as = style(result, metric)
        scores = ", ".join(f"{units.score(summary[role], shown_as)} {name}" for role, name in roles(result).items())
        is_follow_up = "examples" in summary
        if is_follow_up:
            yield f"{metric} of {summary['examples']} follow-up(s) is {scores}"
        elif "signature" in summary and summary.get("corpus") and not judge.stored_scale(metric, summary["signature"]):
            yield f"{metric} is {scores} ({summary['signature']})"


def _undecided_notes(results: Sequence[ResultRow]) -> Iterator[str]:
    """Yield the message of each item that neither passed nor failed, then the command that stores the new ones."""
    suites_by_command: dict[str, list[str]] = {}
    for result in results:
        if result["verdict"] not in ("new", "inconclusive", "skipped"):
            continue
        message = result["message"].replace(f"{result['suite']}: ", f"{item_name(result)}: ", 1)
        if result["verdict"] == "new" and ACCEPT in message:
            # Take the advice off the message, and the suite off the advice, so that one command names every suite.
            message, _, advice = message.partition(ACCEPT)
            suite = shlex.quote(result["suite"])
            command = advice.removesuffix(f" {suite}{OR_UPDATE}")
            suites_by_command.setdefault(command, []).append(suite)
        label = "STORED" if result["store"] else result["verdict"].upper()
        yield f"{label} {result['kind']} {message}"
    for command, suites in suites_by_command.items():
        if command.startswith("nash accept"):
            command += f" {' '.join(dict.fromkeys(suites))}{OR_UPDATE}"
        yield f"To store the new ones: {command}"
