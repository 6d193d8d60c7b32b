"""The `nash` method: a narrow encoder and a shallow decoder, with a short recovery or with the paper's training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.model import TextOrClip
from pytest_nash.core.progress import say
from pytest_nash.core.recipe import Recipe
from pytest_nash.core.shape import SIDES, Layer, ModelSize, Shape, Side
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.operations import cut
from pytest_nash.pruning import learned_masks
from pytest_nash.pruning.calibration import calibrate, effort_for, leading, select_inputs
from pytest_nash.pruning.importance import Importance, importance
from pytest_nash.pruning.nash_shape import decoder_depth, narrow_encoder, spread_decoder_layers, whole_decoder_layers
from pytest_nash.pruning.recovery import recover
from pytest_nash.pruning.references import with_references
from pytest_nash.pruning.request import PruneRequest
from pytest_nash.training.finetune import TrainingRun


def make(request: PruneRequest) -> Checkpoint:
    """Prune the request's dense model by the `nash` method."""
    dense = request.dense
    recipe = request.recipe
    sparsity = request.sparsity
    assert sparsity is not None
    choice = recipe.layer_choice or "uniform"
    if request.learns_masks:
        depth = decoder_depth(dense.size, sparsity, recipe.decoder_layers, paper=True)
        say(f"  keeping {depth} of {dense.size.decoder.layers} decoder layers")
        return learn(request.training_run(), sparsity, depth, choice)
    return prune(
        dense,
        request.texts(),
        request.decoding,
        sparsity,
        request.effort,
        decoder_layers=recipe.decoder_layers,
        choice=choice,
        even=recipe.even_heads,
        references=request.references(),
    )


def prune(
    dense: Checkpoint,
    texts: Sequence[TextOrClip],
    decoding: Decoding,
    sparsity: float,
    effort: Effort,
    decoder_layers: int | None = None,
    seed: int = 0,
    choice: str = "uniform",
    even: bool = False,
    references: Mapping[TextOrClip, str] | None = None,
) -> Checkpoint:
    """Return a pruned copy of a float32 model, calibrated on the leading training inputs in `texts`.

    `choice` says which decoder layers stay: "uniform" (evenly spaced), "lowest" or "highest".
    With `even`, all the encoder's layers keep the same number of heads.
    `references` has the right output of some of the texts, for recovery to learn from.
    """
    size = dense.size
    decoder = _decoder(size, sparsity, decoder_layers, choice)
    if sparsity == 0:
        return replace(dense, model=cut(dense.model, size.whole()), shape=size.whole())
    say(f"  keeping {len(decoder)} of {size.decoder.layers} decoder layers")
    effort = effort_for(dense, effort)
    inputs = select_inputs(dense, texts, decoding, effort)
    rows = calibrate(dense.model, inputs, decoding, effort.exact_tokens)
    rows = with_references(rows, texts, references or {})
    # The decoder's units are scored only if its layers are to be merged.
    scored_sides: Sequence[Side] = SIDES if _is_merged(size, decoder, choice) else ["encoder"]
    scores = importance(dense.model, leading(rows, effort.importance_tokens), seed, scored_sides)
    shape = choose_shape(size, scores, sparsity, decoder_layers, choice, even)
    return recover(dense, shape, rows, decoding, effort, seed, merge_by=scores.get("decoder"))


def merges(size: ModelSize, recipe: Recipe, sparsity: float | None) -> bool:
    """Return whether a recipe that learns no masks merges decoder layers, at this sparsity of the whole model."""
    if recipe.method != "nash" or not sparsity:
        return False
    choice = recipe.layer_choice or "uniform"
    return _is_merged(size, _decoder(size, sparsity, recipe.decoder_layers, choice), choice)


def _is_merged(size: ModelSize, decoder: Sequence[Layer], choice: str) -> bool:
    return choice == "uniform" and len(decoder) < size.decoder.layers


def learn(training_run: TrainingRun, sparsity: float, depth: int, choice: str = "uniform") -> Checkpoint:
    """Prune as the paper does: keep `depth` whole decoder layers, and learn masks on the encoder's units."""
    size = training_run.dense.size
    start = replace(size.whole(), decoder=whole_decoder_layers(size, depth, choice))
    return learned_masks.prune(training_run, start, sparsity, everything=False)


def choose_shape(
    size: ModelSize,
    scores: Importance,
    sparsity: float,
    decoder_layers: int | None = None,
    choice: str = "uniform",
    even: bool = False,
) -> Shape:
    """Choose the decoder's layers, and spend the weights that are left on the encoder's most important units."""
    decoder = _decoder(size, sparsity, decoder_layers, choice)
    # The encoder's sublayers alternate: attention, FFN, attention, and so on.
    head_scores = torch.stack(scores["encoder"][0::2])
    neuron_scores = torch.stack(scores["encoder"][1::2])
    budget = (1 - sparsity) * size.weights - size.decoder.kept_weights(decoder)
    encoder = narrow_encoder(size, head_scores, neuron_scores, budget, even)
    return Shape(encoder, decoder)


def _decoder(size: ModelSize, sparsity: float, layers: int | None, choice: str) -> tuple[Layer, ...]:
    """Return the decoder layers to keep. FFNs are narrowed only if `layers` is None and `choice` is "uniform"."""
    depth = decoder_depth(size, sparsity, layers)
    if layers is None and choice == "uniform":
        return spread_decoder_layers(size, depth)
    return whole_decoder_layers(size, depth, choice)
