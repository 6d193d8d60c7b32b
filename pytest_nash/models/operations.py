"""What can be done with a model of any family, and what its architecture's module must provide for that."""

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
    def size(self, config: Any) -> ModelSize: ...
    def max_positions(self, config: Any) -> int | None: ...
    def stays_float32(self, name: str) -> bool: ...
    def head(self, model: Any) -> Head: ...
    def embeddings(self, model: Any) -> list[nn.Module]: ...
    def stack(self, model: Any, side: Side) -> Stack: ...
    def cut(self, model: Any, side: Side, layers: Sequence[Layer]) -> None: ...
    def finish_loading(self, model: Any) -> None: ...
    def generate_arguments(self, model: Any) -> dict[str, Any]: ...
    def fit_config(self, config: Any, width: int, stacks: Mapping[Side, StackWidths]) -> None: ...
    def saved_config(self, config: Any) -> dict[str, Any]: ...


def architecture(config: Any) -> Architecture:
    module: Any = import_module(f"pytest_nash.models.architectures.{family_of(config).architecture}")
    return module  # type: ignore[no-any-return]


def stack(model: Any, side: Side) -> Stack:
    return architecture(model.config).stack(model, side)


def head(model: Any) -> Head:
    return architecture(model.config).head(model)


def width_parts(model: Any) -> WidthParts:
    return WidthParts(
        [stack(model, side) for side in SIDES], [*architecture(model.config).embeddings(model), head(model).linear]
    )


def logits(model: Any, hidden: Tensor) -> Tensor:
    return head(model)(hidden)


def sharing_weights(model: Any) -> dict[int, Any]:
    """For `deepcopy`: the copy gets modules of its own around the same tensors."""
    return {id(weight): weight for weight in model.parameters()}


def cut(dense: Any, shape: Shape, share: bool = False) -> Any:
    """A copy of the model with smaller matrices and fewer layers. It may share the weights that are not cut."""
    model = copy.deepcopy(dense, sharing_weights(dense))  # so that what is dropped is never copied
    for side in SIDES:
        architecture(model.config).cut(model, side, shape.layers(side))
    if shape.hidden is not None:
        narrow_width(width_parts(model), shape.hidden)
    if not share:
        borrowed = set(dense.parameters())
        model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters() if weight not in borrowed})
    return model.eval()


def cast(model: Any, dtype: torch.dtype) -> Any:
    """A float32 model in another precision. Unlike `.half()`, this spares the weights that overflow."""
    if dtype == torch.float32:
        return model

    def converted(name: str, tensor: Tensor) -> Tensor:
        spared = dtype == torch.float16 and architecture(model.config).stays_float32(name)
        values = tensor.detach().to(dtype if tensor.is_floating_point() and not spared else tensor.dtype, copy=True)
        return nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values

    tensors = (*model.named_parameters(), *model.named_buffers())
    return copy.deepcopy(model, {id(tensor): converted(name, tensor) for name, tensor in tensors})
