"""A model's sublayers with their matrices fused, and laid out for the device's fastest product."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pytest_nash.models.attention import Packed
from pytest_nash.models.view import Sublayer, fused_bias

PACKED_FOR_ROWS = 64  # oneDNN picks a layout by the expected batch; this one is fast from 2 rows up
FEW_ROWS, MANY_ROWS = 8, 64  # a rough product pads its rows to a multiple of one of these


class Product:
    """Linear layers of one input, side by side. A layout is built when first used."""

    def __init__(self, linears: Sequence[nn.Linear], bias: Tensor | None = None) -> None:
        self._weights = [linear.weight.detach() for linear in linears]
        self._bias = fused_bias(linears) if bias is None else bias
        self._dtype = self._weights[0].dtype
        on_cpu = self._weights[0].device.type == "cpu"
        self._packs = on_cpu and self._dtype == torch.float32 and torch.backends.mkldnn.is_available()

    def __call__(self, x: Tensor) -> Tensor:
        if x.dtype != self._dtype:
            x = x.to(self._dtype)
        if not self._packs:
            return nn.functional.linear(x, self._plain, self._bias)
        product: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self._packed, self._bias, "none", [], "")
        return product

    @cached_property
    def _plain(self) -> Tensor:
        return self._fused()

    @cached_property
    def _packed(self) -> Tensor:
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self._fused(), PACKED_FOR_ROWS)
        return packed

    def _fused(self) -> Tensor:
        return torch.cat(self._weights) if len(self._weights) > 1 else self._weights[0]


class RowProduct(Product):
    """For one row at a time, where reading the weights is all the cost: each CPU thread reads one slab of them."""

    def __call__(self, x: Tensor) -> Tensor:
        if (slabs := self._slabs) is None:
            return super().__call__(x)
        product = torch.bmm(x.view(slabs.shape[0], 1, -1), slabs).sum(0)
        return product if self._bias is None else product.add_(self._bias)

    @cached_property
    def _slabs(self) -> Tensor | None:
        """[threads, inputs per thread, outputs]"""
        threads, width = torch.get_num_threads(), self._weights[0].shape[1]
        if not self._packs or threads == 1 or width % threads:
            return None
        weight = self._fused().T
        return empty(weight, *weight.shape).copy_(weight).view(threads, width // threads, -1)


class RoughProduct(Product):
    """Multiplies in bfloat16, between float32 inputs and results."""

    def __init__(self, linears: Sequence[nn.Linear], bias: Tensor | None = None) -> None:
        super().__init__(linears, bias)
        self._packs = self._packs and torch.ops.mkldnn._is_mkldnn_bf16_supported()

    def __call__(self, x: Tensor) -> Tensor:
        if self._packs:  # oneDNN compiles for each number of rows, which takes longer than a small product
            padded = nn.functional.pad(
                x.bfloat16(), (0, 0, 0, -len(x) % (MANY_ROWS if len(x) > MANY_ROWS else FEW_ROWS))
            )
            rough = torch.ops.mkldnn._linear_pointwise.default(padded, self._packed, None, "none", [], "")[: len(x)]
        else:
            rough = nn.functional.linear(x.bfloat16(), self._plain)
        product: Tensor = rough.float()
        return product if self._bias is None else product.add_(self._bias)

    def _fused(self) -> Tensor:
        return super()._fused().bfloat16()


class Fused:
    """A sublayer in two or three matrix products."""

    def __init__(self, sublayer: Sublayer, product: type[Product] = Product) -> None:
        self.sublayer, self.kind, self.units = sublayer, sublayer.kind, sublayer.units
        per_step = sublayer.inputs[:1] if self.kind == "cross" else sublayer.inputs
        self._first, self._output = product(per_step), product([sublayer.output])
        self._keys_and_values = (Product if product is RowProduct else product)(sublayer.inputs[-2:])
        self._norm = _in_one_call(sublayer.norm) if product is RowProduct else sublayer.norm.forward

    def enter(self, stream: Tensor) -> Tensor:
        """[tokens, matrices, neurons] for an FFN, and [tokens, matrices, heads, head width] for attention."""
        return self._split(self._first(self._norm(stream) if self.sublayer.pre_norm else stream))

    def keys_and_values(self, memory: Tensor) -> Tensor:
        return self._split(self._keys_and_values(memory))

    def activate(self, entered: Tensor) -> Tensor:
        first, *gate = entered.unbind(1)
        hidden = self.sublayer.activation(first)
        return hidden * gate[0] if gate else hidden

    def leave(self, stream: Tensor, features: Tensor | None) -> Tensor:
        """With no features, only the output's bias is left of the sublayer."""
        if features is not None:
            stream = stream + self._output(features)
        elif self.sublayer.output.bias is not None:
            stream = stream + self.sublayer.output.bias
        return stream if self.sublayer.pre_norm else self._norm(stream)

    def run(self, stream: Packed, memory: Packed | None) -> Packed:
        """On whole rows."""
        if not self.units:
            return stream.holding(self.leave(stream.values, None))
        entered = self.enter(stream.values)
        if self.kind == "ffn":
            return stream.holding(self.leave(stream.values, self.activate(entered)))
        source = stream.holding(entered[:, 1:])
        if self.kind == "cross" and memory:
            source = memory.holding(self.keys_and_values(memory.values))
        keys, values = map(source.holding, source.values.unbind(1))
        features = self.sublayer.attend(stream.holding(entered[:, 0]), keys, values)
        return stream.holding(self.leave(stream.values, features))

    def _split(self, product: Tensor) -> Tensor:
        unit = (self.units,) if self.kind == "ffn" else (self.units, self.sublayer.unit_width)
        return product.view(product.shape[0], -1, *unit)


def empty(like: Tensor, *shape: int) -> Tensor:
    if like.device.type == "cpu" and like.dtype == torch.float32:
        return torch.from_numpy(np.empty(shape, np.float32))  # in huge pages, which are faster to fill and to read
    return like.new_empty(shape)


def _in_one_call(norm: Any) -> Callable[[Tensor], Tensor]:
    """T5's own norm takes six."""
    if isinstance(norm, nn.LayerNorm):
        return norm.forward
    return partial(torch.rms_norm, normalized_shape=norm.weight.shape, weight=norm.weight, eps=norm.variance_epsilon)
