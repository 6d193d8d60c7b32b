"""Each item's past results, and drift that no single run's tolerance catches."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from pytest_nash.core.results import HistoryPoint

FORMAT = 1
WINDOW = 50
MIN_RUNS = 6
MAX_CHANCE = 0.01  # of a trend this steady among unrelated runs


@dataclass(frozen=True)
class Point:
    time: str
    commit: str | None
    verdict: str
    value: float
    baseline: float | None  # the value that the run was compared with

    def to_json(self) -> HistoryPoint:
        return HistoryPoint(
            time=self.time, commit=self.commit, verdict=self.verdict, value=self.value, baseline=self.baseline
        )


def read(path: Path) -> list[Point]:
    """The latest points. A line that a killed run left unfinished is passed over."""
    points = []
    for line in path.read_bytes().splitlines()[-WINDOW:] if path.exists() else []:
        try:
            stored = json.loads(line)
            if stored["format"] == FORMAT and math.isfinite(stored["value"]):
                points.append(Point(*(stored[name] for name in Point.__annotations__)))
        except (ValueError, LookupError, TypeError, RecursionError):
            continue
    return points


def append(path: Path, point: Point) -> None:
    """One write in append mode, so that two runs at once lose nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.exists() and path.read_bytes()[-1:] not in (b"\n", b"")
    with path.open("ab") as file:
        file.write(b"\n" * unfinished + json.dumps({"format": FORMAT, **point.to_json()}).encode() + b"\n")


def drift(points: Sequence[Point], title: str, tolerance: float) -> str | None:
    """A notice if the runs that were let through have fallen steadily, by more than half the tolerance in all."""
    accepted = [i for i, (a, b) in enumerate(pairwise(points), 1) if a.verdict == "fail" and a.baseline != b.baseline]
    values = [point.value for point in points[max(accepted, default=0) :] if point.verdict != "fail"]
    if len(values) < MIN_RUNS or points[-1].verdict == "fail":
        return None
    third = len(values) // 3
    before, after = fmean(values[:third]), fmean(values[-third:])
    if before - after <= tolerance / 2:
        return None
    from scipy.stats import kendalltau

    if kendalltau(range(len(values)), values, alternative="less").pvalue > MAX_CHANCE:
        return None
    return f"{title} has drifted from {before:.3f} to {after:.3f} over {len(values)} runs, none of which failed"
