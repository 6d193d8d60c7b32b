"""The `checkpoint` backend: it loads a folder or a Hub name in the way that suits its content."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pytest_nash.backends.ctranslate2 import text_model
from pytest_nash.backends.transformers import seq2seq, tokenizing
from pytest_nash.backends.transformers.decoder_only import DecoderOnlyModel
from pytest_nash.backends.transformers.encoder_decoder import EncoderDecoderModel
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError, SettingError
from pytest_nash.core.families import FIRST_FAMILIES, family_of, is_prunable, takes_audio
from pytest_nash.core.model import CHECKPOINT, Execution, Model, ModelInfo, ModelSpec
from pytest_nash.loading import adapters, folders, hub, pretrained
from pytest_nash.models import checkpoint
from pytest_nash.store.network import Network

HALF_PRECISIONS = ("bfloat16", "float16")
# The libraries for quantised weights whose versions a baseline records.
QUANTISERS = ("bitsandbytes", "torchao", "compressed-tensors")


def load(spec: ModelSpec, environment: Environment) -> Model:
    """Find or download the model that `spec` names, and load it for the runtime that can run it."""
    to_prune = spec.role == "dense"
    folder = hub.locate(spec.location, Network(), only="prunable" if to_prune else None).absolute()
    kind = folders.kind(folder)
    if to_prune and kind != "prunable":
        raise not_prunable(spec, f": it is {folders.description(folder)}, and only {folders.prunable_families()} can")

    tokenizer_folder, notices = _find_tokenizer(spec, folder)
    if kind == "ctranslate2":
        model = text_model.load(spec, folder, tokenizer_folder, environment.device)
    elif kind == "prunable":
        model = _load_prunable(spec, folder, tokenizer_folder, environment.device)
    else:
        model = _load_stock(spec, folder, tokenizer_folder, environment.device)
    model.info = replace(model.info, notices=(*notices, *model.info.notices))
    return model


def not_prunable(spec: ModelSpec, reason: str = "") -> SettingError:
    """Return the error for a model that was to be pruned, but cannot be."""
    return SettingError(
        f"{spec} cannot be pruned{reason}. Gate it as it is with --nash-method=none, "
        "or name a second model to gate against it with --nash-candidate."
    )


def _find_tokenizer(spec: ModelSpec, folder: Path) -> tuple[Path, list[str]]:
    """Return the folder of the model's tokenizer, and a notice if it is borrowed from the run's other model."""
    own_folder = _own_tokenizer(folder, spec.base)
    if own_folder:
        return own_folder, []
    other = spec.other
    if other and other.backend == CHECKPOINT:
        other_folder = hub.locate(other.location, Network())
        borrowed_folder = _own_tokenizer(other_folder, other.base)
        if borrowed_folder:
            return borrowed_folder, [f"the {spec.role} has no tokenizer, so it borrows the {other.role}'s"]
    raise NashError(f"{folder} has no tokenizer. Save it there with `tokenizer.save_pretrained`.")


def _own_tokenizer(folder: Path, start: Path) -> Path | None:
    """Return the folder of a model's tokenizer, or None.

    An adapter without a tokenizer uses that of its base model, whose path may be relative to `start`.
    """
    tokenizer_folder = folders.tokenizer_in(folder)
    if tokenizer_folder:
        return tokenizer_folder
    if folders.kind(folder) == "adapter":
        return _own_tokenizer(adapters.base_folder(folder, start), start)
    return None


def _load_prunable(spec: ModelSpec, folder: Path, tokenizer_folder: Path, device: str) -> Model:
    """Load a model of a family that can be pruned.

    By default it runs in the precision that it is stored in, or in float32 if it is to be pruned, converted or
    shortlisted.
    """
    execution = spec.execution
    if execution.dtype == "int8" and execution.runtime != "ctranslate2":
        raise SettingError(f"{spec.option('dtype')}=int8 needs {spec.option('runtime')}=ctranslate2. Add that.")

    config = pretrained.load_config(folder)
    stored_dtype = _dtype_name(config.dtype)
    notices = []
    corrections = []
    if execution.dtype == "auto" and stored_dtype in HALF_PRECISIONS:
        needs_float32 = spec.role == "dense" or execution.runtime == "ctranslate2" or execution.projection != "full"
        if needs_float32:
            name = Path(spec.location).name
            notices.append(f"{name} is stored in {stored_dtype}, but runs in float32; {spec.option('dtype')} sets that")
        else:
            execution = replace(execution, dtype=stored_dtype)
            has_custom_execution = spec.execution != Execution()
            older_baselines_used_float32 = has_custom_execution or (
                spec.role != "alone" and family_of(config).name in FIRST_FAMILIES
            )
            if older_baselines_used_float32:
                corrections.append(f"a checkpoint that is stored in {stored_dtype} now runs in it")

    seq2seq.check(execution, torch.device(device))
    loaded = checkpoint.load(folder, tokenizer_folder=tokenizer_folder)
    model = seq2seq.Seq2SeqModel(loaded, execution, folder, device)
    info = model.info
    model.info = replace(info, notices=(*notices, *info.notices), corrections=(*corrections, *info.corrections))
    return model


def _load_stock(spec: ModelSpec, folder: Path, tokenizer_folder: Path, device: str) -> Model:
    """Load an adapter, or a model that cannot be pruned, to run under transformers."""
    is_adapter = folders.kind(folder) == "adapter"
    _check_stock_execution(spec, folder)
    base = adapters.base_folder(folder, spec.base) if is_adapter else folder
    config = pretrained.load_config(base)
    quantisation = getattr(config, "quantization_config", None)
    if takes_audio(config):
        return _load_adapted_whisper(spec, folder, base, tokenizer_folder, device)

    dtype = "auto" if spec.execution.dtype == "int8" else spec.execution.dtype  # an inherited int8 is ignored
    if quantisation:  # quantised weights cannot be moved once they are loaded
        model, notices = pretrained.load_model(base, dtype, device_map=device)
    else:
        model, notices = pretrained.load_model(base, dtype)
        model = model.to(device)

    precision = _dtype_name(model.dtype)
    libraries = list(seq2seq.LIBRARIES)
    if is_adapter:
        libraries.append("peft")
    if quantisation:
        method = str(quantisation.get("quant_method", "bitsandbytes"))
        precision = f"{method}{_bits_suffix(quantisation)}, over {precision}"
        if method in QUANTISERS:
            libraries.append(method)
    info = ModelInfo(
        family=family_of(config).name if is_prunable(config.model_type) else "default",
        fingerprint=folders.fingerprint([base, folder], tokenizer_folder),
        libraries=tuple(libraries),
        variation={"precision": precision},
        precision=precision,
        runtime="transformers",
        notices=notices,
    )

    if is_adapter:
        model = adapters.attach(model, folder)
    model = model.eval().requires_grad_(False)
    tokenizer = pretrained.load_tokenizer(tokenizer_folder)
    has_new_ends = _add_end_tokens(model, tokenizer, adapter=folder if is_adapter else None)
    if has_new_ends:
        info = replace(info, corrections=(tokenizing.ENDS_CORRECTION,))
    if config.is_encoder_decoder:
        return EncoderDecoderModel(model, tokenizer, info)
    return DecoderOnlyModel(model, tokenizer, info)


def _check_stock_execution(spec: ModelSpec, folder: Path) -> None:
    """Raise if transformers cannot run the settings. A runtime or dtype counts only if it was set for this model."""
    execution = spec.execution
    unsupported = {"runtime": execution.runtime != "transformers", "dtype": execution.dtype == "int8"}
    for key, is_unsupported in unsupported.items():
        if is_unsupported and key in spec.asked:
            raise SettingError(
                f"{spec} is {folders.description(folder)}, "
                f"which {spec.option(key)}={getattr(execution, key)} cannot run. "
                "Leave that out, or name a folder that `ct2-transformers-converter` made from it."
            )
    if execution.projection != "full":
        raise SettingError(f"--nash-projection={execution.projection} is for {folders.prunable_families()} alone.")


def _add_end_tokens(model: Any, tokenizer: Any, adapter: Path | None) -> bool:
    """Add the end tokens that an adapter or a chat tokenizer names to the model's generation config.

    Return whether any of them was new. Tuning for chat often brings an end token that the base model does not list.
    """
    named_ends = []
    if adapter:
        named_ends = tokenizing.token_list(folders.generation_config(adapter).get("eos_token_id"))
    if tokenizer.chat_template or (adapter and folders.tokenizer_in(adapter)):
        named_ends.append(tokenizer.eos_token_id)
    known_ends = tokenizing.end_tokens_or_default(model.generation_config.eos_token_id, tokenizer)
    vocabulary_size = model.get_input_embeddings().weight.shape[0]
    new_ends = tokenizing.more_end_tokens(known_ends, named_ends, vocabulary_size)
    model.generation_config.eos_token_id = [*known_ends, *new_ends]
    return bool(new_ends)


def _load_adapted_whisper(spec: ModelSpec, folder: Path, base: Path, tokenizer_folder: Path, device: str) -> Model:
    """Load a Whisper adapter by merging it into its base model. A quantised Whisper is refused."""
    if folders.kind(base) != "prunable":
        raise SettingError(f"{spec} is a quantised Whisper. Convert it for CTranslate2, or run it by command:PROGRAM.")
    seq2seq.check(spec.execution, torch.device(device))
    loaded = checkpoint.load(base, tokenizer_folder=tokenizer_folder)
    adapted = adapters.attach(loaded.model, folder)
    if not hasattr(adapted, "merge_and_unload"):
        raise SettingError(f"{spec} is a kind of adapter that cannot be merged. Run it by command:PROGRAM.")
    merged = adapted.merge_and_unload().eval().requires_grad_(False)
    return seq2seq.Seq2SeqModel(replace(loaded, model=merged), spec.execution, None, device)


def _bits_suffix(quantisation: dict[str, Any]) -> str:
    """Return a text such as " 4-bit" for a `quantization_config`, or "" if it states no number of bits."""
    if quantisation.get("load_in_4bit"):
        return " 4-bit"
    if quantisation.get("load_in_8bit"):
        return " 8-bit"
    bits = quantisation.get("bits")
    return f" {bits}-bit" if bits else ""


def _dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
