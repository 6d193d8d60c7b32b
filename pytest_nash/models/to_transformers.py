"""A pruned model as one that transformers builds from a config alone, with zeros wherever its shape is uneven."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM

from pytest_nash.core.errors import NashError
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.models.operations import family, head, stack
from pytest_nash.models.padding import padded
from pytest_nash.models.view import Stack, Sublayer

Places = dict[Sublayer, list[int]]


@torch.no_grad()
def as_stock_model(model: Any) -> Any:
    stacks = {side: stack(model, side) for side in SIDES}
    places = {sub: own for each in stacks.values() for sub, own in _head_places(each).items()}
    stock = AutoModelForSeq2SeqLM.from_config(_config(model, stacks, places)).eval().requires_grad_(False)
    for weight in stock.parameters():
        weight.zero_()
    for side, source in stacks.items():
        target = stack(stock, side)
        target.first_norm.load_state_dict(source.first_norm.state_dict())
        target.final_norm.load_state_dict(source.final_norm.state_dict())
        for own, wide in zip(source.sublayers, target.sublayers, strict=False):  # layers of zeros may follow
            _fill(wide, own, places.get(own))
    tables = (family(model.config).embeddings(each) for each in (model, stock))
    for own, wide in zip(*tables, strict=True):
        wide.load_state_dict(own.state_dict())
    _copy_head(model, stock)
    stock.generation_config = copy.deepcopy(model.generation_config)
    return stock


def _head_places(own: Stack) -> Places:
    """A stock T5 has one table of position biases, so a head must sit where that table has its column."""
    slots: dict[tuple[tuple[float, ...], int], int] = {}
    places: Places = {}
    for sub in own.sublayers:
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

    config, width = copy.deepcopy(model.config), head(model).linear.in_features
    if config.model_type == "t5":
        every = [sub for own in stacks.values() for sub in own.sublayers]
        config.d_model, config.num_heads, config.d_ff = width, widest(every, False), widest(every, True)
        config.num_decoder_layers = len(stacks["decoder"].layers)
        config.num_layers = max(len(own.layers) for own in stacks.values())  # it sizes the decoder's cache too
    elif width != config.d_model:
        raise NashError("A stock BART cannot have fewer hidden dimensions than head features. Choose another --format.")
    else:  # its heads divide the width among them, so their number stays
        for side, own in stacks.items():
            setattr(config, f"{side}_ffn_dim", widest(own.sublayers, True))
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
    own, wide = head(model), head(stock)
    if own.linear.weight is not model.get_input_embeddings().weight:
        wide.linear.weight = torch.nn.Parameter(own.linear.weight.detach().cpu().clone(), requires_grad=False)
    if own.bias is not None and wide.bias is not None:
        wide.bias.copy_(own.bias)
    for weight in stack(stock, "decoder").final_norm.parameters():  # T5's output scale follows the width
        weight.mul_(own.scale / wide.scale)
