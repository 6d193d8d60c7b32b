"""Keeping a model's folder from running code: nothing is unpickled, imported or fetched on its say."""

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
# With these PEFT imports a module, opens other files, or passes `trust_remote_code` on.
ADAPTER_KEYS = ("megatron_config", "prompt_tuning_init_state_dict_path", "tokenizer_kwargs", "adapters")
HUB_KERNELS = "USE_HUB_KERNELS"


def read_config(file: Path) -> dict[str, Any]:
    """A model's or an adapter's, if it is safe to load."""
    try:
        config: dict[str, Any] = json.loads(file.read_bytes())
        unsafe = next(_unsafe_keys(config), None) or next(filter(config.get, ADAPTER_KEYS * is_adapter(file)), None)
    except (OSError, ValueError, AttributeError, RecursionError):
        raise NashError(f"{file} is missing or damaged. Give a folder that `save_pretrained` wrote.") from None
    if unsafe:
        raise NashError(f"{file} sets `{unsafe}`, and only plain safetensors weights are read. Remove that key.")
    return config


def is_adapter(config_file: Path) -> bool:
    return config_file.name.startswith("adapter")


def _unsafe_keys(config: dict[str, Any]) -> Iterator[str]:
    """These make transformers fetch a kernel, or open another weights' file."""
    for key, value in config.items():
        if ("implementation" in key and "/" in str(value)) or (value and key == "transformers_weights"):
            yield key
        elif isinstance(value, dict):
            yield from _unsafe_keys(value)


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


@contextmanager
def no_hub_kernels(loading: bool = False) -> Iterator[None]:
    """A kernel from the Hub is remote code. transformers heeds a variable; bitsandbytes asks as it is imported."""
    with ExitStack() as stack:
        stack.callback(_set_variable, os.environ.get(HUB_KERNELS))
        _set_variable("0")
        if loading and find_spec("kernels"):
            import transformers.integrations.hub_kernels  # noqa: F401 (first, or it would keep the stand-in)

            stack.enter_context(patch("kernels.get_kernel", _refuse))
        yield


def _set_variable(value: str | None) -> None:
    if value is None:
        del os.environ[HUB_KERNELS]
    else:
        os.environ[HUB_KERNELS] = value


def _refuse(*args: object, **options: object) -> NoReturn:
    raise ImportError("pytest-nash runs no code from the Hub")
