"""All that a method may need to make one pruned model."""

from collections.abc import Callable
from dataclasses import dataclass

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.core.model import TextOrClip
from pytest_nash.core.recipe import Recipe
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.training.finetune import TrainingRun


@dataclass(frozen=True)
class PruneRequest:
    dense: Checkpoint
    recipe: Recipe
    effort: Effort
    learns_masks: bool
    sparsity: float | None  # of the whole model, unless the goal is a speedup
    decoding: Decoding
    table: LatencyTable | None
    texts: Callable[[], list[TextOrClip]]  # to calibrate on
    training_run: Callable[[], TrainingRun]  # to train on
