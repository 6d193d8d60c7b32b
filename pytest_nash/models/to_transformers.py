"""Converting a pruned model to a stock model, which transformers can build from a config alone.

A stock model's layers are all the same size, so narrower layers are padded with zeros.
"""

import copy
from collections import Counter
from typing import Any

import torch

from pytest_nash.core.shape import SIDES, Side
from pytest_nash.loading.pretrained import auto_class
from pytest_nash.models.operations import architecture, head, stack
from pytest_nash.models.padding import padded
from pytest_nash.models.view import Stack, StackWidths, Sublayer

Places = dict[Sublayer, list[int]]  # for each head of a pruned sublayer, its index in the stock sublayer
Column = tuple[float, ...]  # one head's position biases


@torch.no_grad()
def as_stock_model(model: Any) -> Any:
    """Return a stock transformers model on the CPU that computes what the pruned model does."""
    stacks = {side: stack(model, side) for side in SIDES}
    places: Places = {}
    for view in stacks.values():
        places |= _head_places(view)
    stock = auto_class(model.config).from_config(_config(model, stacks, places), dtype=torch.float32)
    stock.eval().requires_grad_(False)
    for weight in stock.parameters():
        weight.zero_()
    for side, source in stacks.items():
        _copy_stack(source, stack(stock, side), places)
    _copy_embeddings(model, stock)
    _copy_head(model, stock)
    stock.generation_config = copy.deepcopy(model.generation_config)
    return stock


def _head_places(view: Stack) -> Places:
    """Choose a place in the stock model for each head that has position biases.

    A stock T5 has one table of position biases per stack, so a head must sit where that table has its column. Heads of
    different sublayers share a place if their columns are equal.
    """
    taken_places: dict[tuple[Column, int], int] = {}  # by a column and the number of its occurrence in a sublayer
    places: Places = {}
    for sublayer in view.sublayers:
        if sublayer.position_table is None:
            continue
        places[sublayer] = []
        occurrences: Counter[Column] = Counter()  # equal columns within one sublayer need a place each
        for biases in sublayer.position_table.T.tolist():
            column = tuple(biases)
            occurrences[column] += 1
            next_free_place = len(taken_places)
            place = taken_places.setdefault((column, occurrences[column]), next_free_place)
            places[sublayer].append(place)
    return places


def _config(model: Any, stacks: dict[Side, Stack], places: Places) -> Any:
    """Return a stock config that is just large enough to hold the pruned model."""
    config = copy.deepcopy(model.config)
    widths = {side: _stack_widths(view, places) for side, view in stacks.items()}
    width = head(model).linear.in_features
    architecture(config).fit_config(config, width, widths)
    return config


def _stack_widths(view: Stack, places: Places) -> StackWidths:
    """Return the sizes that a stock stack needs to hold a pruned stack: at least one head and one neuron."""
    heads = 1
    neurons = 1
    for sublayer in view.sublayers:
        head_places = places.get(sublayer)
        needed = max(head_places) + 1 if head_places else sublayer.units
        if sublayer.kind == "ffn":
            neurons = max(neurons, needed)
        else:
            heads = max(heads, needed)
    return StackWidths(len(view.layers), heads, neurons)


def _copy_stack(source: Stack, target: Stack, places: Places) -> None:
    """Copy a pruned stack's norms and sublayers into a stock stack. Extra stock layers stay zero."""
    target.first_norm.load_state_dict(source.first_norm.state_dict())
    target.final_norm.load_state_dict(source.final_norm.state_dict())
    for narrow, wide in zip(source.sublayers, target.sublayers, strict=False):
        _copy_sublayer(narrow, wide, places.get(narrow))


def _copy_sublayer(source: Sublayer, target: Sublayer, places: list[int] | None) -> None:
    """Copy a pruned sublayer's weights into a stock sublayer, with zeros for the units that it lacks."""
    wide = padded(source, target.units, places)
    linears = (*target.inputs, target.output)
    matrices = (*wide.inputs, wide.output)
    for linear, matrix in zip(linears, matrices, strict=True):
        linear.weight.copy_(matrix.weight)
        if matrix.bias is not None:
            linear.bias.copy_(matrix.bias)
    target.norm.load_state_dict(source.norm.state_dict())
    if places and target.position_table is not None and wide.position_table is not None:
        target.position_table[:, places] = wide.position_table[:, places]


def _copy_embeddings(model: Any, stock: Any) -> None:
    embeddings = architecture(model.config).embeddings
    for source, target in zip(embeddings(model), embeddings(stock), strict=True):
        target.load_state_dict(source.state_dict())


def _copy_head(model: Any, stock: Any) -> None:
    """Copy the output projection. A weight that is tied to the embedding was copied with the embedding."""
    source = head(model)
    target = head(stock)
    is_tied = source.linear.weight is stack(model, "decoder").embedding.weight
    if not is_tied:
        target.linear.weight = torch.nn.Parameter(source.linear.weight.detach().cpu().clone(), requires_grad=False)
    if source.bias is not None and target.bias is not None:
        target.bias.copy_(source.bias)
    # A stock T5's output scale follows its width, so the final norm makes up any difference.
    for weight in stack(stock, "decoder").final_norm.parameters():
        weight.mul_(source.scale / target.scale)
