"""Scores, and the absolute limits' figures, as people read them."""

import math
from typing import Literal

from pytest_nash.core.text import shown_size

Style = Literal["share", "points", "percent"]  # 0.313, 31.3 or 31.3%
TITLES = {
    "min_score": "score",
    "max_error_rate": "error rate",
    "max_p95_latency": "p95 latency",
    "min_throughput": "throughput",
    "max_memory": "memory",
}


def seconds(value: float) -> str:
    return f"{value:.3f} s" if value >= 0.1 else f"{1000 * value:.3g} ms"


def score(value: float, style: Style = "share", digits: int = 3, sign: str = "") -> str:
    if style == "share":
        return f"{value:{sign}.{digits}f}"
    return f"{100 * value:{sign}.1f}" + "%" * (style == "percent")


def change(value: float, style: Style = "share") -> str:
    """Of a percentage, it is in points."""
    return score(value, "share" if style == "share" else "points", sign="+")


def shown(key: str, value: float | None, style: Style = "share") -> str:
    """`key` is the limit's, in a suite."""
    if value is None or math.isinf(value):
        return "unknown"
    if key == "max_memory":
        return shown_size(round(value))
    if key == "min_throughput":
        return f"{value:,.0f} rows/s" if value >= 100 else f"{value:.3g} rows/s"
    return seconds(value) if key == "max_p95_latency" else score(value, style)
