"""What a model's folder holds, told by its content."""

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

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
CONVERTED_WEIGHTS = "model.bin"  # CTranslate2's own format, which is no pickle
FAMILY_KEY = "pytest_nash_family"  # in the config of an export whose weights do not tell it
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
SMALL_FILES = (
    *(CONFIG, INDEX, ADAPTER_CONFIG, "generation_config.json", *TOKENIZER_FILES, "source.spm", "target.spm"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt", "chat_template.jinja"),
    *("chat_template.json", VOCABULARY_MAP),
    *(f"{name}.{suffix}" for name in CONVERTED_VOCABULARIES for suffix in ("json", "txt")),
)
# `prunable` is of a family in `FAMILIES`, in floating point, and `transformers` any other model of that library.
Kind = Literal["prunable", "transformers", "adapter", "ctranslate2"]


def kind(folder: Path) -> Kind:
    """It raises for a folder that is not safe to load."""
    for file in (*folder.glob("*.safetensors"), *(folder / name for name in SMALL_FILES)):
        refuse_pointer(file)
    if (folder / ADAPTER_CONFIG).exists():
        if (folder / CONFIG).exists() and weights_exist(folder, "transformers"):
            raise NashError(f"{folder} holds a model and an adapter. Merge it, or move the adapter to its own folder.")
        safety.read_config(folder / ADAPTER_CONFIG)
        return "adapter"
    if not (folder / CONFIG).exists():
        _explain_no_config(folder)
    config = safety.read_config(folder / CONFIG)
    if any(any(folder.glob(f"{name}.*")) for name in CONVERTED_VOCABULARIES) and not weights_exist(folder, "prunable"):
        refuse_pointer(folder / CONVERTED_WEIGHTS)
        return "ctranslate2"
    if not isinstance(config.get("model_type"), str):
        raise NashError(f"{folder / CONFIG} is missing or damaged. Give a folder that `save_pretrained` wrote.")
    plain = config.get("is_encoder_decoder", True) and not config.get("quantization_config")
    return "prunable" if plain and is_prunable(config["model_type"]) else "transformers"


def _explain_no_config(folder: Path) -> None:
    """If the model is nearby, or in another form."""
    inner = [file.parent for name in (CONFIG, ADAPTER_CONFIG) for file in folder.glob(f"*/{name}")]
    if inner := sorted(inner, key=lambda path: (len(path.name), path.name)):
        raise NashError(f"{folder} holds no model, but {len(inner)} folder(s) in it do. Name one, such as {inner[-1]}.")
    if cause := other_format(folder):
        raise NashError(cause)


def other_format(folder: Path) -> str | None:
    """Why it has no weights that are read, if it has others."""
    if any(folder.glob("*.onnx")) or any(folder.glob("onnx/*.onnx")):
        return f"{folder} holds an ONNX export. Run it by command:PROGRAM, as examples/onnx_model.py shows."
    if any(folder.glob("*.gguf")):
        return f"{folder} holds a GGUF file. Serve it with llama.cpp, and name it as openai:MODEL@URL."
    return None


def description(folder: Path) -> str:
    """Of one that cannot be pruned."""
    if (held := kind(folder)) in ("adapter", "ctranslate2"):
        return "an adapter" if held == "adapter" else "a CTranslate2 folder"
    config = safety.read_config(folder / CONFIG)
    return "a quantised checkpoint" if config.get("quantization_config") else f"a '{config['model_type']}' model"


def prunable_families() -> str:
    *others, last = (family.title for family in FAMILIES)
    return f"{', '.join(others)} and {last}"


def weight_files(folder: Path, held: Kind) -> list[str]:
    if held in ("adapter", "ctranslate2"):
        return [ADAPTER_WEIGHTS if held == "adapter" else CONVERTED_WEIGHTS]
    shards = safety.shards(folder / INDEX) if (folder / INDEX).exists() else []
    return shards if shards and not (folder / WEIGHTS).exists() else [WEIGHTS]


def weights_exist(folder: Path, held: Kind) -> bool:
    """A download that broke off leaves the small files without them."""
    return all((folder / file).exists() for file in weight_files(folder, held))


def tokenizer_in(folder: Path) -> Path | None:
    """`nash export` keeps a CTranslate2 model's in a folder of its own."""
    places = folder, folder / "tokenizer"
    files = (*TOKENIZER_FILES, "tokenizer_config.json")  # which is all that a tokenizer of bytes has
    return next((place for place in places if any((place / file).exists() for file in files)), None)


def generation_config(folder: Path) -> dict[str, Any]:
    """Return what its generation_config.json holds, if it has one."""
    file = folder / "generation_config.json"
    return safety.read_config(file) if file.exists() else {}


def update_config(folder: Path, changes: dict[str, object]) -> None:
    config = safety.read_config(folder / CONFIG) | changes
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def fingerprint(models: Sequence[Path], tokenizer: Path) -> str:
    """A hash of the files that are loaded from those folders."""
    files = [file for folder in models for file in sorted(folder.glob("*.safetensors"))]
    files += [folder / name for folder in models for name in (*SMALL_FILES, CONVERTED_WEIGHTS)]
    files += [tokenizer / name for name in SMALL_FILES if name not in (CONFIG, INDEX)]
    hashes = []
    for file in filter(Path.exists, dict.fromkeys(files)):
        with file.open("rb") as content:
            hashes.append((file.name, hashlib.file_digest(content, "sha256").hexdigest()))
    return digest(hashes, 16)
