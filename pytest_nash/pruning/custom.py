"""A project's own method: it chooses a shape, which is checked, and then recovered like any other."""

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
from pytest_nash.pruning.importance import importance
from pytest_nash.pruning.nash_shape import TOLERANCE
from pytest_nash.pruning.recovery import recover
from pytest_nash.pruning.request import PruneRequest


class CustomMethod:
    """`cached` stands in front of the importance, as a method is asked for its shape in every run."""

    def __init__(self, request: PruneRequest, cached: Callable[[Callable[[], UnitScores]], UnitScores]) -> None:
        self._request, self._cached = request, cached
        self._effort = effort_for(request.dense, request.effort)

    def shape(self, method: Callable[[Request], Any]) -> Shape:
        request, dense, title = self._request, self._request.dense, f"the method '{self._request.recipe.method}'"
        assert request.sparsity is not None
        parts = request.texts(), lambda: self._cached(self._importance), self._spend
        before = dense.fingerprint()
        chosen = call(title, method, Request(dense.model, dense.tokenizer, dense.size, request.sparsity, *parts))
        if dense.fingerprint() != before:
            raise NashError(f"{title} changed the dense model. Have it work on a copy.")
        try:
            shape = _checked(chosen, dense.size)
        except (ValueError, TypeError, AttributeError) as error:
            raise NashError(f"{title} returned no usable shape: {error}. Mend that function.") from None
        if abs((achieved := dense.size.sparsity(shape)) - request.sparsity) > TOLERANCE:
            raise NashError(
                f"{title} chose a shape of sparsity {achieved:.3f}, not {request.sparsity:g}. "
                f"Pass --sparsity={achieved:.3f}, or let `request.spend` meet the budget."
            )
        if request.recipe.even_heads and not shape.has_even_heads:
            raise NashError(f"{title} chose uneven heads. Use `request.spend`, or leave out --nash-heads=even.")
        return shape

    def recovered(self, shape: Shape) -> Checkpoint:
        return recover(self._request.dense, shape, self._rows, self._request.decoding, self._effort, seed=0)

    @cached_property
    def _rows(self) -> list[CalibrationRow]:
        dense, decoding = self._request.dense, self._request.decoding
        inputs = select_inputs(dense, self._request.texts(), decoding, self._effort)
        return calibrate(dense.model, inputs, decoding, self._effort.exact_tokens)

    def _importance(self) -> UnitScores:
        found = importance(self._request.dense.model, leading(self._rows, self._effort.importance_tokens), seed=0)
        flat = {side: [units.tolist() for units in found[side]] for side in SIDES}
        return {s: [flat[s][i : i + SLOTS[s]] for i in range(0, len(flat[s]), SLOTS[s])] for s in SIDES}

    def _spend(self, scores: UnitScores) -> Shape:
        size = self._request.dense.size
        flat = {s: [torch.as_tensor(units).double().cpu() for layer in scores[s] for units in layer] for s in SIDES}
        for side, of_side in flat.items():
            wanted = [(len(units),) for layer in size.whole().layers(side) for units in layer.kept]
            if [units.shape for units in of_side] != wanted or not all(
                u.isfinite().all() and u.min() >= 0 for u in of_side
            ):
                raise ValueError(f"give every head and neuron of the {side} a score of 0 or more")
        by_weights = _priced_by_weights(size)
        allowed = greedy_shape.budget(size, by_weights, self._request.recipe.goal)
        return greedy_shape.choose_shape(size, flat, by_weights, allowed, self._request.recipe.even_heads)


def _priced_by_weights(size: ModelSize) -> LatencyTable:
    def of(side: Side) -> StackLatency:
        return StackLatency(0, (0,) * SLOTS[side], getattr(size, side).unit_weights)

    return LatencyTable(0, *map(of, SIDES))


def _checked(shape: Any, size: ModelSize) -> Shape:
    """With plain, sorted indices, whether they came as lists, ranges or tensors."""
    if not isinstance(shape, Shape):
        raise TypeError(f"it is a {type(shape).__name__}, not a pytest_nash.Shape")
    if shape.hidden is not None:
        raise ValueError("only `cofi` narrows the hidden dimension")

    def indices(given: Sequence[Any], count: int, what: str) -> tuple[int, ...]:
        found = sorted(map(index, given))
        if len(set(found)) < len(found) or not all(0 <= each < count for each in found):
            raise ValueError(f"{what} must be distinct numbers from 0 to {count - 1}")
        return tuple(found)

    def layers(side: Side) -> tuple[Layer, ...]:
        whole, given = size.whole().layers(side), {index(layer.source): layer for layer in shape.layers(side)}
        sources = indices([layer.source for layer in shape.layers(side)], len(whole), f"the {side}'s layers")
        if not sources or any(len(layer.kept) != SLOTS[side] for layer in given.values()):
            raise ValueError(f"the {side} needs a layer at least, each with {SLOTS[side]} lists of units")
        counts, what = list(map(len, whole[0].kept)), f"the units of a sublayer of the {side}"
        return tuple(
            Layer(i, tuple(indices(units, count, what) for units, count in zip(given[i].kept, counts, strict=True)))
            for i in sources
        )

    return Shape(layers("encoder"), layers("decoder"))
