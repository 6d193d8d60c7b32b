"""T5's layout: pre-norm, with no biases, and relative positions."""

from collections.abc import Mapping, Sequence
from functools import cache
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache
from transformers.models.t5.modeling_t5 import T5Attention

from pytest_nash.core.shape import Layer, ModelSize, Side, StackSize
from pytest_nash.models.surgery import Headless, narrow, select
from pytest_nash.models.view import Head, Stack, StackWidths, Sublayer

# A block is one layer. `block.layer` lists its "holders": modules that each wrap a norm and an attention or the FFN.
# These are the attentions' attribute names in their holders. Only a decoder has the second.
ATTENTIONS = ("SelfAttention", "EncDecAttention")


def size(config: Any) -> ModelSize:
    """Return the sizes of the dense model that a config describes."""
    head_weights = 4 * config.d_model * config.d_kv
    ffn_matrices = 3 if config.is_gated_act else 2
    neuron_weights = ffn_matrices * config.d_model
    return ModelSize(
        StackSize(config.num_layers, config.num_heads, config.d_ff, head_weights, neuron_weights, attentions=1),
        StackSize(config.num_decoder_layers, config.num_heads, config.d_ff, head_weights, neuron_weights, attentions=2),
        config.d_model,
    )


def max_positions(config: Any) -> int | None:
    """Return None: relative positions set no limit on a row's length."""
    return None


def stays_float32(name: str) -> bool:
    """Return whether the named weight must stay in float32, because its output would overflow float16."""
    return name.endswith(".wo.weight")


def head(model: Any) -> Head:
    """Return a view of the output projection."""
    scale = model.config.d_model**-0.5 if _scales_outputs(model.config) else 1.0
    return Head(model.lm_head, scale)


def embeddings(model: Any) -> list[nn.Module]:
    """Return the modules that turn tokens into hidden states."""
    return [model.shared, model.encoder.embed_tokens, model.decoder.embed_tokens]


def stack(model: Any, side: Side) -> Stack:
    """Return a view of the encoder or the decoder."""
    module = getattr(model, side)
    return Stack(
        embedding=module.embed_tokens,
        position_embedding=None,
        first_norm=nn.Identity(),
        layers=[_sublayers(module, block) for block in module.block],
        final_norm=module.final_layer_norm,
        activation_name=module.config.dense_act_fn,
    )


def _sublayers(module: Any, block: Any) -> tuple[Sublayer, ...]:
    """Return views of a block's attentions and its FFN. `module` is the encoder or the decoder."""
    sublayers = [_self_attention(module, block.layer[0])]
    if module.is_decoder:
        sublayers.append(_cross_attention(module, block.layer[1]))
    sublayers.append(_ffn(module, block.layer[-1]))
    return tuple(sublayers)


def _self_attention(module: Any, holder: Any) -> Sublayer:
    attention = holder.SelfAttention
    # An attention without a table of position biases uses the first block's.
    has_table = hasattr(attention, "relative_attention_bias")
    table_owner = attention if has_table else module.block[0].layer[0].SelfAttention
    return Sublayer(
        kind="causal" if module.is_decoder else "self",
        inputs=(attention.q, attention.k, attention.v),
        output=attention.o,
        norm=holder.layer_norm,
        pre_norm=True,
        unit_width=module.config.d_kv,
        position_bias=getattr(table_owner, "compute_bias", None),  # `Headless` has none
        position_table=table_owner.relative_attention_bias.weight,
    )


def _cross_attention(module: Any, holder: Any) -> Sublayer:
    attention = holder.EncDecAttention
    return Sublayer(
        kind="cross",
        inputs=(attention.q, attention.k, attention.v),
        output=attention.o,
        norm=holder.layer_norm,
        pre_norm=True,
        unit_width=module.config.d_kv,
    )


def _ffn(module: Any, holder: Any) -> Sublayer:
    ffn = holder.DenseReluDense
    inputs = (ffn.wi_0, ffn.wi_1) if module.config.is_gated_act else (ffn.wi,)
    # torch's tanh GELU is the same curve as transformers' gelu_new, computed in one pass.
    activation = nn.GELU("tanh") if module.config.dense_act_fn == "gelu_new" else ffn.act
    return Sublayer("ffn", inputs, ffn.wo, holder.layer_norm, pre_norm=True, activation=activation)


def cut(model: Any, side: Side, layers: Sequence[Layer]) -> None:
    """Cut one stack down to the given layers, heads and neurons, in place."""
    module = getattr(model, side)
    position_table = module.block[0].layer[0].SelfAttention.relative_attention_bias.weight  # [buckets, heads]
    dense_layers = stack(model, side).layers
    module.block = nn.ModuleList(module.block[layer.source] for layer in layers)
    for index, (block, layer) in enumerate(zip(module.block, layers, strict=True)):
        sublayers = dense_layers[layer.source]
        for sublayer, kept in zip(sublayers, layer.kept, strict=True):
            narrow(sublayer, kept)
        *kept_heads, kept_neurons = layer.kept
        if not kept_neurons:
            block.layer[-1].forward = _skip_ffn
        for slot, heads in enumerate(kept_heads):
            # The first block's position bias is reused by the others, which is right only if all keep the same heads.
            shares_bias = all(other.kept[slot] == heads for other in layers)
            holder = block.layer[slot]
            attention = getattr(holder, ATTENTIONS[slot])
            attention.layer_idx = index
            attention.n_heads = len(heads)
            attention.inner_dim = len(heads) * module.config.d_kv
            is_self_attention = slot == 0
            needs_position_table = is_self_attention and (index == 0 or not shares_bias)
            if needs_position_table:
                attention.has_relative_attention_bias = True
                attention.relative_attention_bias = nn.Embedding.from_pretrained(select(position_table, 1, heads))
            if not heads:
                setattr(holder, ATTENTIONS[slot], Headless(attention, sublayers[slot], results=3))
                # The decoder's first self-attention must still run, to mark the position in the cache.
                marks_position = side == "decoder" and index == 0 and is_self_attention
                if not marks_position:
                    holder.forward = _skip_attention
            elif not shares_bias:
                attention._relative_position_bucket = _look_up_buckets
                attention.register_forward_pre_hook(_ignore_shared_bias, with_kwargs=True)
    _set_depth(model, side, len(layers))


def _set_depth(model: Any, side: Side, depth: int) -> None:
    """Record a stack's new number of layers in its config and in the model's."""
    stack_config = getattr(model, side).config
    stack_config.num_layers = depth
    if side == "decoder":
        model.config.num_decoder_layers = depth
        stack_config.num_decoder_layers = depth
        # `generate` sizes the decoder's cache by the model's `num_layers`, so that must be at least the depth.
        model.config.num_layers = max(model.config.num_layers, depth)


def finish_loading(model: Any) -> None:
    """Do nothing: a saved T5 stores all of its tensors."""


def generate_arguments(model: Any) -> dict[str, Any]:
    """Return an empty cache for `generate`, if the decoder is deeper than the encoder.

    The cache that `generate` makes by itself has the encoder's depth, which is too shallow for such a decoder.
    """
    if model.config.num_decoder_layers <= model.config.num_layers:
        return {}
    # The argument's name depends on the release of transformers.
    name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
    return {name: EncoderDecoderCache(DynamicCache(), DynamicCache())}


def fit_config(config: Any, width: int, stacks: Mapping[Side, StackWidths]) -> None:
    """Make a stock config just large enough to hold a pruned model."""
    config.d_model = width
    config.num_heads = max(widths.heads for widths in stacks.values())
    config.d_ff = max(widths.neurons for widths in stacks.values())
    config.num_decoder_layers = stacks["decoder"].layers
    config.num_layers = max(widths.layers for widths in stacks.values())  # this sizes the decoder's cache too


def saved_config(config: Any) -> dict[str, Any]:
    """Return the entries to correct in a config.json that transformers has written.

    transformers 4 and other readers decide whether to scale the decoder's outputs by `tie_word_embeddings` alone,
    which transformers 5 writes as true.
    """
    return {"tie_word_embeddings": _scales_outputs(config)}


def _scales_outputs(config: Any) -> bool:
    """Return whether the decoder's output is scaled before the output projection.

    Only T5 itself scales it. Other families of this layout never do, whatever their config says.
    """
    return config.model_type == "t5" and bool(getattr(config, "scale_decoder_outputs", False))


def _skip_ffn(hidden_states: Tensor) -> Tensor:
    """Stand in for the `forward` of an FFN's holder, when the FFN kept no neuron."""
    return hidden_states


def _skip_attention(hidden_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, None, None]:
    """Stand in for the `forward` of an attention's holder, when the attention kept no head."""
    return hidden_states, None, None


def _look_up_buckets(distances: Tensor, bidirectional: bool, num_buckets: int, max_distance: int) -> Tensor:
    """Look up the position bucket of each distance in a table.

    The table saves time: a pruned model may need the buckets in every layer, and the dense model only in the first.
    """
    table = _bucket_table(bidirectional, num_buckets, max_distance, distances.device)
    return table[distances.clamp(-max_distance, max_distance) + max_distance]


@cache
def _bucket_table(bidirectional: bool, num_buckets: int, max_distance: int, device: torch.device) -> Tensor:
    """Return the bucket of every distance from `-max_distance` to `max_distance`."""
    distances = torch.arange(-max_distance, max_distance + 1, device=device)
    table: Tensor = T5Attention._relative_position_bucket(distances, bidirectional, num_buckets, max_distance)
    return table


def _ignore_shared_bias(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Drop the position bias that an earlier block passed on, so that the attention computes its own."""
    return args, kwargs | {"position_bias": None}
