"""Check whether a model gives the same outputs twice. Many servers do not, and a baseline records by how much."""

import math
from collections.abc import Callable, Sequence

from pytest_nash.core.roles import Role
from pytest_nash.gate.looks import Look
from pytest_nash.gate.measurement import DIGITS, Measurement, Repeat


def second_run(first: Measurement, measure: Callable[[int], Look], looks: Sequence[int]) -> Measurement | None:
    """Score the rows again, and return that run, or None if no output of the first look has changed."""
    again = measure(looks[0]).measurement
    before = first.only(again.keys)
    has_changed = any(scores.changed_since(before.models[role]) for role, scores in again.models.items())
    if not has_changed:
        return None
    second = measure(len(first.keys)).measurement
    return second.only(first.keys)


def differences(first: Measurement, second: Measurement) -> dict[Role, Repeat]:
    """Return how two runs differ, for each model whose outputs or scores do."""
    repeats = {}
    for role, scores in first.models.items():
        again = second.models[role]
        changed = again.changed_since(scores)
        spreads = {name: _spread(rows.score, again.metrics[name].score) for name, rows in scores.metrics.items()}
        if changed or any(spreads.values()):
            first_spread = spreads.pop(first.metric.name)
            changed_calls = sum(again.changed_calls(scores))
            changed_tools = sum(again.changed_tools(scores))
            repeats[role] = Repeat(len(first.keys), changed, first_spread, spreads, changed_calls, changed_tools)
    return repeats


def _spread(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the root mean square of the changes of score."""
    return round(math.dist(first, second) / math.sqrt(len(first)), DIGITS)
