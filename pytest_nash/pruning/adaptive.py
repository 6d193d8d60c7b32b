"""The `adaptive` method: in both stacks, keep the units with the most importance per second of measured latency."""

from collections.abc import Mapping, Sequence

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.model import TextOrClip
from pytest_nash.core.recipe import Goal
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning.calibration import calibrate, effort_for, leading, select_inputs
from pytest_nash.pruning.greedy_shape import budget, choose_shape
from pytest_nash.pruning.importance import importance
from pytest_nash.pruning.recovery import recover
from pytest_nash.pruning.references import with_references
from pytest_nash.pruning.request import PruneRequest


def make(request: PruneRequest) -> Checkpoint:
    """Prune the request's dense model by the `adaptive` method."""
    assert request.table is not None
    return prune(
        request.dense,
        request.texts(),
        request.decoding,
        request.recipe.goal,
        request.table,
        request.effort,
        even=request.recipe.even_heads,
        references=request.references(),
    )


def prune(
    dense: Checkpoint,
    texts: Sequence[TextOrClip],
    decoding: Decoding,
    goal: Goal,
    table: LatencyTable,
    effort: Effort,
    seed: int = 0,
    even: bool = False,
    references: Mapping[TextOrClip, str] | None = None,
) -> Checkpoint:
    """Return a pruned copy of a float32 model, calibrated on the leading training inputs in `texts`.

    With `even`, all the attentions of a stack keep the same number of heads.
    `references` has the right output of some of the texts, for recovery to learn from.
    """
    allowed = budget(dense.size, table, goal)
    effort = effort_for(dense, effort)
    inputs = select_inputs(dense, texts, decoding, effort)
    rows = calibrate(dense.model, inputs, decoding, effort.exact_tokens)
    rows = with_references(rows, texts, references or {})
    scores = importance(dense.model, leading(rows, effort.importance_tokens), seed)
    shape = choose_shape(dense.size, scores, table, allowed, even)
    return recover(dense, shape, rows, decoding, effort, seed)
