"""Keeping a model's folder from running code: its files cannot have anything unpickled, imported or fetched."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

from pytest_nash.core.errors import NashError

RESAVE = "Load the model in transformers, and save it in full with `save_pretrained`."
# The keys of an adapter's config that make PEFT import a module, open other files, or pass `trust_remote_code` on.
ADAPTER_KEYS = ("megatron_config", "prompt_tuning_init_state_dict_path", "tokenizer_kwargs", "adapters")
HUB_KERNELS = "USE_HUB_KERNELS"


def read_config(file: Path) -> dict[str, Any]:
    """Read a model's or an adapter's config. Raise if it is missing, damaged, or not safe to load."""
    try:
        config: dict[str, Any] = json.loads(file.read_bytes())
        unsafe_key = _unsafe_key(config)
        if not unsafe_key and is_adapter(file):
            unsafe_key = _unsafe_adapter_key(config)
    except (OSError, ValueError, AttributeError, RecursionError):
        raise NashError(f"{file} is missing or damaged. Give a folder that `save_pretrained` wrote.") from None
    if unsafe_key:
        raise NashError(f"{file} sets `{unsafe_key}`, and only plain safetensors weights are read. Remove that key.")
    return config


def is_adapter(config_file: Path) -> bool:
    """Return whether a config file is an adapter's, judging by its name."""
    return config_file.name.startswith("adapter")


def _unsafe_key(config: dict[str, Any]) -> str | None:
    """Return the first key, in nested dicts too, that makes transformers fetch a kernel or open other weights."""
    for key, value in config.items():
        names_hub_kernel = "implementation" in key and "/" in str(value)
        names_weight_file = key == "transformers_weights" and value
        if names_hub_kernel or names_weight_file:
            return key
        if isinstance(value, dict):
            nested_key = _unsafe_key(value)
            if nested_key:
                return nested_key
    return None


def _unsafe_adapter_key(config: dict[str, Any]) -> str | None:
    """Return the first of `ADAPTER_KEYS` that the config sets."""
    for key in ADAPTER_KEYS:
        if config.get(key):
            return key
    return None


def shards(index: Path) -> list[str]:
    """Return the files that an index names. Raise unless all are safetensors files beside it.

    transformers would unpickle a file with another suffix.
    """
    try:
        weight_map = json.loads(index.read_bytes())["weight_map"]
        names = sorted(set(weight_map.values()))
        unsafe = [name for name in names if Path(name).name != name or not name.endswith(".safetensors")]
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise NashError(f"{index} is damaged. {RESAVE}") from None
    if unsafe:
        raise NashError(f"{index} names {unsafe[0]}, which is no safetensors file beside it. {RESAVE}")
    return names


@contextmanager
def no_hub_kernels(loading: bool = False) -> Iterator[None]:
    """Keep libraries from fetching a kernel from the Hub in the block, as a kernel is remote code.

    An environment variable is enough for transformers. bitsandbytes fetches a kernel when it is imported, so pass
    `loading` while a model loads: `kernels.get_kernel` is then replaced too.
    """
    with ExitStack() as stack:
        previous = os.environ.get(HUB_KERNELS)
        stack.callback(_set_hub_kernels, previous)
        _set_hub_kernels("0")
        if loading and find_spec("kernels"):
            # Import this before patching, or it would keep the replacement function for good.
            import transformers.integrations.hub_kernels  # noqa: F401

            stack.enter_context(patch("kernels.get_kernel", _refuse_kernel))
        yield


def _set_hub_kernels(value: str | None) -> None:
    """Set the environment variable, or remove it if `value` is None."""
    if value is None:
        del os.environ[HUB_KERNELS]
    else:
        os.environ[HUB_KERNELS] = value


def _refuse_kernel(*args: object, **options: object) -> NoReturn:
    raise ImportError("pytest-nash runs no code from the Hub")
