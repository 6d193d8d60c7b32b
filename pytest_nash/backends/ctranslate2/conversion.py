"""A model, pruned or not, as CTranslate2 stores it. Its own converter reads stock checkpoints only.

There, an FFN may have any width, but a stack has one number of heads.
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
FEWEST_NEURONS = 8  # for an FFN that kept none
STREAM_SCALE = 2**-6  # a power of two, which rounds nothing


def library() -> Any:
    try:
        import ctranslate2
    except ImportError:
        raise SettingError("CTranslate2 is not installed. Run: pip install 'ctranslate2>=4.9'") from None
    return ctranslate2


def widths(view: Stack) -> list[int]:
    """The units that each sublayer gets."""
    heads = max(1, *(sub.units for sub in view.sublayers if sub.kind != "ffn"))
    return [(sub.units or FEWEST_NEURONS) if sub.kind == "ffn" else heads for sub in view.sublayers]


def vocabulary(model: Any, tokenizer: Any) -> list[str]:
    """A distinct string for every row of the embedding, which can have more than the tokenizer."""
    known = {index: token for token, index in every_token(tokenizer).items()}
    return [known.get(index, f"<no token {index}>") for index in range(model.config.vocab_size)]


def convert(model: Any, tokens: Sequence[str], unknown: int, dtype: str, folder: Path) -> None:
    model = balanced(model) if dtype == "int8" else model
    model = with_small_stream(model) if dtype == "float16" else model
    spec = _whisper_spec(model, tokens) if takes_audio(model.config) else _translator_spec(model, tokens, unknown)
    _set(spec.decoder.projection, Matrix((projection := head(model)).linear.weight, projection.bias))
    spec.decoder.scale_outputs = projection.scale
    save(spec, dtype, folder)


def save(spec: Any, dtype: str, folder: Path) -> None:
    """Write a model's weights in that precision. int8 is bounded, so that it overflows on no CPU."""
    spec.validate()
    spec.optimize(None if dtype == "int8" else dtype)
    if dtype == "int8":
        bounded_int8.quantise(spec)
    folder.mkdir(parents=True, exist_ok=True)
    spec.save(str(folder))


def _translator_spec(model: Any, tokens: Sequence[str], unknown: int) -> Any:
    special = model.generation_config
    if not getattr(model.config, "share_encoder_decoder_embeddings", True):
        raise NashError("This model has a vocabulary for each language, which is not converted. Use another format.")
    spec = library().specs.TransformerSpec(*(_stack_spec(model, side) for side in SIDES))
    spec.register_source_vocabulary(list(tokens))
    spec.register_target_vocabulary(list(tokens))
    end, config = special.eos_token_id, spec.config
    config.bos_token = tokens[special.decoder_start_token_id]
    config.decoder_start_token = None if language_starts(special) else config.bos_token
    config.eos_token, config.unk_token = tokens[end[0] if isinstance(end, list) else end], tokens[unknown]
    norm: Any = stack(model, "encoder").sublayers[0].norm
    config.layer_norm_epsilon = norm.eps if isinstance(norm, nn.LayerNorm) else norm.variance_epsilon
    return spec


def _whisper_spec(model: Any, tokens: Sequence[str]) -> Any:
    special, (encoder, decoder) = model.generation_config, (stack(model, side) for side in SIDES)
    spec = library().specs.WhisperSpec(len(encoder.layers), widths(encoder)[0], 1, 1)
    spec.decoder, plain = _stack_spec(model, "decoder"), _stack_spec(model, "encoder")
    for name in ("layer", "layer_norm", "position_encodings"):
        setattr(spec.encoder, name, getattr(plain, name))
    convolution: Any
    for target, convolution in zip((spec.encoder.conv1, spec.encoder.conv2), encoder.convolutions, strict=True):
        _set(target, convolution)
    spec.register_vocabulary(list(tokens))
    config, layers = spec.config, len(decoder.layers)
    config.suppress_ids, config.suppress_ids_begin = special.suppress_tokens or [], special.begin_suppress_tokens or []
    config.lang_ids = sorted(getattr(special, "lang_to_id", {}).values())
    # For word times. The checkpoint's chosen heads may be gone, so this is the library's default.
    config.alignment_heads = list(product(range(layers // 2, layers), range(widths(decoder)[0])))
    return spec


def with_small_stream(model: Any) -> Any:
    """A twin with the same logits, whose residual stream fits float16.

    Flan-T5's passes 300,000. torch keeps that in float32, which CTranslate2 cannot. But only RMS norms read it, and
    they undo any scale. A family with LayerNorm is returned as it is.
    """
    if isinstance(stack(model, "encoder").sublayers[0].norm, nn.LayerNorm):
        return model
    twin = copy.deepcopy(model, sharing_weights(model))
    views = [stack(twin, side) for side in SIDES]
    sublayers = [sublayer for view in views for sublayer in view.sublayers]
    for writer in {*(view.embedding for view in views), *(sublayer.output for sublayer in sublayers)}:
        writer.weight = nn.Parameter(writer.weight * STREAM_SCALE, requires_grad=False)
    norm: Any
    for norm in (*(view.final_norm for view in views), *(sublayer.norm for sublayer in sublayers)):
        norm.variance_epsilon *= STREAM_SCALE**2
    return twin


def _stack_spec(model: Any, side: Side) -> Any:
    specs, view = library().specs, stack(model, side)
    first, units = view.sublayers[0], widths(view)
    if (activation := view.activation_name) not in ACTIVATIONS:
        raise NashError(f"CTranslate2 lacks this model's activation, {activation}. Use another runtime or format.")
    ends = {"layernorm_embedding": view.first_norm, "layer_norm": view.final_norm}
    ends = {name: norm for name, norm in ends.items() if not isinstance(norm, nn.Identity)}
    spec = (specs.TransformerEncoderSpec if side == "encoder" else specs.TransformerDecoderSpec)(
        len(view.layers),
        units[0],
        pre_norm=first.pre_norm,
        activation=specs.Activation[ACTIVATIONS[activation]],
        layernorm_embedding="layernorm_embedding" in ends,
        relative_attention_bias=first.position_table is not None,
        ffn_glu=len(view.sublayers[-1].inputs) > 1,
        rms_norm=not isinstance(first.norm, nn.LayerNorm),
        head_dim=first.unit_width,
    )
    if view.embedding is not None:
        (spec.embeddings[0] if side == "encoder" else spec.embeddings).weight = _array(view.embedding.weight)
    scale = view.embedding_scale * getattr(view.embedding, "embed_scale", 1)
    spec.scale_embeddings = float(scale) if scale != 1 else False
    for name, norm in ends.items():
        _set_norm(getattr(spec, name), norm)
    if view.position_rows is not None:
        spec.position_encodings.encodings = _array(view.position_rows)
    names = ("self_attention", "ffn") if side == "encoder" else ("self_attention", "attention", "ffn")
    targets = [getattr(layer, name) for layer in spec.layer for name in names]
    for target, sublayer, count in zip(targets, view.sublayers, units, strict=True):
        _set_sublayer(target, sublayer, count, model.config)
    return spec


def _set_sublayer(spec: Any, sublayer: Sublayer, units: int, config: Any) -> None:
    inputs, output, table = padded(sublayer, units)
    _set_norm(spec.layer_norm, sublayer.norm)
    if sublayer.kind == "ffn":
        for name, matrix in zip(("linear_0", "linear_0_noact"), inputs, strict=False):
            _set(getattr(spec, name), matrix)
        _set(spec.linear_1, output)
        return
    groups = [inputs[:1], inputs[1:], [output]] if sublayer.kind == "cross" else [inputs, [output]]
    for linear, group in zip(spec.linear, groups, strict=True):
        _set(linear, *group)
    spec.queries_scale = sublayer.scale
    if table is not None:
        spec.relative_attention_bias = _array(table)
        spec.relative_attention_max_distance = _array(torch.tensor(config.relative_attention_max_distance).int())


def _set(spec: Any, *matrices: Matrix) -> None:
    """Several are fused."""
    spec.weight = _array(torch.cat([matrix.weight for matrix in matrices]))
    if (bias := fused_bias(matrices)) is not None:
        spec.bias = _array(bias)


def _set_norm(spec: Any, norm: Any) -> None:
    spec.gamma = _array(norm.weight)
    if isinstance(norm, nn.LayerNorm):
        spec.beta = _array(norm.bias)


def _array(tensor: Tensor) -> Any:
    """A copy, as quantising scales it in place."""
    return tensor.detach().cpu().numpy().copy()
