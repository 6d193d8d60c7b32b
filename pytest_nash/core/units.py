"""Scores, and the figures of absolute limits, as people read them."""

import math
from typing import Literal

from pytest_nash.core import gates
from pytest_nash.core.text import shown_size

Style = Literal["share", "points", "percent"]  # 0.313, 31.3 or 31.3%


def seconds(value: float) -> str:
    """Format a duration, such as "0.250 s" or "12.5 ms"."""
    return f"{value:.3f} s" if value >= 0.1 else f"{1000 * value:.3g} ms"


def score(value: float, style: Style = "share", digits: int = 3, sign: str = "") -> str:
    """Format a score that is on a scale of 0 to 1. With `sign="+"`, a positive score has its sign too.

    `digits` is the number of decimals of a share. Points and percentages always have one.
    """
    if style == "share":
        return f"{value:{sign}.{digits}f}"
    points = f"{100 * value:{sign}.1f}"
    return f"{points}%" if style == "percent" else points


def change(value: float, style: Style = "share") -> str:
    """Format a change of a score, with its sign. The change of a percentage is shown in points."""
    return score(value, "share" if style == "share" else "points", sign="+")


def shown(key: str, value: float | None, style: Style = "share") -> str:
    """Format a value in the unit of the gate that has this suite key."""
    if value is None or math.isinf(value):
        return "unknown"
    match gates.BY_KEY[key].unit:
        case "bytes":
            return shown_size(round(value))
        case "rows/s":
            return f"{value:,.0f} rows/s" if value >= 100 else f"{value:.3g} rows/s"
        case "tokens":
            return f"{value:,.1f}".removesuffix(".0")
        case "seconds":
            return seconds(value)
        case "score":
            return score(value, style)
        case _:
            return f"{value:.3g}"
