"""The groups of rows that fell most since the baseline, as a quality result gives them."""

from collections.abc import Sequence

import numpy as np

from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.metric import MetricScale
from pytest_nash.core.results import FallenGroup, RowsMove
from pytest_nash.gate import group_search
from pytest_nash.gate.group_search import Move, PairedScores
from pytest_nash.gate.looks import Judgement
from pytest_nash.gate.quality_baseline import QualityContext
from pytest_nash.suite import traits


def of_judgement(
    judgement: Judgement, context: QualityContext, examples: Sequence[Example], asked_columns: Sequence[str]
) -> list[FallenGroup]:
    """Return the groups in which the candidate fell clearly more than in the rest, on the metric at fault."""
    if judgement.compared is None:
        return []
    now, old = judgement.compared
    name = judgement.metric_at_fault or now.metric.name
    if name not in old.candidate.metrics:
        return []
    scores = PairedScores(now.named(name).metric, old.candidate.metrics[name], now.candidate.metrics[name])
    tolerance = context.limits_of(name).max_quality_drop
    by_key = {example.key: example for example in examples}
    try:
        return find([by_key[key] for key in now.keys], asked_columns, scores, tolerance)
    except NashError:  # a corpus metric has no score on some group, which must not change the verdict
        return []


def find(
    examples: Sequence[Example], asked_columns: Sequence[str], scores: PairedScores, tolerance: float
) -> list[FallenGroup]:
    """Return the groups of these examples that fell by more than `tolerance`, and clearly more than the rest."""
    if scores.before.score == scores.after.score:
        return []
    groups = group_search.fallen_groups(traits.of(examples, asked_columns), scores, tolerance)
    if not groups:
        return []
    in_any_group = np.any([group.members for group in groups], axis=0)
    rest = scores.move(~in_any_group)
    return [_to_json(group.name, scores.metric, scores.move(group.members), rest) for group in groups]


def _to_json(name: str, metric: MetricScale, move: Move, rest: Move) -> FallenGroup:
    message = (
        f"{name} ({move.rows:,} rows): {metric.label} {metric.shown_move(move.before, move.after)}, "
        f"against {metric.shown(rest.before)} to {metric.shown(rest.after)} on the other {rest.rows:,}"
    )
    return {
        "name": name,
        "metric": metric.name,
        "group": _as_shown(move, metric),
        "rest": _as_shown(rest, metric),
        "message": message,
    }


def _as_shown(move: Move, metric: MetricScale) -> RowsMove:
    return {"rows": move.rows, "before": metric.flipped(move.before), "after": metric.flipped(move.after)}
