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

ATTENTIONS = ("SelfAttention", "EncDecAttention")


def size(config: Any) -> ModelSize:
    head = 4 * config.d_model * config.d_kv
    neuron = (3 if config.is_gated_act else 2) * config.d_model
    return ModelSize(
        StackSize(config.num_layers, config.num_heads, config.d_ff, head, neuron, attentions=1),
        StackSize(config.num_decoder_layers, config.num_heads, config.d_ff, head, neuron, attentions=2),
        config.d_model,
    )


def max_positions(config: Any) -> int | None:
    return None


def stays_float32(name: str) -> bool:
    """Whether a weight's output would overflow float16."""
    return name.endswith(".wo.weight")


def head(model: Any) -> Head:
    return Head(model.lm_head, model.config.d_model**-0.5 if _scales_outputs(model.config) else 1.0)


def embeddings(model: Any) -> list[nn.Module]:
    return [model.shared, model.encoder.embed_tokens, model.decoder.embed_tokens]


def stack(model: Any, side: Side) -> Stack:
    module = getattr(model, side)
    layers = [_sublayers(module, block) for block in module.block]
    return Stack(module.embed_tokens, None, nn.Identity(), layers, module.final_layer_norm, module.config.dense_act_fn)


def _sublayers(module: Any, block: Any) -> tuple[Sublayer, ...]:
    sublayers = []
    for holder, name in zip(block.layer[:-1], ATTENTIONS, strict=False):
        attention = getattr(holder, name)
        cross = name == "EncDecAttention"
        owner = attention if hasattr(attention, "relative_attention_bias") else module.block[0].layer[0].SelfAttention
        sublayers.append(
            Sublayer(
                "cross" if cross else "causal" if module.is_decoder else "self",
                (attention.q, attention.k, attention.v),
                attention.o,
                holder.layer_norm,
                pre_norm=True,
                unit_width=module.config.d_kv,
                position_bias=None if cross else getattr(owner, "compute_bias", None),
                position_table=None if cross else owner.relative_attention_bias.weight,
            )
        )
    ffn = block.layer[-1].DenseReluDense
    inputs = (ffn.wi_0, ffn.wi_1) if module.config.is_gated_act else (ffn.wi,)
    act = nn.GELU("tanh") if module.config.dense_act_fn == "gelu_new" else ffn.act  # the same curve, in one pass
    return (*sublayers, Sublayer("ffn", inputs, ffn.wo, block.layer[-1].layer_norm, pre_norm=True, activation=act))


def cut(model: Any, side: Side, layers: Sequence[Layer]) -> None:
    module = getattr(model, side)
    table = module.block[0].layer[0].SelfAttention.relative_attention_bias.weight  # [buckets, heads]
    views = stack(model, side).layers
    module.block = nn.ModuleList(module.block[layer.source] for layer in layers)
    for index, (block, layer) in enumerate(zip(module.block, layers, strict=True)):
        for sublayer, kept in zip(views[layer.source], layer.kept, strict=True):
            narrow(sublayer, kept)
        if not layer.kept[-1]:
            block.layer[-1].forward = _skip_ffn
        for slot, heads in enumerate(layer.kept[:-1]):
            attention = getattr(block.layer[slot], ATTENTIONS[slot])
            attention.layer_idx = index
            attention.n_heads = len(heads)
            attention.inner_dim = len(heads) * module.config.d_kv
            # Blocks hand one position bias down the stack, which is right only if all keep the same heads.
            shared = all(other.kept[slot] == heads for other in layers)
            if slot == 0 and (index == 0 or not shared):
                attention.has_relative_attention_bias = True
                attention.relative_attention_bias = nn.Embedding.from_pretrained(select(table, 1, heads))
            if not heads:
                setattr(block.layer[slot], ATTENTIONS[slot], Headless(attention, views[layer.source][slot], results=3))
                if index or slot or side == "encoder":  # the decoder's first must still mark its place in the cache
                    block.layer[slot].forward = _skip_attention
            elif not shared:
                attention._relative_position_bucket = _buckets
                attention.register_forward_pre_hook(_ignore_handed_bias, with_kwargs=True)
    module.config.num_layers = len(layers)
    if side == "decoder":  # `generate` sizes the decoder's cache by the model's `num_layers`, so that never falls
        model.config.num_decoder_layers = module.config.num_decoder_layers = len(layers)
        model.config.num_layers = max(model.config.num_layers, len(layers))


def finish_loading(model: Any) -> None:
    """All of it is stored."""


def generate_arguments(model: Any) -> dict[str, Any]:
    """The cache that `generate` makes has the encoder's depth, which is too little for a deeper decoder."""
    if model.config.num_decoder_layers <= model.config.num_layers:
        return {}
    name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"  # by the release
    return {name: EncoderDecoderCache(DynamicCache(), DynamicCache())}


def fit_config(config: Any, width: int, stacks: Mapping[Side, StackWidths]) -> None:
    """Make a stock config just large enough to hold a pruned model."""
    config.d_model = width
    config.num_heads = max(widths.heads for widths in stacks.values())
    config.d_ff = max(widths.neurons for widths in stacks.values())
    config.num_decoder_layers = stacks["decoder"].layers
    config.num_layers = max(widths.layers for widths in stacks.values())  # it sizes the decoder's cache too


def saved_config(config: Any) -> dict[str, Any]:
    """What to correct in config.json. transformers 4 and other readers go by this key alone, which 5 writes as true."""
    return {"tie_word_embeddings": _scales_outputs(config)}


def _scales_outputs(config: Any) -> bool:
    """Other families of this layout never do, whatever their config says."""
    return config.model_type == "t5" and bool(getattr(config, "scale_decoder_outputs", False))


def _skip_ffn(hidden_states: Tensor) -> Tensor:
    return hidden_states


def _skip_attention(hidden_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, None, None]:
    return hidden_states, None, None


def _buckets(distances: Tensor, bidirectional: bool, num_buckets: int, max_distance: int) -> Tensor:
    """From a table, as every layer needs them at every step where the dense model needs them once."""
    table = _bucket_table(bidirectional, num_buckets, max_distance, distances.device)
    return table[distances.clamp(-max_distance, max_distance) + max_distance]


@cache
def _bucket_table(bidirectional: bool, num_buckets: int, max_distance: int, device: torch.device) -> Tensor:
    distances = torch.arange(-max_distance, max_distance + 1, device=device)
    table: Tensor = T5Attention._relative_position_bucket(distances, bidirectional, num_buckets, max_distance)
    return table


def _ignore_handed_bias(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, kwargs | {"position_bias": None}
