"""CoFi (Xia et al., 2022), the paper's baseline: masks on units, sublayers and the hidden dimension of both stacks."""

from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning import learned_masks
from pytest_nash.pruning.request import PruneRequest
from pytest_nash.training.finetune import TrainingRun


def make(request: PruneRequest) -> Checkpoint:
    assert request.sparsity is not None
    return prune(request.training_run(), request.sparsity)


def prune(training_run: TrainingRun, sparsity: float) -> Checkpoint:
    return learned_masks.prune(training_run, training_run.dense.size.whole(), sparsity, everything=True)
