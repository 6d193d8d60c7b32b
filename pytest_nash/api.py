"""The public functions."""

from os import PathLike, fspath
from typing import Any


def load(name_or_folder: str | PathLike[str], device: str = "cpu") -> tuple[Any, Any]:
    """The model and tokenizer of a pruned folder or a stock checkpoint, in float32 and ready for `generate`."""
    from pytest_nash.models import checkpoint, hub
    from pytest_nash.store.network import Network

    loaded = checkpoint.load(hub.locate(fspath(name_or_folder), Network()), device)
    return loaded.model, loaded.tokenizer
