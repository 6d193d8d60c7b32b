"""Making a model ready for int8, without changing what it computes in float32.

int8 rounds all of a token's features on one scale, so a few large features cost the others their precision. As in
SmoothQuant (Xiao et al., 2023), each large feature is shrunk where it is written, and the weights that read it grow.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.models import made_up_rows
from pytest_nash.models.operations import head, stack
from pytest_nash.models.view import Stack, Sublayer

TINY = 1e-12
# Scales are rounded this coarsely, so that any thread count and any CPU give the same weights.
STEPS_PER_DOUBLING = 4
# A feature counts as at least this share of the mean size, as real inputs may use features that made-up rows do not.
MIN_SHARE = 0.1


@dataclass(frozen=True)
class _Link:
    """A module that writes some features, and the linear layers that are the only readers of those features."""

    writer: nn.Module
    readers: Sequence[nn.Linear]


@torch.no_grad()
def balanced(model: Any) -> Any:
    """Return a copy of the model on the CPU, rescaled so that its features are nearer to each other in size.

    No data is needed, because nearly the same features are large on any input.
    """
    model = _copy_to_cpu(model)
    links = list(_links(model))
    for link, feature_sizes in zip(links, _feature_sizes(model, links), strict=True):
        scales = feature_scales(feature_sizes, [reader.weight for reader in link.readers])
        for weight in link.writer.parameters():
            weight.div_(scales if weight.ndim == 1 else scales[:, None])
        for reader in link.readers:
            reader.weight.mul_(scales)
    return model


def _copy_to_cpu(model: Any) -> Any:
    """Return a copy of the model on the CPU, without first duplicating its weights on their device."""
    copies = {}
    for weight in model.parameters():
        copies[id(weight)] = nn.Parameter(weight.detach().to("cpu", copy=True), requires_grad=False)
    return copy.deepcopy(model, copies).cpu()


def feature_scales(feature_sizes: Tensor, readers: Sequence[Tensor]) -> Tensor:
    """Return the number by which to divide each feature, and to multiply the weights that read it."""
    weight_sizes = relative_sizes(torch.cat(list(readers)))
    # The square root leaves half of the unevenness in the features, and moves half to the weights.
    scales = (_shares_of_mean(feature_sizes) / _shares_of_mean(weight_sizes)).sqrt()
    exponents = scales.log2().mul(STEPS_PER_DOUBLING).round() / STEPS_PER_DOUBLING
    return 2**exponents


def _links(model: Any) -> Iterator[_Link]:
    """Yield every link of the model.

    This changes a pre-norm model: its output projection is untied from the embedding, so that it can be rescaled alone.
    """
    encoder = stack(model, "encoder")
    decoder = stack(model, "decoder")
    yield from _links_within(encoder)
    yield from _links_within(decoder)
    if not decoder.sublayers[0].pre_norm:  # the remaining links start at the final norms of a pre-norm model
        return
    memory_readers: list[nn.Linear] = []
    for sublayer in decoder.sublayers:
        if sublayer.kind == "cross" and sublayer.units:
            memory_readers.extend(sublayer.inputs[1:])  # keys and values
    if memory_readers:
        yield _Link(encoder.final_norm, memory_readers)
    projection = head(model).linear
    projection.weight = nn.Parameter(projection.weight.clone(), requires_grad=False)
    yield _Link(decoder.final_norm, [projection])


def _links_within(view: Stack) -> Iterator[_Link]:
    """Yield the links that lie inside a stack's sublayers."""
    for sublayer in view.sublayers:
        if not sublayer.units:
            continue
        if sublayer.pre_norm:
            # In cross-attention, only the queries read the norm's output.
            readers = sublayer.inputs[:1] if sublayer.kind == "cross" else sublayer.inputs
            yield _Link(sublayer.norm, readers)
        if _is_linear_in_last_input(sublayer, view.activation_name):
            yield _Link(sublayer.inputs[-1], [sublayer.output])


def _is_linear_in_last_input(sublayer: Sublayer, activation: str) -> bool:
    """Return whether scaling the rows of the sublayer's last input matrix scales its features by as much.

    That holds for attention's values and for an FFN's gate. ReLU passes a positive scale on too.
    """
    return len(sublayer.inputs) > 1 or activation == "relu"


def _feature_sizes(model: Any, links: Sequence[_Link]) -> list[Tensor]:
    """Run the model on made-up rows, and return the relative size of each link's features."""
    sizes: dict[nn.Module, Tensor] = {}

    def record(reader: nn.Module, inputs: tuple[Tensor]) -> None:
        sizes[reader] = relative_sizes(inputs[0])

    hooks = [link.readers[0].register_forward_pre_hook(record) for link in links]
    rows = made_up_rows.draw(model)
    memory = stack(model, "encoder").run([row.source for row in rows])
    hidden = stack(model, "decoder").run([row.prefix for row in rows], memory)
    head(model)(hidden.values)  # only for the output projection's hook
    for hook in hooks:
        hook.remove()
    return [sizes[link.readers[0]] for link in links]


def relative_sizes(matrix: Tensor) -> Tensor:
    """Return each column's root mean square (RMS), after dividing each row by that row's RMS.

    Every row counts alike, because int8 gives each row a scale of its own.
    """
    row_sizes = matrix.square().mean(1, keepdim=True).sqrt().clamp_min(TINY)
    return (matrix / row_sizes).square().mean(0).sqrt()


def _shares_of_mean(sizes: Tensor) -> Tensor:
    """Return the sizes as shares of their mean, with none below `MIN_SHARE`."""
    shares = sizes / sizes.mean().clamp_min(TINY)
    return shares.clamp_min(MIN_SHARE)
