"""A sublayer's weights at a wider size. The units that are added are all zeros, and so change nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pytest_nash.models.view import Sublayer


class Matrix(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class Padded(NamedTuple):
    inputs: list[Matrix]
    output: Matrix
    position_table: Tensor | None


def padded(sublayer: Sublayer, units: int, places: Sequence[int] | None = None) -> Padded:
    """`places` says where each of its own units goes. By default they come first."""
    slots = torch.tensor(range(sublayer.units) if places is None else places, dtype=torch.long)

    def spread(weight: Tensor, dim: int, width: int = sublayer.unit_width) -> Tensor:
        narrow = weight.detach().cpu()
        wide = narrow.new_zeros(*narrow.shape[:dim], units * width, *narrow.shape[dim + 1 :])
        return wide.index_copy_(dim, (slots[:, None] * width + torch.arange(width)).flatten(), narrow)

    output, table = sublayer.output, sublayer.position_table
    return Padded(
        [
            Matrix(spread(linear.weight, 0), None if linear.bias is None else spread(linear.bias, 0))
            for linear in sublayer.inputs
        ],
        Matrix(spread(output.weight, 1), None if output.bias is None else output.bias.detach().cpu()),
        None if table is None else spread(table, 1, 1),
    )
