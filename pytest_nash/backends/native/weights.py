"""A model's sublayers with their matrices fused, and laid out for the device's fastest matrix product."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pytest_nash.models.attention import Packed
from pytest_nash.models.view import Sublayer, fused_bias

PACKED_FOR_ROWS = 64  # oneDNN picks a layout by the expected batch; this one is fast from 2 rows up
# `RoughProduct` pads its input to a multiple of FEW_ROWS, or of MANY_ROWS if there are more than MANY_ROWS rows.
FEW_ROWS = 8
MANY_ROWS = 64


class Product:
    """Linear layers that read the same input, applied as one matrix product with their outputs side by side.

    The fused weight is built when it is first used. A given `bias` replaces the layers' biases.
    """

    def __init__(self, linears: Sequence[nn.Linear], bias: Tensor | None = None) -> None:
        self._weights = [linear.weight.detach() for linear in linears]
        self._bias = fused_bias(linears) if bias is None else bias
        self._dtype = self._weights[0].dtype
        on_cpu = self._weights[0].device.type == "cpu"
        # Whether the weight is "packed", which means stored in oneDNN's layout.
        self._packs = on_cpu and self._dtype == torch.float32 and torch.backends.mkldnn.is_available()

    def __call__(self, x: Tensor) -> Tensor:
        if x.dtype != self._dtype:
            x = x.to(self._dtype)
        if not self._packs:
            return nn.functional.linear(x, self._plain_weight, self._bias)
        # The last three arguments say that no activation follows the product.
        product: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, self._packed_weight, self._bias, "none", [], "")
        return product

    @cached_property
    def _plain_weight(self) -> Tensor:
        """The fused weight in torch's usual layout."""
        return self._fuse_weights()

    @cached_property
    def _packed_weight(self) -> Tensor:
        """The fused weight in oneDNN's layout."""
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(self._fuse_weights(), PACKED_FOR_ROWS)
        return packed

    def _fuse_weights(self) -> Tensor:
        """Join the layers' weights into one matrix, [outputs, inputs]."""
        return torch.cat(self._weights) if len(self._weights) > 1 else self._weights[0]


class RowProduct(Product):
    """A product for one row at a time.

    Its cost is almost all in reading the weights, so the weight is split into a slab for each CPU thread.
    """

    def __call__(self, x: Tensor) -> Tensor:
        slabs = self._slabs
        if slabs is None:
            return super().__call__(x)
        by_thread = x.view(slabs.shape[0], 1, -1)
        product = torch.bmm(by_thread, slabs).sum(0)
        return product if self._bias is None else product.add_(self._bias)

    @cached_property
    def _slabs(self) -> Tensor | None:
        """The fused weight as [threads, inputs per thread, outputs], or None where it is not to be split."""
        threads = torch.get_num_threads()
        width = self._weights[0].shape[1]
        splits_evenly = width % threads == 0
        if not self._packs or threads == 1 or not splits_evenly:
            return None
        weight = self._fuse_weights().T
        contiguous = empty(weight, *weight.shape).copy_(weight)
        return contiguous.view(threads, width // threads, -1)


class RoughProduct(Product):
    """A product that multiplies in bfloat16, but takes and returns float32."""

    def __init__(self, linears: Sequence[nn.Linear], bias: Tensor | None = None) -> None:
        super().__init__(linears, bias)
        self._packs = self._packs and torch.ops.mkldnn._is_mkldnn_bf16_supported()

    def __call__(self, x: Tensor) -> Tensor:
        if self._packs:
            # oneDNN compiles for each number of rows, which takes longer than a small product. So rows are padded.
            rows = len(x)
            multiple = MANY_ROWS if rows > MANY_ROWS else FEW_ROWS
            extra_rows = -rows % multiple
            padded = nn.functional.pad(x.bfloat16(), (0, 0, 0, extra_rows))
            rough = torch.ops.mkldnn._linear_pointwise.default(padded, self._packed_weight, None, "none", [], "")
            rough = rough[:rows]
        else:
            rough = nn.functional.linear(x.bfloat16(), self._plain_weight)
        product: Tensor = rough.float()
        return product if self._bias is None else product.add_(self._bias)

    def _fuse_weights(self) -> Tensor:
        return super()._fuse_weights().bfloat16()


class FusedSublayer:
    """A sublayer that runs in two matrix products, or in three for cross-attention."""

    def __init__(self, sublayer: Sublayer, product: type[Product] = Product) -> None:
        self.sublayer = sublayer
        self.kind = sublayer.kind
        self.units = sublayer.units
        # In cross-attention, only the queries read the stream. Keys and values read the encoder's output.
        stream_readers = sublayer.inputs[:1] if self.kind == "cross" else sublayer.inputs
        self._input = product(stream_readers)
        self._output = product([sublayer.output])
        is_for_one_row = product is RowProduct
        memory_product = Product if is_for_one_row else product  # the encoder's output has a row for each token
        self._keys_and_values = memory_product(sublayer.inputs[-2:])  # only cross-attention uses this
        self._norm = _single_call_norm(sublayer.norm) if is_for_one_row else sublayer.norm.forward

    def project_in(self, stream: Tensor) -> Tensor:
        """Apply any pre-norm, and then the matrices that read the stream.

        The result is [tokens, matrices, neurons] for an FFN, and [tokens, matrices, heads, head width] for attention.
        """
        normed = self._norm(stream) if self.sublayer.pre_norm else stream
        return self._split(self._input(normed))

    def keys_and_values(self, memory: Tensor) -> Tensor:
        """Project the encoder's output to cross-attention's keys and values: [tokens, 2, heads, head width]."""
        return self._split(self._keys_and_values(memory))

    def activate(self, projected: Tensor) -> Tensor:
        """Apply an FFN's activation and any gate to the result of `project_in`."""
        first, *gate = projected.unbind(1)
        hidden = self.sublayer.activation(first)
        return hidden * gate[0] if gate else hidden

    def project_out(self, stream: Tensor, features: Tensor | None) -> Tensor:
        """Add the projected features to the stream, and apply any post-norm.

        A sublayer with no units has no features, and adds only its output bias.
        """
        if features is not None:
            stream = stream + self._output(features)
        elif self.sublayer.output.bias is not None:
            stream = stream + self.sublayer.output.bias
        return stream if self.sublayer.pre_norm else self._norm(stream)

    def run(self, stream: Packed, memory: Packed | None) -> Packed:
        """Run the sublayer on all the tokens of each row at once, without a cache."""
        if not self.units:
            return stream.holding(self.project_out(stream.values, None))
        projected = self.project_in(stream.values)
        if self.kind == "ffn":
            return stream.holding(self.project_out(stream.values, self.activate(projected)))
        if self.kind == "cross" and memory:
            source = memory.holding(self.keys_and_values(memory.values))
        else:
            source = stream.holding(projected[:, 1:])  # axis 1 is query, key, value
        keys, values = source.values.unbind(1)
        queries = stream.holding(projected[:, 0])
        features = self.sublayer.attend(queries, source.holding(keys), source.holding(values))
        return stream.holding(self.project_out(stream.values, features))

    def _split(self, product: Tensor) -> Tensor:
        """View a fused product's columns by matrix and by unit."""
        unit_shape = (self.units,) if self.kind == "ffn" else (self.units, self.sublayer.unit_width)
        return product.view(product.shape[0], -1, *unit_shape)


def empty(like: Tensor, *shape: int) -> Tensor:
    """Return an uninitialised tensor with the precision and device of `like`."""
    if like.device.type == "cpu" and like.dtype == torch.float32:
        # numpy allocates huge pages, which are faster to fill and to read.
        return torch.from_numpy(np.empty(shape, np.float32))
    return like.new_empty(shape)


def _single_call_norm(norm: Any) -> Callable[[Tensor], Tensor]:
    """Return a function that applies the norm in one call to torch. T5's norm module makes six calls."""
    if isinstance(norm, nn.LayerNorm):
        return norm.forward
    return partial(torch.rms_norm, normalized_shape=norm.weight.shape, weight=norm.weight, eps=norm.variance_epsilon)
