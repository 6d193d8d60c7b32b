"""Whether a model repeats itself. Many servers do not, and a baseline must know by how much."""

import math
from collections.abc import Callable, Sequence

from pytest_nash.core.roles import Role
from pytest_nash.gate.looks import Look
from pytest_nash.gate.measurement import DIGITS, Measurement, Repeat


def second_run(first: Measurement, measure: Callable[[int], Look], looks: Sequence[int]) -> Measurement | None:
    """Score the rows again, and return that run if any output differs. A first look that is the same is enough."""
    again = measure(looks[0]).run
    before = first.only(again.keys)
    if not any(scores.changed_since(before.models[role]) for role, scores in again.models.items()):
        return None
    return measure(len(first.keys)).run.only(first.keys)


def differences(first: Measurement, second: Measurement) -> dict[Role, Repeat]:
    """Return how two runs differ, for each model whose outputs or scores do."""
    rows = len(first.keys)
    repeats = {}
    for role, scores in first.models.items():
        again = second.models[role]
        changed = again.changed_since(scores)
        spread = math.dist(scores.score, again.score) / math.sqrt(rows)
        if changed or spread:
            repeats[role] = Repeat(rows, changed, round(spread, DIGITS))
    return repeats
