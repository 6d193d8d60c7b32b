"""Refusing a model's folder before anything in it is loaded: other architectures, and whatever could run code."""

import json
from pathlib import Path

from pytest_nash.core.errors import NashError
from pytest_nash.core.families import FAMILIES

RESAVE = "Load the model in transformers, and save it in full with `save_pretrained`."


def check_config(name: str, file: Path) -> None:
    try:
        config = json.loads(file.read_bytes())
        model_type = config["model_type"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise NashError(f"{file} is missing or damaged. Give a folder that `save_pretrained` wrote.") from None
    if model_type not in [family.model_type for family in FAMILIES]:
        *others, last = (family.title for family in FAMILIES)
        raise NashError(f"{name} is a '{model_type}' model. Supported: {', '.join(others)} and {last}.")
    for key, value in config.items():
        # These make transformers fetch a kernel, open another weights' file, or hand the weights to another library.
        fetches = "implementation" in key and "/" in str(value)
        if fetches or (value and key in ("transformers_weights", "quantization_config")):
            raise NashError(f"{file} sets `{key}`, and only plain safetensors weights are read. Remove that key.")
    if (file.parent / "adapter_config.json").exists():
        raise NashError(f"{name} holds an adapter. Merge it into the model, and save that in a folder of its own.")


def shards(index: Path) -> list[str]:
    """The files that an index names. transformers would unpickle one with another suffix."""
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        odd = [name for name in names if Path(name).name != name or not name.endswith(".safetensors")]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise NashError(f"{index} is damaged. {RESAVE}") from None
    if odd:
        raise NashError(f"{index} names {odd[0]}, which is no safetensors file beside it. {RESAVE}")
    return names
