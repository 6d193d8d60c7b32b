"""A sublayer's weights at a wider size. The units that are added are all zeros, and so change nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pytest_nash.models.view import Sublayer


class Matrix(NamedTuple):
    """A linear layer's weight and bias."""

    weight: Tensor
    bias: Tensor | None


class Padded(NamedTuple):
    """The widened weights of a sublayer, under the names that `Sublayer` gives them."""

    inputs: list[Matrix]
    output: Matrix
    position_table: Tensor | None


def padded(sublayer: Sublayer, units: int, places: Sequence[int] | None = None) -> Padded:
    """Return a sublayer's weights on the CPU, widened with zeros to `units` heads or neurons.

    `places` gives each existing unit's index in the wider sublayer. By default the existing units come first.
    """
    unit_places = torch.tensor(range(sublayer.units) if places is None else places, dtype=torch.long)

    def widen(weight: Tensor, dim: int, unit_width: int = sublayer.unit_width) -> Tensor:
        narrow = weight.detach().cpu()
        wide_shape = list(narrow.shape)
        wide_shape[dim] = units * unit_width
        wide = narrow.new_zeros(wide_shape)
        features = unit_places[:, None] * unit_width + torch.arange(unit_width)  # [the sublayer's units, unit width]
        return wide.index_copy_(dim, features.flatten(), narrow)

    inputs = []
    for linear in sublayer.inputs:
        weight = widen(linear.weight, 0)
        bias = None if linear.bias is None else widen(linear.bias, 0)
        inputs.append(Matrix(weight, bias))

    output = sublayer.output
    output_weight = widen(output.weight, 1)
    output_bias = None if output.bias is None else output.bias.detach().cpu()

    table = sublayer.position_table
    wide_table = None if table is None else widen(table, 1, unit_width=1)
    return Padded(inputs, Matrix(output_weight, output_bias), wide_table)
