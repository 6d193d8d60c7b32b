"""Pruning by a project's own method. The method chooses a shape, which is checked, cut and recovered as usual."""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import index
from typing import Any

import torch

from pytest_nash.core.errors import NashError
from pytest_nash.core.hooks import Request, UnitScores, call
from pytest_nash.core.latency_table import SLOTS, LatencyTable, StackLatency
from pytest_nash.core.shape import SIDES, Layer, ModelSize, Shape, Side
from pytest_nash.models.checkpoint import Checkpoint
from pytest_nash.pruning import greedy_shape
from pytest_nash.pruning.calibration import CalibrationRow, calibrate, effort_for, leading, select_inputs
from pytest_nash.pruning.importance import Importance, importance
from pytest_nash.pruning.nash_shape import TOLERANCE
from pytest_nash.pruning.recovery import recover
from pytest_nash.pruning.references import with_references
from pytest_nash.pruning.request import PruneRequest


class CustomMethod:
    """The two steps of pruning by a project's method: asking it for a shape, and recovering from the cut.

    A method is asked for its shape in every run, so the importance scores are cached. `cached(measure)` returns the
    stored scores, and calls `measure` if there are none.
    """

    def __init__(self, request: PruneRequest, cached: Callable[[Callable[[], UnitScores]], UnitScores]) -> None:
        self._request = request
        self._cached = cached
        self._effort = effort_for(request.dense, request.effort)

    def shape(self, method: Callable[[Request], Any]) -> Shape:
        """Ask the project's method for a shape, and return it.

        Raise if the method changes the dense model, or if the shape is invalid or does not meet the request.
        """
        request = self._request
        dense = request.dense
        title = f"the method '{request.recipe.method}'"
        assert request.sparsity is not None
        texts = request.texts()
        fingerprint = dense.fingerprint()
        method_request = Request(
            model=dense.model,
            tokenizer=dense.tokenizer,
            size=dense.size,
            sparsity=request.sparsity,
            texts=texts,
            importance=lambda: self._cached(self._importance),
            spend=self._spend,
        )
        chosen = call(title, method, method_request)
        if dense.fingerprint() != fingerprint:
            raise NashError(f"{title} changed the dense model. Have it work on a copy.")
        try:
            shape = _checked(chosen, dense.size)
        except (ValueError, TypeError, AttributeError) as error:
            raise NashError(f"{title} returned no usable shape: {error}. Mend that function.") from None
        achieved = dense.size.sparsity(shape)
        if abs(achieved - request.sparsity) > TOLERANCE:
            raise NashError(
                f"{title} chose a shape of sparsity {achieved:.3f}, not {request.sparsity:g}. "
                f"Pass --sparsity={achieved:.3f}, or let `request.spend` meet the budget."
            )
        if request.recipe.even_heads and not shape.has_even_heads:
            raise NashError(f"{title} chose uneven heads. Use `request.spend`, or leave out --nash-heads=even.")
        return shape

    def recovered(self, shape: Shape) -> Checkpoint:
        """Cut a copy of the dense model to the shape, and return it after refitting and distilling."""
        request = self._request
        rows = with_references(self._rows, request.texts(), request.references())
        return recover(request.dense, shape, rows, request.decoding, self._effort, seed=0)

    @cached_property
    def _rows(self) -> list[CalibrationRow]:
        dense = self._request.dense
        decoding = self._request.decoding
        inputs = select_inputs(dense, self._request.texts(), decoding, self._effort)
        return calibrate(dense.model, inputs, decoding, self._effort.exact_tokens)

    def _importance(self) -> UnitScores:
        """Measure every unit's importance, and return it as plain lists: by side, layer, sublayer and unit."""
        rows = leading(self._rows, self._effort.importance_tokens)
        measured = importance(self._request.dense.model, rows, seed=0)
        scores = {}
        for side in SIDES:
            by_sublayer = [units.tolist() for units in measured[side]]
            per_layer = SLOTS[side]
            scores[side] = [by_sublayer[start : start + per_layer] for start in range(0, len(by_sublayer), per_layer)]
        return scores

    def _spend(self, scores: UnitScores) -> Shape:
        """Return the shape of the requested sparsity whose units score most per weight."""
        size = self._request.dense.size
        recipe = self._request.recipe
        by_sublayer: Importance = {}
        for side in SIDES:
            by_sublayer[side] = [torch.as_tensor(units).double().cpu() for layer in scores[side] for units in layer]
        for side in SIDES:
            _check_scores(by_sublayer[side], size, side)
        table = _priced_by_weights(size)
        allowed = greedy_shape.budget(size, table, recipe.goal)
        return greedy_shape.choose_shape(size, by_sublayer, table, allowed, recipe.even_heads)


def _check_scores(by_sublayer: Sequence[torch.Tensor], size: ModelSize, side: Side) -> None:
    """Raise unless every unit of the stack has one finite score of 0 or more."""
    wanted_shapes = [(len(units),) for layer in size.whole().layers(side) for units in layer.kept]
    given_shapes = [scores.shape for scores in by_sublayer]
    is_complete = given_shapes == wanted_shapes
    if not is_complete or not all(scores.isfinite().all() and scores.min() >= 0 for scores in by_sublayer):
        raise ValueError(f"give every head and neuron of the {side} a score of 0 or more")


def _priced_by_weights(size: ModelSize) -> LatencyTable:
    """Return a latency table in which a unit costs its number of weights, and nothing else costs anything."""

    def stack_prices(side: Side) -> StackLatency:
        return StackLatency(layer=0, fixed=(0,) * SLOTS[side], unit=getattr(size, side).unit_weights)

    return LatencyTable(0, stack_prices("encoder"), stack_prices("decoder"))


def _checked(shape: Any, size: ModelSize) -> Shape:
    """Validate a method's shape, and return it with plain, sorted indices in place of any lists, ranges or tensors."""
    if not isinstance(shape, Shape):
        raise TypeError(f"it is a {type(shape).__name__}, not a pytest_nash.Shape")
    if shape.hidden is not None:
        raise ValueError("only `cofi` narrows the hidden dimension")
    return Shape(_checked_layers(shape, size, "encoder"), _checked_layers(shape, size, "decoder"))


def _checked_layers(shape: Shape, size: ModelSize, side: Side) -> tuple[Layer, ...]:
    """Validate one stack's layers, and return them in order with plain, sorted indices."""
    dense_layers = size.whole().layers(side)
    by_source = {index(layer.source): layer for layer in shape.layers(side)}
    given_sources = [layer.source for layer in shape.layers(side)]
    sources = _checked_indices(given_sources, len(dense_layers), f"the {side}'s layers")
    if not sources or any(len(layer.kept) != SLOTS[side] for layer in by_source.values()):
        raise ValueError(f"the {side} needs a layer at least, each with {SLOTS[side]} lists of units")

    unit_counts = [len(units) for units in dense_layers[0].kept]
    layers = []
    for source in sources:
        kept = [
            _checked_indices(units, count, f"the units of a sublayer of the {side}")
            for units, count in zip(by_source[source].kept, unit_counts, strict=True)
        ]
        layers.append(Layer(source, tuple(kept)))
    return tuple(layers)


def _checked_indices(given: Sequence[Any], count: int, what: str) -> tuple[int, ...]:
    """Return the indices as sorted integers. Raise unless they are distinct and from 0 to `count - 1`."""
    indices = sorted(index(value) for value in given)
    has_repeats = len(set(indices)) < len(indices)
    if has_repeats or not all(0 <= number < count for number in indices):
        raise ValueError(f"{what} must be distinct numbers from 0 to {count - 1}")
    return tuple(indices)
