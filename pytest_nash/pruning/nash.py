"""The NASH shape, a narrow encoder and a shallow decoder, with a short recovery."""

from collections.abc import Sequence
from dataclasses import replace

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.effort import Effort
from pytest_nash.core.shape import Shape
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.models.families import cut
from pytest_nash.pruning.allocation import decoder_depth, encoder_budget, narrow_encoder, uniform_layers
from pytest_nash.pruning.calibration import calibrate, encode, hold_out, rows_within, select_inputs
from pytest_nash.pruning.importance import encoder_importance
from pytest_nash.pruning.refit import Example, refit
from pytest_nash.training.distil import BestDecoder, Lesson, distil


def prune(
    dense: Checkpoint,
    texts: Sequence[str],
    decoding: Decoding,
    sparsity: float,
    effort: Effort,
    decoder_layers: int | None = None,
    seed: int = 0,
) -> Checkpoint:
    """Prune a float32 model, calibrating on the leading training inputs in `texts`."""
    size = dense.size
    depth = decoder_depth(size, sparsity, decoder_layers)
    if sparsity == 0:
        return replace(dense, model=cut(dense.model, size.whole()), shape=size.whole())
    effort = effort.scaled(size.weights)
    inputs = select_inputs(dense, texts, decoding, effort)
    rows = calibrate(dense.model, inputs, decoding)

    heads, neurons = encoder_importance(dense.model, rows[: rows_within(inputs, effort.importance_tokens)], seed)
    shape = Shape(
        narrow_encoder(size, heads, neurons, encoder_budget(size, sparsity, depth)),
        tuple(map(size.decoder.whole_layer, uniform_layers(size.decoder.layers, depth))),
    )
    model = cut(dense.model, shape)

    refitted = inputs[: rows_within(inputs, effort.refit_tokens)]
    refit(dense.model, model, shape, "encoder", [Example(tokens) for tokens in refitted])
    pairs = list(zip(rows, encode(model, inputs, "encoding with the pruned model"), strict=True))
    lessons, held_out = hold_out([Lesson(m, row.prefix, row.top_tokens, row.top_probabilities) for row, m in pairs])

    best = BestDecoder(model, held_out, effort.batch)
    refit(dense.model, model, shape, "decoder", [Example(row.prefix, row.memory, memory) for row, memory in pairs])
    best.keep_if_better()
    best.restore()
    distil(model, lessons, best, effort, seed)
    return replace(dense, model=model, shape=shape)
