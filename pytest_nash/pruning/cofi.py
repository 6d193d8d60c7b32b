"""The `cofi` method (Xia et al., 2022), which the NASH paper compares with.

It learns masks on the units and sublayers of both stacks, and on the hidden dimensions.
"""

from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning import learned_masks
from pytest_nash.pruning.request import PruneRequest
from pytest_nash.training.finetune import TrainingRun


def make(request: PruneRequest) -> Checkpoint:
    """Prune the request's dense model by the `cofi` method."""
    assert request.sparsity is not None
    return prune(request.training_run(), request.sparsity)


def prune(training_run: TrainingRun, sparsity: float) -> Checkpoint:
    """Prune by learning masks on every part, starting from the whole dense model."""
    start = training_run.dense.size.whole()
    return learned_masks.prune(training_run, start, sparsity, everything=True)
