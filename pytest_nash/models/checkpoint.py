"""A model with its tokenizer, loaded from a stock or a pruned folder."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import GenerationConfig

from pytest_nash.core.errors import NashError
from pytest_nash.core.families import Family, family_of
from pytest_nash.core.shape import ModelSize, Shape
from pytest_nash.loading import folders, pretrained, special_tokens, speech
from pytest_nash.loading.special_tokens import BANNED_TOKENS, SPECIAL_TOKENS, WHISPER_SETTINGS
from pytest_nash.models import saving
from pytest_nash.models.operations import architecture

MULTILINGUAL_VOCABULARY = 51_865  # a multilingual Whisper has at least this many tokens


@dataclass(frozen=True)
class Checkpoint:
    """A dense or pruned model, with its tokenizer."""

    model: Any
    tokenizer: Any
    config: Any  # describes the dense model, even when `model` is pruned
    shape: Shape | None = None  # what pruning kept of the dense model
    own_decoding: Mapping[str, object] = field(default_factory=dict)  # the decoding settings that the model came with
    notices: tuple[str, ...] = ()

    @property
    def size(self) -> ModelSize:
        """The sizes of the dense model."""
        return architecture(self.config).size(self.config)

    @property
    def family(self) -> Family:
        return family_of(self.config)

    def save(self, folder: Path) -> None:
        """Save the model in the format for pruned models. A dense model gets a shape that keeps everything."""
        shape = self.shape or self.size.whole()
        saving.save(folder, self.model, self.tokenizer, self.config, shape)
        self.save_extractor(folder)

    def save_extractor(self, folder: Path) -> None:
        """Save the feature extractor that prepares audio for the model. A model of text has none."""
        if self.family.takes_audio:
            speech.extractor_of(self.config).save_pretrained(folder)

    def save_stock(self, folder: Path) -> None:
        """Save a dense model as transformers stores it."""
        try:
            with pretrained.quiet():
                self.model.save_pretrained(folder)
        except SafetensorError as error:  # safetensors reports a full disk this way
            raise OSError(str(error)) from error
        if self.tokenizer.is_fast:
            self.tokenizer.backend_tokenizer.no_truncation()  # the backend remembers the last call's truncation
        self.tokenizer.save_pretrained(folder)
        self.save_extractor(folder)

    def fingerprint(self) -> str:
        """Return a hash of everything that decides the outputs. The model's location is left out."""
        content = hashlib.sha256()
        for name, tensor in (*self.model.named_parameters(), *self.model.named_buffers()):
            content.update(name.encode())
            content.update(_bytes_of(tensor))
        config = _config_state(self.config)
        tokens = _token_state(self.model.generation_config)
        tokenizer = _tokenizer_state(self.tokenizer)
        shape = self.shape.to_json() if self.shape else None
        content.update(json.dumps([config, tokens, tokenizer, shape], sort_keys=True).encode())
        return content.hexdigest()[:16]


def _bytes_of(tensor: torch.Tensor) -> Any:
    """Return a tensor's raw bytes as a numpy array."""
    flat = tensor.detach().cpu().contiguous().flatten()
    return flat.view(torch.uint8).numpy()


def _config_state(config: Any) -> dict[str, Any]:
    """Return a config's entries, without its private ones and the version of transformers."""
    entries = config.to_diff_dict()
    return {key: value for key, value in entries.items() if key != "transformers_version" and key[0] != "_"}


def _token_state(generation_config: Any) -> dict[str, Any]:
    """Return a generation config's special tokens, banned tokens and Whisper settings."""
    tokens = {name: getattr(generation_config, name) for name in SPECIAL_TOKENS}
    return tokens | _present_settings(generation_config, *BANNED_TOKENS, *WHISPER_SETTINGS, "is_multilingual")


def _tokenizer_state(tokenizer: Any) -> Any:
    """Return what identifies a tokenizer, as data that JSON can hold."""
    if not tokenizer.is_fast:
        return [type(tokenizer).__name__, tokenizer.get_vocab()]
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    return state | {"truncation": None, "padding": None}  # the backend remembers both from the last call


def load(folder: Path, device: torch.device | str = "cpu", tokenizer_folder: Path | None = None) -> Checkpoint:
    """Load a stock or pruned model in float32, for inference. Raise if its family cannot be pruned."""
    if folders.kind(folder) != "prunable":
        raise NashError(f"{folder} is {folders.description(folder)}. Supported: {folders.prunable_families()}.")
    tokenizer = pretrained.load_tokenizer(tokenizer_folder or folder)
    config = pretrained.load_config(folder)
    shape: Shape | None = None
    notices: tuple[str, ...] = ()
    if (folder / saving.MANIFEST).exists():
        with pretrained.loading(folder):
            model, shape = saving.load(folder, config)
    else:
        model, notices = pretrained.load_model(folder, torch.float32)
        for weight in model.parameters():  # copied out of the memory map, as a pruned model's weights are
            weight.data = weight.data.clone()
    own_decoding = pretrained.own_decoding(model)
    # Keep only the tokens, so that the model's other generation settings do not affect decoding.
    model.generation_config = GenerationConfig(**_special_tokens(model, folder), **_family_tokens(model, tokenizer))
    model = model.to(device).eval().requires_grad_(False)
    return Checkpoint(model, tokenizer, config, shape, own_decoding, notices)


def _special_tokens(model: Any, folder: Path) -> dict[str, Any]:
    """Return the model's special tokens. Any that its generation config lacks are filled in as `generate` does."""
    tokens = {name: getattr(model.generation_config, name) for name in SPECIAL_TOKENS}
    eos_ids = tokens["eos_token_id"]
    first_eos = eos_ids[0] if isinstance(eos_ids, list) else eos_ids
    fallbacks = {"decoder_start_token_id": tokens["bos_token_id"], "pad_token_id": first_eos, "eos_token_id": None}
    for name, fallback in fallbacks.items():
        if tokens[name] is None:
            tokens[name] = getattr(model.config, name, None)
        if tokens[name] is None:
            tokens[name] = fallback
        if tokens[name] is None:
            raise NashError(f"{folder} sets no `{name}`. Add it to generation_config.json or config.json.")
    return tokens


def _family_tokens(model: Any, tokenizer: Any) -> dict[str, Any]:
    """Return the model's banned tokens. Add its language tokens or, for audio, Whisper's tokens and settings."""
    family = family_of(model.config)
    stored = model.generation_config
    bans = _present_settings(stored, *BANNED_TOKENS)
    if not family.takes_audio:
        return bans | special_tokens.of_languages(tokenizer)
    is_multilingual = getattr(stored, "is_multilingual", model.config.vocab_size >= MULTILINGUAL_VOCABULARY)
    whisper_settings = _present_settings(stored, *WHISPER_SETTINGS)
    whisper_tokens = special_tokens.of_whisper(tokenizer.get_vocab(), is_multilingual)
    return bans | whisper_settings | whisper_tokens


def _present_settings(settings: Any, *names: str) -> dict[str, Any]:
    """Return those of the named settings that are present and not None."""
    values = {name: getattr(settings, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None}
