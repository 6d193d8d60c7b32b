"""The request that a built-in method is given, with all that it may need to make one pruned model."""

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
    """The dense model, the goal and the data for one pruned model. Data is loaded only if a method calls for it."""

    dense: Checkpoint
    recipe: Recipe
    effort: Effort
    learns_masks: bool
    sparsity: float | None  # of the whole model; None if the goal is a speedup
    decoding: Decoding
    table: LatencyTable | None  # None if the method does not use measured latency
    texts: Callable[[], list[TextOrClip]]  # returns the inputs to calibrate on
    references: Callable[[], dict[TextOrClip, str]]  # returns the right outputs to learn from, by input
    training_run: Callable[[], TrainingRun]  # returns the rows and settings to train with
