"""The interface that a model family's module provides, and the operations built on it."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from pytest_nash.core.shape import SIDES, Layer, ModelSize, Shape, Side
from pytest_nash.models.architectures import bart, t5
from pytest_nash.models.surgery import WidthParts, narrow_width
from pytest_nash.models.view import Head, Stack


class Family(Protocol):
    def size(self, config: Any) -> ModelSize: ...
    def prompt_family(self, config: Any) -> str: ...
    def max_positions(self, config: Any) -> int | None: ...
    def stays_float32(self, name: str) -> bool: ...
    def head(self, model: Any) -> Head: ...
    def embeddings(self, model: Any) -> list[nn.Module]: ...
    def stack(self, model: Any, side: Side) -> Stack: ...
    def cut(self, model: Any, side: Side, layers: Sequence[Layer]) -> None: ...


FAMILIES: dict[str, Family] = {"t5": t5, "bart": bart}


def family(config: Any) -> Family:
    return FAMILIES[config.model_type]


def stack(model: Any, side: Side) -> Stack:
    return family(model.config).stack(model, side)


def head(model: Any) -> Head:
    return family(model.config).head(model)


def width_parts(model: Any) -> WidthParts:
    return WidthParts(
        [stack(model, side) for side in SIDES], [*family(model.config).embeddings(model), head(model).linear]
    )


def logits(model: Any, hidden: Tensor) -> Tensor:
    return head(model)(hidden)


def sharing_weights(model: Any) -> dict[int, Any]:
    """For `deepcopy`: the copy gets modules of its own around the same tensors."""
    return {id(weight): weight for weight in model.parameters()}


def cut(dense: Any, shape: Shape, share: bool = False) -> Any:
    """A copy of the model with smaller matrices and fewer layers. It may share the weights that are not cut."""
    model = copy.deepcopy(dense, sharing_weights(dense) if share else None)
    for side in SIDES:
        family(model.config).cut(model, side, shape.layers(side))
    if shape.hidden is not None:
        narrow_width(width_parts(model), shape.hidden)
    return model.eval()


def cast(model: Any, dtype: torch.dtype) -> Any:
    """A float32 model in another precision. Unlike `.half()`, this spares the weights that overflow."""
    if dtype == torch.float32:
        return model
    model = copy.deepcopy(model)
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_floating_point() and not (dtype == torch.float16 and family(model.config).stays_float32(name)):
            tensor.data = tensor.data.to(dtype)
    return model
