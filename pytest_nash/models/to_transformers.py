"""A pruned model as one that transformers builds from a config alone, with zeros wherever its shape is uneven."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from pytest_nash.core.shape import SIDES, Side
from pytest_nash.loading.pretrained import auto_class
from pytest_nash.models.operations import architecture, head, stack
from pytest_nash.models.padding import padded
from pytest_nash.models.view import Stack, StackWidths, Sublayer

Places = dict[Sublayer, list[int]]


@torch.no_grad()
def as_stock_model(model: Any) -> Any:
    stacks = {side: stack(model, side) for side in SIDES}
    places = {sub: slots for view in stacks.values() for sub, slots in _head_places(view).items()}
    stock = (
        auto_class(model.config)
        .from_config(_config(model, stacks, places), dtype=torch.float32)
        .eval()
        .requires_grad_(False)
    )
    for weight in stock.parameters():
        weight.zero_()
    for side, source in stacks.items():
        target = stack(stock, side)
        target.first_norm.load_state_dict(source.first_norm.state_dict())
        target.final_norm.load_state_dict(source.final_norm.state_dict())
        for narrow, wide in zip(source.sublayers, target.sublayers, strict=False):  # layers of zeros may follow
            _fill(wide, narrow, places.get(narrow))
    tables = (architecture(model.config).embeddings(each) for each in (model, stock))
    for narrow, wide in zip(*tables, strict=True):
        wide.load_state_dict(narrow.state_dict())
    _copy_head(model, stock)
    stock.generation_config = copy.deepcopy(model.generation_config)
    return stock


def _head_places(view: Stack) -> Places:
    """A stock T5 has one table of position biases, so a head must sit where that table has its column."""
    slots: dict[tuple[tuple[float, ...], int], int] = {}
    places: Places = {}
    for sub in view.sublayers:
        if sub.position_table is not None:
            seen, places[sub] = Counter[tuple[float, ...]](), []
            for column in map(tuple, sub.position_table.T.tolist()):
                seen[column] += 1
                places[sub].append(slots.setdefault((column, seen[column]), len(slots)))
    return places


def _config(model: Any, stacks: dict[Side, Stack], places: Places) -> Any:
    def widest(sublayers: Sequence[Sublayer], ffn: bool) -> int:
        counts = (max(places[s]) + 1 if places.get(s) else s.units for s in sublayers if (s.kind == "ffn") == ffn)
        return max(1, *counts)

    config = copy.deepcopy(model.config)
    widths = {
        side: StackWidths(len(view.layers), widest(view.sublayers, ffn=False), widest(view.sublayers, ffn=True))
        for side, view in stacks.items()
    }
    architecture(config).fit_config(config, head(model).linear.in_features, widths)
    return config


def _fill(target: Sublayer, source: Sublayer, places: list[int] | None) -> None:
    wide = padded(source, target.units, places)
    for linear, matrix in zip((*target.inputs, target.output), (*wide.inputs, wide.output), strict=True):
        linear.weight.copy_(matrix.weight)
        if matrix.bias is not None:
            linear.bias.copy_(matrix.bias)
    target.norm.load_state_dict(source.norm.state_dict())
    if places and target.position_table is not None and wide.position_table is not None:
        target.position_table[:, places] = wide.position_table[:, places]


def _copy_head(model: Any, stock: Any) -> None:
    narrow, wide = head(model), head(stock)
    if narrow.linear.weight is not stack(model, "decoder").embedding.weight:
        wide.linear.weight = torch.nn.Parameter(narrow.linear.weight.detach().cpu().clone(), requires_grad=False)
    if narrow.bias is not None and wide.bias is not None:
        wide.bias.copy_(narrow.bias)
    for weight in stack(stock, "decoder").final_norm.parameters():  # T5's output scale follows the width
        weight.mul_(narrow.scale / wide.scale)
