"""BART's layout, with biases and absolute positions. A family has whichever of its parts its modules show."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from pytest_nash.core.errors import NashError
from pytest_nash.core.families import family_of
from pytest_nash.core.shape import Layer, ModelSize, Side, StackSize
from pytest_nash.models.surgery import Headless, narrow
from pytest_nash.models.view import Head, Stack, StackWidths, Sublayer

ATTENTIONS = {"encoder": ("self_attn",), "decoder": ("self_attn", "encoder_attn")}
CONVOLUTIONS = ("conv1", "conv2")
READING_INPUTS = ("embed_tokens", "embed_positions", *CONVOLUTIONS)


def size(config: Any) -> ModelSize:
    def of(side: Side) -> StackSize:
        layers, heads, neurons = (getattr(config, f"{side}_{key}") for key in ("layers", "attention_heads", "ffn_dim"))
        return StackSize(
            layers, heads, neurons, 4 * config.d_model**2 // heads, 2 * config.d_model, len(ATTENTIONS[side])
        )

    return ModelSize(of("encoder"), of("decoder"), config.d_model)


def max_positions(config: Any) -> int | None:
    return int(getattr(config, "max_target_positions", None) or config.max_position_embeddings)


def stays_float32(name: str) -> bool:
    return False


def head(model: Any) -> Head:
    return Head(model.get_output_embeddings(), bias=getattr(model, "final_logits_bias", [None])[0])


def embeddings(model: Any) -> list[nn.Module]:
    stacks = model.model.encoder, model.model.decoder
    return [*_parts(model.model, "shared"), *(part for each in stacks for part in _parts(each, *READING_INPUTS))]


def _parts(module: Any, *names: str) -> list[nn.Module]:
    return [getattr(module, name) for name in names if hasattr(module, name)]


def stack(model: Any, side: Side) -> Stack:
    module = getattr(model.model, side)
    layers = [_sublayers(model.config, side, layer) for layer in module.layers]
    positions, scales_here = module.embed_positions, not family_of(model.config).takes_audio
    return Stack(
        getattr(module, "embed_tokens", None),
        positions,
        getattr(module, "layernorm_embedding", nn.Identity()),
        layers,
        getattr(module, "layer_norm", nn.Identity()),
        model.config.activation_function,
        getattr(positions, "offset", 0) if isinstance(positions, nn.Embedding) else positions.padding_idx + 1,
        getattr(module, "embed_scale", 1) if scales_here else 1,
        tuple(_parts(module, *CONVOLUTIONS)),
    )


def finish_loading(model: Any) -> None:
    """M2M100 does not store its positions."""
    for table in embeddings(model):
        if isinstance(old := getattr(table, "weights", None), Tensor):
            sinusoids: Any = table
            sinusoids.weights = sinusoids.get_embedding(*old.shape, sinusoids.padding_idx)


def _sublayers(config: Any, side: Side, layer: Any) -> tuple[Sublayer, ...]:
    width = config.d_model // getattr(config, f"{side}_attention_heads")
    sublayers, pre_norm = [], family_of(config).pre_norm
    for name in ATTENTIONS[side]:
        attention = getattr(layer, name)
        sublayers.append(
            Sublayer(
                "cross" if name == "encoder_attn" else "causal" if side == "decoder" else "self",
                (attention.q_proj, attention.k_proj, attention.v_proj),
                attention.out_proj,
                getattr(layer, f"{name}_layer_norm"),
                pre_norm=pre_norm,
                unit_width=width,
                scale=width**-0.5,
            )
        )
    ffn = Sublayer("ffn", (layer.fc1,), layer.fc2, layer.final_layer_norm, pre_norm, activation=layer.activation_fn)
    return (*sublayers, ffn)


def cut(model: Any, side: Side, layers: Sequence[Layer]) -> None:
    module = getattr(model.model, side)
    views = stack(model, side).layers
    module.layers = nn.ModuleList(module.layers[layer.source] for layer in layers)
    for index, (block, layer) in enumerate(zip(module.layers, layers, strict=True)):
        for sublayer, kept in zip(views[layer.source], layer.kept, strict=True):
            narrow(sublayer, kept)
        for name, sublayer in zip(ATTENTIONS[side], views[layer.source], strict=False):
            attention = getattr(block, name)
            attention.layer_idx = index
            attention.num_heads = sublayer.units
            if not sublayer.units:
                setattr(block, name, Headless(attention, sublayer, results=2))
    setattr(model.config, f"{side}_layers", len(layers))


def generate_arguments(model: Any) -> dict[str, Any]:
    return {}


def fit_config(config: Any, width: int, stacks: Mapping[Side, StackWidths]) -> None:
    """Its heads divide the width among them, so their number stays."""
    if width != config.d_model:
        raise NashError("A stock BART cannot have fewer hidden dimensions than head features. Choose another --format.")
    for side, widths in stacks.items():
        setattr(config, f"{side}_ffn_dim", widths.neurons)


def saved_config(config: Any) -> dict[str, Any]:
    return {}
