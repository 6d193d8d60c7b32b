"""BART's layout, with biases and absolute positions.

Families of this layout differ in their parts, so an optional part is used if the model's modules have it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from pytest_nash.core.errors import NashError
from pytest_nash.core.families import family_of
from pytest_nash.core.shape import Layer, ModelSize, Side, StackSize
from pytest_nash.models.surgery import Headless, narrow
from pytest_nash.models.view import Head, Stack, StackWidths, Sublayer, SublayerKind

ATTENTIONS = {"encoder": ("self_attn",), "decoder": ("self_attn", "encoder_attn")}
CONVOLUTIONS = ("conv1", "conv2")
EMBEDDING_MODULES = ("embed_tokens", "embed_positions", *CONVOLUTIONS)


def size(config: Any) -> ModelSize:
    """Return the sizes of the dense model that a config describes."""
    return ModelSize(_stack_size(config, "encoder"), _stack_size(config, "decoder"), config.d_model)


def _stack_size(config: Any, side: Side) -> StackSize:
    layers = getattr(config, f"{side}_layers")
    heads = getattr(config, f"{side}_attention_heads")
    neurons = getattr(config, f"{side}_ffn_dim")
    return StackSize(
        layers,
        heads,
        neurons,
        head_weights=4 * config.d_model**2 // heads,
        neuron_weights=2 * config.d_model,
        attentions=len(ATTENTIONS[side]),
    )


def max_positions(config: Any) -> int | None:
    """Return the most tokens that a row of text may have."""
    return int(getattr(config, "max_target_positions", None) or config.max_position_embeddings)


def stays_float32(name: str) -> bool:
    """Return False: no weight of this layout has to stay in float32."""
    return False


def head(model: Any) -> Head:
    """Return a view of the output projection."""
    linear = model.get_output_embeddings()
    bias = model.final_logits_bias[0] if hasattr(model, "final_logits_bias") else None
    return Head(linear, bias=bias)


def embeddings(model: Any) -> list[nn.Module]:
    """Return the modules that turn tokens, positions or audio into hidden states."""
    return [
        *_parts(model.model, "shared"),
        *_parts(model.model.encoder, *EMBEDDING_MODULES),
        *_parts(model.model.decoder, *EMBEDDING_MODULES),
    ]


def _parts(module: Any, *names: str) -> list[nn.Module]:
    """Return those of the named submodules that the module has."""
    return [getattr(module, name) for name in names if hasattr(module, name)]


def stack(model: Any, side: Side) -> Stack:
    """Return a view of the encoder or the decoder."""
    module = getattr(model.model, side)
    layers = [_sublayers(model.config, side, layer) for layer in module.layers]
    takes_audio = family_of(model.config).takes_audio
    return Stack(
        embedding=getattr(module, "embed_tokens", None),
        position_embedding=module.embed_positions,
        first_norm=getattr(module, "layernorm_embedding", nn.Identity()),
        layers=layers,
        final_norm=getattr(module, "layer_norm", nn.Identity()),
        activation_name=model.config.activation_function,
        first_position=_first_position(module.embed_positions),
        embedding_scale=1 if takes_audio else getattr(module, "embed_scale", 1),
        convolutions=tuple(_parts(module, *CONVOLUTIONS)),
    )


def _first_position(position_embedding: Any) -> int:
    """Return the position embedding's row for a text's first token."""
    if isinstance(position_embedding, nn.Embedding):
        return getattr(position_embedding, "offset", 0)
    first: int = position_embedding.padding_idx + 1  # M2M100's positions start after its padding row
    return first


def finish_loading(model: Any) -> None:
    """Compute M2M100's sinusoidal position embeddings, which a saved model does not store."""
    table: Any
    for table in embeddings(model):
        placeholder = getattr(table, "weights", None)
        if isinstance(placeholder, Tensor):
            table.weights = table.get_embedding(*placeholder.shape, table.padding_idx)


def _sublayers(config: Any, side: Side, layer: Any) -> tuple[Sublayer, ...]:
    """Return views of a layer's attentions and its FFN."""
    head_width = config.d_model // getattr(config, f"{side}_attention_heads")
    pre_norm = family_of(config).pre_norm
    sublayers = []
    for name in ATTENTIONS[side]:
        attention = getattr(layer, name)
        sublayers.append(
            Sublayer(
                kind=_attention_kind(name, side),
                inputs=(attention.q_proj, attention.k_proj, attention.v_proj),
                output=attention.out_proj,
                norm=getattr(layer, f"{name}_layer_norm"),
                pre_norm=pre_norm,
                unit_width=head_width,
                scale=head_width**-0.5,
            )
        )
    ffn = Sublayer("ffn", (layer.fc1,), layer.fc2, layer.final_layer_norm, pre_norm, activation=layer.activation_fn)
    return (*sublayers, ffn)


def _attention_kind(name: str, side: Side) -> SublayerKind:
    if name == "encoder_attn":
        return "cross"
    return "causal" if side == "decoder" else "self"


def cut(model: Any, side: Side, layers: Sequence[Layer]) -> None:
    """Cut one stack down to the given layers, heads and neurons, in place."""
    module = getattr(model.model, side)
    dense_layers = stack(model, side).layers
    module.layers = nn.ModuleList(module.layers[layer.source] for layer in layers)
    for index, (block, layer) in enumerate(zip(module.layers, layers, strict=True)):
        sublayers = dense_layers[layer.source]
        for sublayer, kept in zip(sublayers, layer.kept, strict=True):
            narrow(sublayer, kept)
        for name, sublayer in zip(ATTENTIONS[side], sublayers, strict=False):  # stops before the FFN
            attention = getattr(block, name)
            attention.layer_idx = index
            attention.num_heads = sublayer.units
            if not sublayer.units:
                setattr(block, name, Headless(attention, sublayer, results=2))
    setattr(model.config, f"{side}_layers", len(layers))


def generate_arguments(model: Any) -> dict[str, Any]:
    """Return no arguments: `generate` needs none for this layout."""
    return {}


def fit_config(config: Any, width: int, stacks: Mapping[Side, StackWidths]) -> None:
    """Make a stock config's FFNs just large enough to hold a pruned model's.

    In a stock model, heads * head width equals the model's width, so the width and the number of heads cannot change.
    """
    if width != config.d_model:
        raise NashError("A stock BART cannot have fewer hidden dimensions than head features. Choose another --format.")
    for side, widths in stacks.items():
        setattr(config, f"{side}_ffn_dim", widths.neurons)


def saved_config(config: Any) -> dict[str, Any]:
    """Return no entries: this layout's config.json needs no correction."""
    return {}
