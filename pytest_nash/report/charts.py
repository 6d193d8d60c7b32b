"""Draw the report's charts.

Each public function returns the data URL of an SVG image. Unlike inline SVG, an image cannot act on the page.
"""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pytest_nash.core.estimate import Estimate
from pytest_nash.core.recipe import Goal
from pytest_nash.core.results import QualityRow, Role, SparsityJson, SpeedRow, gated_metric, retention, roles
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
GREY = "#7d8590"
BLUE = "#1f6feb"
CRIMSON = "#cf222e"
ROLE_COLOURS: dict[Role, str] = {"pruned": BLUE, "dense": GREY}
MARKERS = "osD^v"


@dataclass(frozen=True)
class _Point:
    """A variant of a suite, in the figure of retention against speedup."""

    speedup: Estimate
    retention: Estimate
    sparsity: SparsityJson | None

    @property
    def achieved_sparsity(self) -> float:
        if not self.sparsity:
            return 0
        return self.sparsity["achieved"] or 0


def trade_off(groups: Sequence[ItemGroup]) -> str | None:
    """Draw retention against speedup, with a line through each suite's sweep. Return None if no group has both."""
    points_by_suite = _points_by_suite(groups)
    if not points_by_suite:
        return None
    with rc_context(STYLE):
        axes = _new_axes(9, 3.2)
        for number, (suite, points) in enumerate(points_by_suite.items()):
            colour = f"C{number % 10}"  # matplotlib's ten default colours
            marker = MARKERS[number % len(MARKERS)]
            _draw_sweep(axes, suite, points, colour, marker)
        axes.axhline(1, color=GREY, linestyle=":")
        # A very wide interval is cut off, so that it does not flatten the rest.
        highest = max(point.retention.value for points in points_by_suite.values() for point in points)
        _, automatic_top = axes.get_ylim()
        max_top = max(1.5, highest * 1.1)
        axes.set_ylim(top=min(automatic_top, max_top))
        axes.set(xlabel="speedup (x)", ylabel="retention")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return _data_url(axes)


def _points_by_suite(groups: Sequence[ItemGroup]) -> dict[str, list[_Point]]:
    """Return a point for each group that has both a retention and a speedup."""
    points: dict[str, list[_Point]] = {}
    for group in groups:
        if not group.quality:
            continue
        _, summary = gated_metric(group.quality)
        kept = retention(summary)
        speed = group.speed
        if kept and speed and speed["speedup"]:
            point = _Point(Estimate.from_json(speed["speedup"]), kept, speed["sparsity"])
            points.setdefault(speed["suite"], []).append(point)
    return points


def _draw_sweep(axes: Axes, suite: str, points: Sequence[_Point], colour: str, marker: str) -> None:
    """Draw a line through one suite's points, in order of sparsity. If there are several, label each with its goal."""
    points = sorted(points, key=lambda point: point.achieved_sparsity)
    speedups = [point.speedup.value for point in points]
    retentions = [point.retention.value for point in points]
    # The space keeps a name that starts with "_" in the legend.
    axes.plot(speedups, retentions, marker=marker, color=colour, label=f" {suite}")
    for point in points:
        _draw_intervals(axes, point.speedup, point.retention, colour)
        if point.sparsity and len(points) > 1:
            goal = str(Goal.from_json(point.sparsity))
            axes.annotate(goal, (point.speedup.value, point.retention.value), (5, 5), textcoords="offset points")


def _draw_intervals(axes: Axes, x: Estimate, y: Estimate, colour: str) -> None:
    """Draw a point's two intervals as a faint cross."""
    axes.plot(x.interval, [y.value, y.value], color=colour, alpha=0.35)
    axes.plot([x.value, x.value], y.interval, color=colour, alpha=0.35)


def frontier(
    points: Sequence[tuple[str, Estimate, Estimate | None]], keep: float, chosen: int | None, by_size: bool = False
) -> str:
    """Draw each (name, speedup, retention), with a line through the points that no other beats in both.

    `keep` is the retention that was asked for, and `chosen` is the index of the point to highlight.
    With `by_size`, each point has its megabytes in place of a speedup.
    """
    speedups = [speedup.value for _, speedup, _ in points]
    fastest_first = sorted(range(len(points)), key=lambda number: speedups[number], reverse=not by_size)
    with rc_context(STYLE):
        axes = _new_axes(9, 3.6)
        frontier_speedups: list[float] = []
        frontier_retentions: list[float] = []
        for number in fastest_first:
            name, speedup, kept = points[number]
            if kept is None:
                _draw_unscored(axes, name, speedup.value)
                continue
            colour = CRIMSON if number == chosen else BLUE
            _draw_intervals(axes, speedup, kept, colour)
            axes.plot(speedup.value, kept.value, "o", color=colour)
            label_offset = (5, -12) if number % 2 else (5, 5)  # below and above in turn
            axes.annotate(name, (speedup.value, kept.value), label_offset, textcoords="offset points")
            # A point is on the frontier if it retains more than every faster point.
            if not frontier_retentions or kept.value > frontier_retentions[-1]:
                frontier_speedups.append(speedup.value)
                frontier_retentions.append(kept.value)
        axes.plot(frontier_speedups, frontier_retentions, color=GREY, zorder=1)
        axes.axhline(keep, color=CRIMSON, linestyle=":")
        axes.margins(x=0.12)
        axes.set(
            xlabel="size (MB)" if by_size else "speedup (x)", ylabel="retention on held-out rows (dotted: to keep)"
        )
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        return _data_url(axes)


def _draw_unscored(axes: Axes, name: str, speedup: float) -> None:
    """Draw a labelled vertical line for a point that has a speedup but no retention."""
    axes.axvline(speedup, color=GREY, alpha=0.35)
    axes.annotate(
        f"{name}, not scored",
        (speedup, 0),
        (3, 4),
        rotation=90,
        color=GREY,
        xycoords=axes.get_xaxis_transform(),
        textcoords="offset points",
    )


def latencies(result: SpeedRow) -> str:
    """Draw each model's latency in every counted round, over a box of the quartiles."""
    with rc_context(STYLE):
        axes = _new_axes(4.4, 1.6)
        names = dict(reversed(roles(result).items()))  # reversed, as the y axis runs from the bottom up
        for place, role in enumerate(names):
            milliseconds = [1000 * seconds for seconds in result["seconds"][role]]
            colour = ROLE_COLOURS[role]
            line = {"color": colour}
            axes.boxplot(
                milliseconds,
                positions=[place],
                orientation="horizontal",
                widths=0.6,
                showfliers=False,
                showcaps=False,
                boxprops=line,
                whiskerprops=line,
                medianprops=line,
            )
            # The dots take five heights in turn, so that equal rounds do not hide each other.
            heights = [place + (number % 5 - 2) / 14 for number in range(len(milliseconds))]
            axes.plot(milliseconds, heights, ".", color=colour, alpha=0.6)
        axes.set_yticks(range(len(names)), list(names.values()))
        axes.set(xlabel="milliseconds per round", xlim=(0, None))
        return _data_url(axes)


def history(result: QualityRow | SpeedRow) -> str:
    """Draw an item's tracked value over the latest runs, beside the baseline that each run had."""
    points = result["history"]
    runs = range(1 - len(points), 1)  # this run is 0
    with rc_context(STYLE):
        axes = _new_axes(4.4, 1.6)
        baselines = [float("nan") if point["baseline"] is None else point["baseline"] for point in points]
        axes.step(runs, baselines, where="mid", color=GREY, linestyle=":")
        values = [point["value"] for point in points]
        colours = [CRIMSON if point["verdict"] in RED else BLUE for point in points]
        axes.plot(runs, values, color=BLUE, linewidth=1)
        axes.scatter(runs, values, s=14, c=colours, zorder=3)
        axes.set(xlabel="runs, up to this one (dotted: the baseline)", ylabel=result["tracked"]["title"])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        return _data_url(axes)


def _new_axes(width: float, height: float) -> Axes:
    """Return the axes of a new figure, whose size is in inches."""
    return Figure(figsize=(width, height), layout="constrained").subplots()


def _data_url(axes: Axes) -> str:
    """Return the figure as the data URL of an SVG image."""
    svg = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the browser, not matplotlib, will draw
        axes.figure.savefig(svg, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    encoded = base64.b64encode(svg.getvalue()).decode()
    return f"data:image/svg+xml;base64,{encoded}"
