"""The report's figures. Each is an image of its own, so that nothing in it can act on the page."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pytest_nash.core.recipe import Goal
from pytest_nash.core.results import Estimate, QualityRow, Role, SparsityJson, SpeedRow, gated_metric, retention, roles
from pytest_nash.report.groups import ItemGroup
from pytest_nash.report.run import RED

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "nash",
    "text.parse_math": False,
}
GREY, BLUE, CRIMSON = "#7d8590", "#1f6feb", "#cf222e"
ROLE_COLOURS: dict[Role, str] = {"pruned": BLUE, "dense": GREY}
MARKERS = "osD^v"


def trade_off(groups: Sequence[ItemGroup]) -> str | None:
    """Retention against speedup, with a line through each suite's sweep."""
    suites: dict[str, list[tuple[Estimate, Estimate, SparsityJson | None]]] = {}
    for group in groups:
        kept = retention(gated_metric(group.quality)[1]) if group.quality else None
        if kept and group.speed and group.speed["speedup"]:
            speedup = Estimate.from_json(group.speed["speedup"])
            suites.setdefault(group.speed["suite"], []).append((speedup, kept, group.speed["sparsity"]))
    if not suites:
        return None
    with rc_context(STYLE):
        axes = _axes(9, 3.2)
        for number, (suite, points) in enumerate(suites.items()):
            points.sort(key=lambda point: point[2]["achieved"] or 0 if point[2] else 0)
            colour = f"C{number % 10}"
            xs, ys = [point[0].value for point in points], [point[1].value for point in points]
            axes.plot(xs, ys, marker=MARKERS[number % len(MARKERS)], color=colour, label=f" {suite}")
            for x, y, (speedup, kept, sparsity) in zip(xs, ys, points, strict=True):
                axes.plot(speedup.interval, [y, y], [x, x], kept.interval, color=colour, alpha=0.35)
                if sparsity and len(points) > 1:
                    axes.annotate(str(Goal.from_json(sparsity)), (x, y), (5, 5), textcoords="offset points")
        axes.axhline(1, color=GREY, linestyle=":")
        highest = max(point[1].value for points in suites.values() for point in points)
        axes.set_ylim(top=min(axes.get_ylim()[1], max(1.5, highest * 1.1)))
        axes.set(xlabel="speedup (x)", ylabel="retention")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return _image(axes)


def frontier(points: Sequence[tuple[str, Estimate, Estimate | None]], keep: float, chosen: int | None) -> str:
    """Each named speedup and retention, with a line through those that no other beats in both."""
    with rc_context(STYLE):
        axes, best = _axes(9, 3.6), list[tuple[float, float]]()
        for number, (name, speedup, kept) in sorted(enumerate(points), key=lambda point: -point[1][1].value):
            x, colour = speedup.value, CRIMSON if number == chosen else BLUE
            if kept is None:
                axes.axvline(x, color=GREY, alpha=0.35)
                place: dict[str, Any] = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points"}
                axes.annotate(f"{name}, not scored", (x, 0), (3, 4), rotation=90, color=GREY, **place)
                continue
            axes.plot(speedup.interval, [kept.value] * 2, [x, x], kept.interval, color=colour, alpha=0.35)
            axes.plot(x, kept.value, "o", color=colour)
            axes.annotate(name, (x, kept.value), (5, -12 if number % 2 else 5), textcoords="offset points")
            best += [(x, kept.value)] * (not best or kept.value > best[-1][1])
        axes.plot([x for x, _ in best], [y for _, y in best], color=GREY, zorder=1)
        axes.axhline(keep, color=CRIMSON, linestyle=":")
        axes.margins(x=0.12)
        axes.set(xlabel="speedup (x)", ylabel="retention on held-out rows (dotted: to keep)")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return _image(axes)


def latencies(result: SpeedRow) -> str:
    """Every counted round, over a box of the quartiles."""
    with rc_context(STYLE):
        axes = _axes(4.4, 1.6)
        names = dict(reversed(roles(result).items()))
        for place, side in enumerate(names):
            rounds, colour = [1000 * seconds for seconds in result["seconds"][side]], ROLE_COLOURS[side]
            line = {"color": colour}
            look: dict[str, Any] = {"boxprops": line, "whiskerprops": line, "medianprops": line, "showcaps": False}
            axes.boxplot(rounds, positions=[place], orientation="horizontal", widths=0.6, showfliers=False, **look)
            axes.plot(rounds, [place + (i % 5 - 2) / 14 for i in range(len(rounds))], ".", color=colour, alpha=0.6)
        axes.set_yticks(range(len(names)), list(names.values()))
        axes.set(xlabel="milliseconds per round", xlim=(0, None))
        return _image(axes)


def history(result: QualityRow | SpeedRow) -> str:
    points = result["history"]
    runs = range(1 - len(points), 1)
    with rc_context(STYLE):
        axes = _axes(4.4, 1.6)
        stored = [float("nan") if point["baseline"] is None else point["baseline"] for point in points]
        axes.step(runs, stored, where="mid", color=GREY, linestyle=":")
        values = [point["value"] for point in points]
        axes.plot(runs, values, color=BLUE, linewidth=1)
        axes.scatter(runs, values, 14, [CRIMSON if point["verdict"] in RED else BLUE for point in points], zorder=3)
        axes.set(xlabel="runs, up to this one (dotted: the baseline)", ylabel=result["tracked"]["title"])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return _image(axes)


def _axes(width: float, height: float) -> Axes:
    return Figure(figsize=(width, height), layout="constrained").subplots()


def _image(axes: Axes) -> str:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the browser, not matplotlib, will draw
        axes.figure.savefig(content, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
