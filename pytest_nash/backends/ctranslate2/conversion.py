"""Converting a model, pruned or not, to CTranslate2's format. The library's converter reads stock checkpoints only.

In that format an FFN may have any width, but all attentions of a stack have the same number of heads.
"""

import copy
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pytest_nash.backends.ctranslate2 import bounded_int8
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.families import takes_audio
from pytest_nash.core.shape import SIDES, Side
from pytest_nash.loading.special_tokens import every_token, language_starts
from pytest_nash.models.balancing import balanced
from pytest_nash.models.operations import head, sharing_weights, stack
from pytest_nash.models.padding import Matrix, padded
from pytest_nash.models.view import Stack, Sublayer, fused_bias

ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_new": "GELUTanh", "gelu_pytorch_tanh": "GELUTanh", "silu": "SWISH"}
SUBLAYER_NAMES = {"encoder": ("self_attention", "ffn"), "decoder": ("self_attention", "attention", "ffn")}
EMPTY_FFN_NEURONS = 8  # an FFN that was pruned to no neurons is padded to this width
STREAM_SCALE = 2**-6  # shrinks the residual stream for float16. A power of two adds no rounding error


def library() -> Any:
    """Import and return the `ctranslate2` module. Raise SettingError if it is not installed."""
    try:
        import ctranslate2
    except ImportError:
        raise SettingError("CTranslate2 is not installed. Run: pip install 'ctranslate2>=4.9'") from None
    return ctranslate2


def widths(view: Stack) -> list[int]:
    """Return the number of heads or neurons that each sublayer of a stack has once it is converted."""
    head_counts = [sublayer.units for sublayer in view.sublayers if sublayer.kind != "ffn"]
    heads = max(1, *head_counts)
    units = []
    for sublayer in view.sublayers:
        if sublayer.kind == "ffn":
            units.append(sublayer.units or EMPTY_FFN_NEURONS)
        else:
            units.append(heads)
    return units


def vocabulary(model: Any, tokenizer: Any) -> list[str]:
    """Return a distinct string for every row of the embedding, which can have more tokens than the tokenizer."""
    tokens_by_id = {index: token for token, index in every_token(tokenizer).items()}
    return [tokens_by_id.get(index, f"<no token {index}>") for index in range(model.config.vocab_size)]


def convert(model: Any, tokens: Sequence[str], unknown: int, dtype: str, folder: Path) -> None:
    """Write a model to a folder in CTranslate2's format, in the precision `dtype`.

    `tokens` holds the string of each token in the vocabulary, and `unknown` is the id of the unknown token.
    """
    if dtype == "int8":
        model = balanced(model)
    elif dtype == "float16":
        model = with_small_stream(model)
    spec = _whisper_spec(model, tokens) if takes_audio(model.config) else _translator_spec(model, tokens, unknown)
    projection = head(model)
    _set_weights(spec.decoder.projection, Matrix(projection.linear.weight, projection.bias))
    spec.decoder.scale_outputs = projection.scale
    save(spec, dtype, folder)


def save(spec: Any, dtype: str, folder: Path) -> None:
    """Write a spec to a folder in the precision `dtype`. int8 weights are rounded by `bounded_int8`."""
    spec.validate()
    if dtype == "int8":
        spec.optimize(None)
        bounded_int8.quantise(spec)
    else:
        spec.optimize(dtype)
    folder.mkdir(parents=True, exist_ok=True)
    spec.save(str(folder))


def _translator_spec(model: Any, tokens: Sequence[str], unknown: int) -> Any:
    """Return the spec of a text model, complete but for its output projection."""
    special = model.generation_config
    if not getattr(model.config, "share_encoder_decoder_embeddings", True):
        raise NashError("This model has a vocabulary for each language, which is not converted. Use another format.")
    spec = library().specs.TransformerSpec(_stack_spec(model, "encoder"), _stack_spec(model, "decoder"))
    spec.register_source_vocabulary(list(tokens))
    spec.register_target_vocabulary(list(tokens))

    config = spec.config
    config.bos_token = tokens[special.decoder_start_token_id]
    config.decoder_start_token = None if language_starts(special) else config.bos_token
    end = special.eos_token_id[0] if isinstance(special.eos_token_id, list) else special.eos_token_id
    config.eos_token = tokens[end]
    config.unk_token = tokens[unknown]
    norm: Any = stack(model, "encoder").sublayers[0].norm
    config.layer_norm_epsilon = norm.eps if isinstance(norm, nn.LayerNorm) else norm.variance_epsilon
    return spec


def _whisper_spec(model: Any, tokens: Sequence[str]) -> Any:
    """Return the spec of a Whisper model, complete but for its output projection."""
    special = model.generation_config
    encoder = stack(model, "encoder")
    decoder = stack(model, "decoder")
    encoder_heads = widths(encoder)[0]
    spec = library().specs.WhisperSpec(len(encoder.layers), encoder_heads, 1, 1)  # its decoder is replaced next
    spec.decoder = _stack_spec(model, "decoder")

    # Whisper's encoder has its own spec class, so build an ordinary encoder's spec and copy these parts over.
    ordinary_encoder = _stack_spec(model, "encoder")
    spec.encoder.layer = ordinary_encoder.layer
    spec.encoder.layer_norm = ordinary_encoder.layer_norm
    spec.encoder.position_encodings = ordinary_encoder.position_encodings
    convolution: Any
    for target, convolution in zip((spec.encoder.conv1, spec.encoder.conv2), encoder.convolutions, strict=True):
        _set_weights(target, convolution)
    spec.register_vocabulary(list(tokens))

    config = spec.config
    config.suppress_ids = special.suppress_tokens or []
    config.suppress_ids_begin = special.begin_suppress_tokens or []
    config.lang_ids = sorted(getattr(special, "lang_to_id", {}).values())
    # Alignment heads give the times of words. The checkpoint's chosen heads may be pruned, so this is the library's
    # default: every head in the later half of the decoder.
    layers = len(decoder.layers)
    decoder_heads = widths(decoder)[0]
    config.alignment_heads = list(product(range(layers // 2, layers), range(decoder_heads)))
    return spec


def with_small_stream(model: Any) -> Any:
    """Return a copy of the model that gives the same logits, with a residual stream small enough for float16.

    Values in Flan-T5's stream exceed 300,000, which overflows float16. torch keeps the stream in float32, but
    CTranslate2 cannot. Scaling the stream down is safe, because only RMS norms read it, and they undo any scale.
    A model with LayerNorm is returned unchanged.
    """
    if isinstance(stack(model, "encoder").sublayers[0].norm, nn.LayerNorm):
        return model
    scaled_model = copy.deepcopy(model, sharing_weights(model))
    # The modules that write to the stream. This is a set, as the two stacks may share their embedding.
    writers: set[Any] = set()
    norms: list[Any] = []
    for side in SIDES:
        view = stack(scaled_model, side)
        writers.add(view.embedding)
        norms.append(view.final_norm)
        for sublayer in view.sublayers:
            writers.add(sublayer.output)
            norms.append(sublayer.norm)
    for writer in writers:
        writer.weight = nn.Parameter(writer.weight * STREAM_SCALE, requires_grad=False)
    for norm in norms:
        norm.variance_epsilon *= STREAM_SCALE**2
    return scaled_model


def _stack_spec(model: Any, side: Side) -> Any:
    """Return the spec of the model's encoder or decoder, with its weights."""
    view = stack(model, side)
    spec = _empty_stack_spec(view, side)
    if view.embedding is not None:
        embedding_spec = spec.embeddings[0] if side == "encoder" else spec.embeddings
        embedding_spec.weight = _array(view.embedding.weight)
    scale = view.embedding_scale * getattr(view.embedding, "embed_scale", 1)  # some embeddings apply their own scale
    spec.scale_embeddings = float(scale) if scale != 1 else False
    if not isinstance(view.first_norm, nn.Identity):
        _set_norm(spec.layernorm_embedding, view.first_norm)
    if not isinstance(view.final_norm, nn.Identity):
        _set_norm(spec.layer_norm, view.final_norm)
    if view.position_rows is not None:
        spec.position_encodings.encodings = _array(view.position_rows)
    sublayer_specs = [getattr(layer, name) for layer in spec.layer for name in SUBLAYER_NAMES[side]]
    for sublayer_spec, sublayer, units in zip(sublayer_specs, view.sublayers, widths(view), strict=True):
        _set_sublayer(sublayer_spec, sublayer, units, model.config)
    return spec


def _empty_stack_spec(view: Stack, side: Side) -> Any:
    """Return a spec that has a stack's structure, but no weights yet."""
    specs = library().specs
    activation = view.activation_name
    if activation not in ACTIVATIONS:
        raise NashError(f"CTranslate2 lacks this model's activation, {activation}. Use another runtime or format.")
    spec_class = specs.TransformerEncoderSpec if side == "encoder" else specs.TransformerDecoderSpec
    attention = view.sublayers[0]
    ffn = view.sublayers[-1]
    heads = widths(view)[0]
    return spec_class(
        len(view.layers),
        heads,
        pre_norm=attention.pre_norm,
        activation=specs.Activation[ACTIVATIONS[activation]],
        layernorm_embedding=not isinstance(view.first_norm, nn.Identity),
        relative_attention_bias=attention.position_table is not None,
        ffn_glu=len(ffn.inputs) > 1,
        rms_norm=not isinstance(attention.norm, nn.LayerNorm),
        head_dim=attention.unit_width,
    )


def _set_sublayer(spec: Any, sublayer: Sublayer, units: int, config: Any) -> None:
    """Copy a sublayer into its spec, widened with zeros to `units` heads or neurons."""
    inputs, output, position_table = padded(sublayer, units)
    _set_norm(spec.layer_norm, sublayer.norm)
    if sublayer.kind == "ffn":
        activated, *gate = inputs  # only a gated FFN has a second input matrix
        _set_weights(spec.linear_0, activated)
        if gate:
            _set_weights(spec.linear_0_noact, gate[0])
        _set_weights(spec.linear_1, output)
        return
    # The library fuses queries, keys and values. In cross-attention, it fuses only keys and values.
    groups = [inputs[:1], inputs[1:], [output]] if sublayer.kind == "cross" else [inputs, [output]]
    for linear, group in zip(spec.linear, groups, strict=True):
        _set_weights(linear, *group)
    spec.queries_scale = sublayer.scale
    if position_table is not None:
        spec.relative_attention_bias = _array(position_table)
        max_distance = torch.tensor(config.relative_attention_max_distance).int()
        spec.relative_attention_max_distance = _array(max_distance)


def _set_weights(spec: Any, *matrices: Matrix) -> None:
    """Copy a weight and any bias into a layer's spec. Several matrices are fused into one."""
    spec.weight = _array(torch.cat([matrix.weight for matrix in matrices]))
    bias = fused_bias(matrices)
    if bias is not None:
        spec.bias = _array(bias)


def _set_norm(spec: Any, norm: Any) -> None:
    """Copy a norm's weight and any bias into its spec."""
    spec.gamma = _array(norm.weight)
    if isinstance(norm, nn.LayerNorm):
        spec.beta = _array(norm.bias)


def _array(tensor: Tensor) -> Any:
    """Return a tensor as a numpy array. The array is a copy, because quantising scales it in place."""
    return tensor.detach().cpu().numpy().copy()
