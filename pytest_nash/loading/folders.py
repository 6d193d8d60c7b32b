"""Telling from its files what a model's folder holds."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.families import FAMILIES, is_prunable
from pytest_nash.loading import safety
from pytest_nash.store.pointers import refuse_pointer

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
CONVERTED_WEIGHTS = "model.bin"  # CTranslate2's own format, which is not a pickle
FAMILY_KEY = "pytest_nash_family"  # a key in an export's config, for a family that its weights do not reveal
VOCABULARY_MAP = "vmap.txt"
CONVERTED_VOCABULARIES = ("shared_vocabulary", "vocabulary", "source_vocabulary", "target_vocabulary")
TOKENIZER_FILES = (
    "tokenizer.json",
    "spiece.model",
    "vocab.json",
    "tokenizer.model",
    "sentencepiece.bpe.model",
    "vocab.txt",
)
# Every file that is read, apart from the weights. A fingerprint depends on their order.
SMALL_FILES = (
    CONFIG,
    INDEX,
    ADAPTER_CONFIG,
    "generation_config.json",
    *TOKENIZER_FILES,
    "source.spm",
    "target.spm",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    VOCABULARY_MAP,
    *(f"{name}.{suffix}" for name in CONVERTED_VOCABULARIES for suffix in ("json", "txt")),
)
# A `prunable` model is of a family in `FAMILIES`, in floating point. `transformers` is any other model of that library.
Kind = Literal["prunable", "transformers", "adapter", "ctranslate2"]


def kind(folder: Path) -> Kind:
    """Return the kind of model that a folder holds. Raise if it holds none, or is not safe to load."""
    for file in folder.glob("*.safetensors"):
        refuse_pointer(file)
    for name in SMALL_FILES:
        refuse_pointer(folder / name)

    if (folder / ADAPTER_CONFIG).exists():
        if (folder / CONFIG).exists() and weights_exist(folder, "transformers"):
            raise NashError(f"{folder} holds a model and an adapter. Merge it, or move the adapter to its own folder.")
        safety.read_config(folder / ADAPTER_CONFIG)  # raises if the config is damaged or unsafe
        return "adapter"

    if not (folder / CONFIG).exists():
        _raise_if_nested_or_other_format(folder)
    config = safety.read_config(folder / CONFIG)
    has_converted_vocabulary = any(has_match(folder, f"{name}.*") for name in CONVERTED_VOCABULARIES)
    if has_converted_vocabulary and not weights_exist(folder, "prunable"):
        refuse_pointer(folder / CONVERTED_WEIGHTS)
        return "ctranslate2"

    if not isinstance(config.get("model_type"), str):
        raise NashError(f"{folder / CONFIG} is missing or damaged. Give a folder that `save_pretrained` wrote.")
    is_encoder_decoder = config.get("is_encoder_decoder", True)
    is_quantised = config.get("quantization_config")
    if is_encoder_decoder and not is_quantised and is_prunable(config["model_type"]):
        return "prunable"
    return "transformers"


def has_match(folder: Path, pattern: str) -> bool:
    """Return whether any path in the folder matches a glob pattern."""
    return any(folder.glob(pattern))


def _raise_if_nested_or_other_format(folder: Path) -> None:
    """Raise if the folder has no config because its model is in a subfolder or in another format."""
    subfolders = [file.parent for name in (CONFIG, ADAPTER_CONFIG) for file in folder.glob(f"*/{name}")]
    if subfolders:
        # Sorting by length first puts checkpoint-1000 after checkpoint-500.
        subfolders.sort(key=lambda path: (len(path.name), path.name))
        raise NashError(
            f"{folder} holds no model, but {len(subfolders)} folder(s) in it do. Name one, such as {subfolders[-1]}."
        )
    message = other_format(folder)
    if message:
        raise NashError(message)


def other_format(folder: Path) -> str | None:
    """Return a message on how to run the folder's ONNX or GGUF weights, or None if it has neither."""
    if has_match(folder, "*.onnx") or has_match(folder, "onnx/*.onnx"):
        return f"{folder} holds an ONNX export. Run it by command:PROGRAM, as examples/onnx_model.py shows."
    if has_match(folder, "*.gguf"):
        largest = max(folder.glob("*.gguf"), key=lambda file: file.lstat().st_size)
        return f"{folder} holds GGUF files. Name one on this machine, such as {largest.name}."
    return None


def description(folder: Path) -> str:
    """Describe a model that cannot be pruned in a few words, such as "an adapter"."""
    model_kind = kind(folder)
    if model_kind == "adapter":
        return "an adapter"
    if model_kind == "ctranslate2":
        return "a CTranslate2 folder"
    config = safety.read_config(folder / CONFIG)
    if config.get("quantization_config"):
        return "a quantised checkpoint"
    return f"a '{config['model_type']}' model"


def prunable_families() -> str:
    """Return the titles of the families that can be pruned, in the form "A, B and C"."""
    titles = [family.title for family in FAMILIES]
    return f"{', '.join(titles[:-1])} and {titles[-1]}"


def weight_files(folder: Path, model_kind: Kind) -> list[str]:
    """Return the names of the weight files that a folder of this kind should have."""
    if model_kind == "adapter":
        return [ADAPTER_WEIGHTS]
    if model_kind == "ctranslate2":
        return [CONVERTED_WEIGHTS]
    if (folder / INDEX).exists():
        shards = safety.shards(folder / INDEX)
        if shards and not (folder / WEIGHTS).exists():
            return shards
    return [WEIGHTS]


def weights_exist(folder: Path, model_kind: Kind) -> bool:
    """Return whether all the weight files exist. A download that broke off leaves only the small files."""
    return all((folder / file).exists() for file in weight_files(folder, model_kind))


def tokenizer_in(folder: Path) -> Path | None:
    """Return the folder that holds a model's tokenizer, or None. A CTranslate2 export keeps it in a subfolder."""
    files = (*TOKENIZER_FILES, "tokenizer_config.json")  # a tokenizer of bytes has only its config
    for place in (folder, folder / "tokenizer"):
        if any((place / file).exists() for file in files):
            return place
    return None


def generation_config(folder: Path) -> dict[str, Any]:
    """Return the content of the folder's generation_config.json, or an empty dict if there is no such file."""
    file = folder / "generation_config.json"
    return safety.read_config(file) if file.exists() else {}


def update_config(folder: Path, changes: dict[str, object]) -> None:
    """Set keys in the folder's config.json."""
    config = safety.read_config(folder / CONFIG) | changes
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def fingerprint(models: Sequence[Path], tokenizer: Path) -> str:
    """Return a hash of the files that are loaded from the models' folders and the tokenizer's."""
    files = [file for folder in models for file in sorted(folder.glob("*.safetensors"))]
    files += [folder / name for folder in models for name in (*SMALL_FILES, CONVERTED_WEIGHTS)]
    files += [tokenizer / name for name in SMALL_FILES if name not in (CONFIG, INDEX)]
    hashes = []
    for file in dict.fromkeys(files):  # each once, in order
        if not file.exists():
            continue
        with file.open("rb") as content:
            file_hash = hashlib.file_digest(content, "sha256").hexdigest()
        hashes.append((file.name, file_hash))
    return digest(hashes, 16)
