"""The `checkpoint` backend: a folder or a Hub name, loaded as what it holds."""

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
# Of the libraries that run quantised weights, those whose versions a baseline records.
QUANTISERS = ("bitsandbytes", "torchao", "compressed-tensors")


def load(spec: ModelSpec, environment: Environment) -> Model:
    folder = hub.locate(spec.location, Network(), only="prunable" if spec.role == "dense" else None).absolute()
    kind = folders.kind(folder)
    if spec.role == "dense" and kind != "prunable":
        raise not_prunable(spec, f": it is {folders.description(folder)}, and only {folders.prunable_families()} can")
    tokenizer, notices = _tokenizer_folder(spec, folder)
    if kind == "ctranslate2":
        model = text_model.load(spec, folder, tokenizer, environment.device)
    elif spec.execution.dtype == "int8" and spec.execution.runtime != "ctranslate2" and kind == "prunable":
        raise SettingError(f"{spec.option('dtype')}=int8 needs {spec.option('runtime')}=ctranslate2. Add that.")
    else:
        model = (_prunable if kind == "prunable" else _any)(spec, folder, tokenizer, environment.device)
    model.info = replace(model.info, notices=(*notices, *model.info.notices))
    return model


def not_prunable(spec: ModelSpec, reason: str = "") -> SettingError:
    return SettingError(
        f"{spec} cannot be pruned{reason}. Gate it as it is with --nash-method=none, "
        "or name a second model to gate against it with --nash-candidate."
    )


def _tokenizer_folder(spec: ModelSpec, folder: Path) -> tuple[Path, list[str]]:
    """The model's, an adapter's base model's, or else the other model's, with a notice."""

    def of(model: Path, start: Path) -> Path | None:
        found = folders.tokenizer_in(model)
        return found or (of(adapters.base_folder(model, start), start) if folders.kind(model) == "adapter" else None)

    if found := of(folder, spec.base):
        return found, []
    other = spec.other
    if other and other.backend == CHECKPOINT and (found := of(hub.locate(other.location, Network()), other.base)):
        return found, [f"the {spec.role} has no tokenizer, so it borrows the {other.role}'s"]
    raise NashError(f"{folder} has no tokenizer. Save it there with `tokenizer.save_pretrained`.")


def _prunable(spec: ModelSpec, folder: Path, tokenizer: Path, device: str) -> Model:
    """Load it in the precision that it holds. A model that is to be pruned, converted or shortlisted is in float32."""
    config = pretrained.load_config(folder)
    stored = _name(config.dtype)
    execution = spec.execution
    notices = []
    corrections = []
    if execution.dtype == "auto" and stored in HALF_PRECISIONS:
        if spec.role == "dense" or execution.runtime == "ctranslate2" or execution.projection != "full":
            name = Path(spec.location).name
            notices.append(f"{name} is stored in {stored}, but runs in float32; {spec.option('dtype')} sets that")
        else:
            execution = replace(execution, dtype=stored)
            if spec.execution != Execution() or (spec.role != "alone" and family_of(config).name in FIRST_FAMILIES):
                corrections.append(f"a checkpoint that is stored in {stored} now runs in it")
    seq2seq.check(execution, torch.device(device))
    model = seq2seq.Seq2SeqModel(checkpoint.load(folder, tokenizer_folder=tokenizer), execution, folder, device)
    info = model.info
    model.info = replace(info, notices=(*notices, *info.notices), corrections=(*corrections, *info.corrections))
    return model


def _any(spec: ModelSpec, folder: Path, tokenizer: Path, device: str) -> Model:
    """Under transformers. What the folder cannot run in is an error, unless it was only inherited."""
    execution, is_adapter = spec.execution, folders.kind(folder) == "adapter"
    unfit = {"runtime": execution.runtime != "transformers", "dtype": execution.dtype == "int8"}
    if key := next((key for key in unfit if unfit[key] and key in spec.asked), None):
        raise SettingError(
            f"{spec} is {folders.description(folder)}, which {spec.option(key)}={getattr(execution, key)} cannot run. "
            "Leave that out, or name a folder that `ct2-transformers-converter` made from it."
        )
    if execution.projection != "full":
        raise SettingError(f"--nash-projection={execution.projection} is for {folders.prunable_families()} alone.")
    base = adapters.base_folder(folder, spec.base) if is_adapter else folder
    quantised = getattr(config := pretrained.load_config(base), "quantization_config", None)
    if takes_audio(config):
        return _adapted_whisper(spec, folder, base, tokenizer, device)
    dtype = "auto" if unfit["dtype"] else execution.dtype
    # Quantised weights cannot be moved once they are loaded.
    model, notices = pretrained.load_model(base, dtype, **{"device_map": device} if quantised else {})
    model = model if quantised else model.to(device)
    method, bits = _quantisation(quantised) if quantised else ("", "")
    precision = f"{method}{bits}, over {_name(model.dtype)}" if quantised else _name(model.dtype)
    info = ModelInfo(
        family=family_of(config).name if is_prunable(config.model_type) else "default",
        fingerprint=folders.fingerprint([base, folder], tokenizer),
        libraries=(*seq2seq.LIBRARIES, *["peft"] * is_adapter, *[method] * (method in QUANTISERS)),
        variation={"precision": precision},
        precision=precision,
        runtime="transformers",
        notices=notices,
    )
    model = (adapters.attach(model, folder) if is_adapter else model).eval().requires_grad_(False)
    loaded_tokenizer = pretrained.load_tokenizer(tokenizer)
    if _add_end_tokens(model, loaded_tokenizer, folder if is_adapter else None):
        info = replace(info, corrections=(tokenizing.ENDS_CORRECTION,))
    kind = EncoderDecoderModel if config.is_encoder_decoder else DecoderOnlyModel
    return kind(model, loaded_tokenizer, info)


def _add_end_tokens(model: Any, tokenizer: Any, adapter: Path | None) -> bool:
    """Add the end tokens that tuning for chat names apart from the base model's, and return whether there were any."""
    named = tokenizing.token_list(folders.generation_config(adapter).get("eos_token_id")) if adapter else []
    if tokenizer.chat_template or (adapter and folders.tokenizer_in(adapter)):
        named.append(tokenizer.eos_token_id)
    known = tokenizing.end_tokens_or_default(model.generation_config.eos_token_id, tokenizer)
    more = tokenizing.more_end_tokens(known, named, model.get_input_embeddings().weight.shape[0])
    model.generation_config.eos_token_id = [*known, *more]
    return bool(more)


def _adapted_whisper(spec: ModelSpec, folder: Path, base: Path, tokenizer: Path, device: str) -> Model:
    """The adapter is merged into its base model."""
    if folders.kind(base) != "prunable":
        raise SettingError(f"{spec} is a quantised Whisper. Convert it for CTranslate2, or run it by command:PROGRAM.")
    seq2seq.check(spec.execution, torch.device(device))
    loaded = checkpoint.load(base, tokenizer_folder=tokenizer)
    if not hasattr(adapted := adapters.attach(loaded.model, folder), "merge_and_unload"):
        raise SettingError(f"{spec} is a kind of adapter that cannot be merged. Run it by command:PROGRAM.")
    merged = adapted.merge_and_unload().eval().requires_grad_(False)
    return seq2seq.Seq2SeqModel(replace(loaded, model=merged), spec.execution, None, device)


def _quantisation(settings: dict[str, Any]) -> tuple[str, str]:
    bits = 4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else settings.get("bits")
    return str(settings.get("quant_method", "bitsandbytes")), f" {bits}-bit" if bits else ""


def _name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
