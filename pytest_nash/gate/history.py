"""Each item's past results, and drift that no single run's tolerance catches."""

import json
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import cast

from pytest_nash.core.results import HistoryPoint
from pytest_nash.store import migrate

WINDOW = 50  # how many of the latest points are read
MIN_RUNS = 6
MAX_CHANCE = 0.01  # the largest p-value at which a downward trend counts as drift


def read(path: Path) -> list[HistoryPoint]:
    """Return the latest points. A line that cannot be read, as after a killed run, is passed over."""
    if not path.exists():
        return []
    points = []
    for line in path.read_bytes().splitlines()[-WINDOW:]:
        try:
            stored = migrate.load("history", json.loads(line), path)
            if math.isfinite(stored["value"]):
                keys = [key for key in HistoryPoint.__annotations__ if key != "rows" or key in stored]
                points.append(cast(HistoryPoint, {key: stored[key] for key in keys}))
        except (ValueError, LookupError, TypeError, RecursionError, migrate.UnknownFormatError):
            continue
    return points


def continue_from(earlier: Sequence[Path], path: Path) -> None:
    """Copy the first of the `earlier` histories that exists to `path`, unless `path` exists already.

    The earlier files are named after the item's format 1 baselines.
    """
    for file in earlier:
        if file.exists() and not path.exists():
            shutil.copyfile(file, path)


def append(path: Path, point: HistoryPoint) -> None:
    """Add a point by one write in append mode, so that two runs at once lose nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    line = json.dumps({"format": migrate.FORMATS["history"], **point}).encode() + b"\n"
    if path.exists() and path.read_bytes()[-1:] not in (b"\n", b""):
        line = b"\n" + line  # a killed run left its line unfinished
    with path.open("ab") as file:
        file.write(line)


def drift(points: Sequence[HistoryPoint], title: str, tolerance: float) -> str | None:
    """Return a notice if the runs that did not fail fell steadily, by more than half the tolerance in all."""
    comparable = _on_same_rows(_since_accepted(points))
    values = [point["value"] for point in comparable if point["verdict"] != "fail"]
    if len(values) < MIN_RUNS or points[-1]["verdict"] == "fail":
        return None
    third = len(values) // 3
    before = fmean(values[:third])
    after = fmean(values[-third:])
    if before - after <= tolerance / 2:
        return None
    from scipy.stats import kendalltau

    downward_trend = kendalltau(range(len(values)), values, alternative="less")
    if downward_trend.pvalue > MAX_CHANCE:
        return None
    return f"{title} has drifted from {before:.3f} to {after:.3f} over {len(values)} runs that did not fail"


def _on_same_rows(points: Sequence[HistoryPoint]) -> list[HistoryPoint]:
    """Leave out the points that were scored on other rows than the latest, as an edit of the data moves the score."""
    latest = points[-1].get("rows") if points else None
    return [point for point in points if point.get("rows", latest) == latest]


def _since_accepted(points: Sequence[HistoryPoint]) -> Sequence[HistoryPoint]:
    """Return the points after the latest failure that was followed by a new baseline."""
    for place in reversed(range(1, len(points))):
        earlier = points[place - 1]
        if earlier["verdict"] == "fail" and earlier["baseline"] != points[place]["baseline"]:
            return points[place:]
    return points
