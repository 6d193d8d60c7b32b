"""The NASH shape, a narrow encoder and a shallow decoder, with a short recovery or with the paper's training."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.progress import say
from pytest_nash.core.shape import ModelSize, Shape
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import cut
from pytest_nash.pruning import learning
from pytest_nash.pruning.allocation import decoder_depth, encoder_budget, narrow_encoder, whole_decoder_layers
from pytest_nash.pruning.calibration import calibrate, leading, select_inputs
from pytest_nash.pruning.importance import Scores, importance
from pytest_nash.pruning.order import Order
from pytest_nash.pruning.recovery import recover
from pytest_nash.training.stages import Course


def make(order: Order) -> Checkpoint:
    dense, settings, sparsity = order.dense, order.settings, order.sparsity
    assert sparsity is not None
    depth = decoder_depth(dense.size, sparsity, settings.decoder_layers, settings.learns_masks)
    choice = settings.layer_choice or "uniform"
    say(f"  keeping {depth} of {dense.size.decoder.layers} decoder layers")
    if settings.learns_masks:
        return learn(order.course(), sparsity, depth, choice)
    return prune(dense, order.texts(), order.decoding, sparsity, order.effort, depth, 0, choice, settings.even_heads)


def prune(
    dense: Checkpoint,
    texts: Sequence[str],
    decoding: Decoding,
    sparsity: float,
    effort: Effort,
    decoder_layers: int | None = None,
    seed: int = 0,
    choice: str = "uniform",
    even: bool = False,
) -> Checkpoint:
    """Prune a float32 model, calibrating on the leading training inputs in `texts`."""
    size = dense.size
    depth = decoder_depth(size, sparsity, decoder_layers)
    if sparsity == 0:
        return replace(dense, model=cut(dense.model, size.whole()), shape=size.whole())
    effort = effort.scaled(size.weights)
    rows = calibrate(dense.model, select_inputs(dense, texts, decoding, effort), decoding, effort.exact_tokens)
    scores = importance(dense.model, leading(rows, effort.importance_tokens), seed, ["encoder"])
    return recover(dense, choose_shape(size, scores, sparsity, depth, choice, even), rows, decoding, effort, seed)


def learn(course: Course, sparsity: float, depth: int, choice: str = "uniform") -> Checkpoint:
    size = course.dense.size
    start = replace(size.whole(), decoder=whole_decoder_layers(size, depth, choice))
    return learning.prune(course, start, sparsity, everything=False)


def choose_shape(
    size: ModelSize,
    scores: Scores,
    sparsity: float,
    decoder_layers: int | None = None,
    choice: str = "uniform",
    even: bool = False,
) -> Shape:
    depth = decoder_depth(size, sparsity, decoder_layers)
    heads, neurons = (torch.stack(list(scores["encoder"][slot::2])) for slot in range(2))
    return Shape(
        narrow_encoder(size, heads, neurons, encoder_budget(size, sparsity, depth), even),
        whole_decoder_layers(size, depth, choice),
    )
