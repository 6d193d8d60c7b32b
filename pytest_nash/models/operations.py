"""Operations on a model of any family, and the interface that each architecture's module provides for them."""

import copy
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from pytest_nash.core.families import family_of
from pytest_nash.core.shape import SIDES, Layer, ModelSize, Shape, Side
from pytest_nash.models.surgery import WidthParts, narrow_width
from pytest_nash.models.view import Head, Stack, StackWidths


class Architecture(Protocol):
    """The functions that each module in `architectures/` defines."""

    def size(self, config: Any) -> ModelSize:
        """Return the sizes of the dense model that a config describes."""

    def max_positions(self, config: Any) -> int | None:
        """Return the most tokens that a row of text may have, or None if there is no limit."""

    def stays_float32(self, name: str) -> bool:
        """Return whether the named weight must stay in float32, because its output would overflow float16."""

    def head(self, model: Any) -> Head:
        """Return a view of the output projection."""

    def embeddings(self, model: Any) -> list[nn.Module]:
        """Return the modules that turn tokens, positions or audio into hidden states."""

    def stack(self, model: Any, side: Side) -> Stack:
        """Return a view of the encoder or the decoder."""

    def cut(self, model: Any, side: Side, layers: Sequence[Layer]) -> None:
        """Cut one stack down to the given layers, heads and neurons, in place."""

    def finish_loading(self, model: Any) -> None:
        """Rebuild the tensors that a saved model does not store."""

    def generate_arguments(self, model: Any) -> dict[str, Any]:
        """Return any extra arguments that transformers' `generate` needs for this model."""

    def fit_config(self, config: Any, width: int, stacks: Mapping[Side, StackWidths]) -> None:
        """Make a stock config just large enough to hold a pruned model."""

    def saved_config(self, config: Any) -> dict[str, Any]:
        """Return the entries to correct in a config.json that transformers has written."""


def architecture(config: Any) -> Architecture:
    """Return the module in `architectures/` that handles a config's family."""
    name = family_of(config).architecture
    module: Any = import_module(f"pytest_nash.models.architectures.{name}")
    return module  # type: ignore[no-any-return]


def stack(model: Any, side: Side) -> Stack:
    """Return a view of the model's encoder or decoder."""
    return architecture(model.config).stack(model, side)


def head(model: Any) -> Head:
    """Return a view of the model's output projection."""
    return architecture(model.config).head(model)


def width_parts(model: Any) -> WidthParts:
    """Return the parts of the model whose sizes depend on its number of hidden dimensions."""
    stacks = [stack(model, side) for side in SIDES]
    embeddings = architecture(model.config).embeddings(model)
    return WidthParts(stacks, tables=[*embeddings, head(model).linear])


def logits(model: Any, hidden: Tensor) -> Tensor:
    """Apply the model's output projection to the decoder's output."""
    return head(model)(hidden)


def sharing_weights(model: Any) -> dict[int, Any]:
    """Return a memo with which `copy.deepcopy` makes new modules around the model's existing weights."""
    return {id(weight): weight for weight in model.parameters()}


def cut(dense: Any, shape: Shape, share: bool = False) -> Any:
    """Return a copy of the dense model with the smaller matrices and fewer layers of `shape`.

    With `share`, the copy shares the weights that are not cut with the dense model.
    """
    model = copy.deepcopy(dense, sharing_weights(dense))  # shared at first, so dropped weights are never copied
    for side in SIDES:
        architecture(model.config).cut(model, side, shape.layers(side))
    if shape.hidden is not None:
        narrow_width(width_parts(model), shape.hidden)
    if not share:
        # The weights that were cut are new already, so only the others are copied.
        dense_weights = set(dense.parameters())
        new_weights = {id(weight): weight for weight in model.parameters() if weight not in dense_weights}
        model = copy.deepcopy(model, new_weights)
    return model.eval()


def cast(model: Any, dtype: torch.dtype) -> Any:
    """Return a copy of a float32 model in another precision, or the model itself if `dtype` is float32.

    Unlike `.half()`, a cast to float16 leaves in float32 the weights whose outputs would overflow.
    """
    if dtype == torch.float32:
        return model

    def convert(name: str, tensor: Tensor) -> Tensor:
        overflows = dtype == torch.float16 and architecture(model.config).stays_float32(name)
        new_dtype = dtype if tensor.is_floating_point() and not overflows else tensor.dtype
        values = tensor.detach().to(new_dtype, copy=True)
        if isinstance(tensor, nn.Parameter):
            return nn.Parameter(values, tensor.requires_grad)
        return values

    tensors = (*model.named_parameters(), *model.named_buffers())
    replacements = {id(tensor): convert(name, tensor) for name, tensor in tensors}
    return copy.deepcopy(model, replacements)
