"""The absolute limits' figures, as people read them."""

import math

from pytest_nash.core.text import shown_size

TITLES = {
    "min_score": "score",
    "max_p95_latency": "p95 latency",
    "min_throughput": "throughput",
    "max_memory": "memory",
}


def seconds(value: float) -> str:
    return f"{value:.3f} s" if value >= 0.1 else f"{1000 * value:.3g} ms"


def shown(key: str, value: float | None) -> str:
    """`key` is the limit's, in a suite."""
    if value is None or math.isinf(value):
        return "unknown"
    if key == "max_memory":
        return shown_size(round(value))
    if key == "min_throughput":
        return f"{value:,.0f} rows/s" if value >= 100 else f"{value:.3g} rows/s"
    return seconds(value) if key == "max_p95_latency" else f"{value:.3f}"
