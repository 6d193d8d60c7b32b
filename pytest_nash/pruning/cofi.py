"""CoFi (Xia et al., 2022), the paper's baseline: masks on units, sublayers and the hidden dimension of both stacks."""

from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning import learning
from pytest_nash.pruning.order import Order
from pytest_nash.training.stages import Course


def make(order: Order) -> Checkpoint:
    assert order.sparsity is not None
    return prune(order.course(), order.sparsity)


def prune(course: Course, sparsity: float) -> Checkpoint:
    return learning.prune(course, course.dense.size.whole(), sparsity, everything=True)
