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

MULTILINGUAL_VOCABULARY = 51_865  # Whisper's, at least


@dataclass(frozen=True)
class Checkpoint:
    """`config` describes the dense model, of which `shape`, if there is one, says what was kept."""

    model: Any
    tokenizer: Any
    config: Any
    shape: Shape | None = None
    own_decoding: Mapping[str, object] = field(default_factory=dict)  # the settings that it came with
    notices: tuple[str, ...] = ()

    @property
    def size(self) -> ModelSize:
        return architecture(self.config).size(self.config)

    @property
    def family(self) -> Family:
        return family_of(self.config)

    def save(self, folder: Path) -> None:
        saving.save(folder, self.model, self.tokenizer, self.config, self.shape or self.size.whole())
        self.save_extractor(folder)

    def save_extractor(self, folder: Path) -> None:
        """For whoever gives the model audio."""
        if self.family.takes_audio:
            speech.extractor_of(self.config).save_pretrained(folder)

    def save_stock(self, folder: Path) -> None:
        """A dense model, as transformers stores it."""
        try:
            with pretrained.quiet():
                self.model.save_pretrained(folder)
        except SafetensorError as error:  # how it reports a full disk
            raise OSError(str(error)) from error
        if self.tokenizer.is_fast:
            self.tokenizer.backend_tokenizer.no_truncation()  # it remembers the last call's
        self.tokenizer.save_pretrained(folder)
        self.save_extractor(folder)

    def fingerprint(self) -> str:
        """A hash of everything that decides the outputs, and not of where it is stored."""
        content = hashlib.sha256()
        for name, tensor in (*self.model.named_parameters(), *self.model.named_buffers()):
            content.update(name.encode())
            content.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
        config = {k: v for k, v in self.config.to_diff_dict().items() if k != "transformers_version" and k[0] != "_"}
        tokens = {name: getattr(self.model.generation_config, name) for name in SPECIAL_TOKENS}
        tokens |= _stated(self.model.generation_config, *BANNED_TOKENS, *WHISPER_SETTINGS, "is_multilingual")
        if self.tokenizer.is_fast:  # whose backend remembers the last call's truncation and padding
            tokenizer = json.loads(self.tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
        else:
            tokenizer = [type(self.tokenizer).__name__, self.tokenizer.get_vocab()]
        shape = self.shape.to_json() if self.shape else None
        content.update(json.dumps([config, tokens, tokenizer, shape], sort_keys=True).encode())
        return content.hexdigest()[:16]


def load(folder: Path, device: torch.device | str = "cpu", tokenizer_folder: Path | None = None) -> Checkpoint:
    """Load in float32, for inference."""
    if folders.kind(folder) != "prunable":
        raise NashError(f"{folder} is {folders.description(folder)}. Supported: {folders.prunable_families()}.")
    tokenizer, config = pretrained.load_tokenizer(tokenizer_folder or folder), pretrained.load_config(folder)
    if (folder / saving.MANIFEST).exists():
        with pretrained.loading(folder):
            (model, shape), notices = saving.load(folder, config), tuple[str, ...]()
    else:
        (model, notices), shape = pretrained.load_model(folder, torch.float32), None
        for weight in model.parameters():  # out of the memory map, as a pruned model is
            weight.data = weight.data.clone()
    own_decoding = pretrained.own_decoding(model)
    model.generation_config = GenerationConfig(**_special_tokens(model, folder), **_family_tokens(model, tokenizer))
    return Checkpoint(model.to(device).eval().requires_grad_(False), tokenizer, config, shape, own_decoding, notices)


def _special_tokens(model: Any, folder: Path) -> dict[str, Any]:
    """Those that it lacks are filled as `generate` does."""
    tokens = {name: getattr(model.generation_config, name) for name in SPECIAL_TOKENS}
    end = tokens["eos_token_id"][0] if isinstance(tokens["eos_token_id"], list) else tokens["eos_token_id"]
    for name, other in (
        ("decoder_start_token_id", tokens["bos_token_id"]),
        ("pad_token_id", end),
        ("eos_token_id", None),
    ):
        candidates = tokens[name], getattr(model.config, name, None), other
        if (found := next((token for token in candidates if token is not None), None)) is None:
            raise NashError(f"{folder} sets no `{name}`. Add it to generation_config.json or config.json.")
        tokens[name] = found
    return tokens


def _family_tokens(model: Any, tokenizer: Any) -> dict[str, Any]:
    """Besides tokens, a checkpoint chooses nothing of how it decodes."""
    family, stored = family_of(model.config), model.generation_config
    bans = _stated(stored, *BANNED_TOKENS)
    if not family.takes_audio:
        return bans | special_tokens.of_languages(tokenizer)
    is_multilingual = getattr(stored, "is_multilingual", model.config.vocab_size >= MULTILINGUAL_VOCABULARY)
    return bans | _stated(stored, *WHISPER_SETTINGS) | special_tokens.of_whisper(tokenizer.get_vocab(), is_multilingual)


def _stated(settings: Any, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(settings, name, None)) is not None}
