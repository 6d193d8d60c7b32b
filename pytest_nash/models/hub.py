"""Finding a model's files: in a folder, on the Hub, or in the Hub's local cache."""

from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_url, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import HFValidationError, validate_repo_id  # type: ignore[attr-defined]
from tqdm.auto import tqdm

from pytest_nash.core.errors import NashError, RefusedError, UnreachableError, first_line
from pytest_nash.models import safety
from pytest_nash.store.network import Network

SMALL_FILES = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "spiece.model",
    "vocab.json",
    "merges.txt",
)
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


class _NoBar(tqdm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **options: Any) -> None:
        options["disable"] = True
        super().__init__(*args, **options)


def locate(name: str, network: Network) -> Path:
    """The folder that holds the model, downloading what is missing."""
    if (folder := Path(name).expanduser()).is_dir():
        safety.check_config(name, folder / "config.json")
        return folder
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise NashError(f"Model {name} is no folder and no Hub name. Give the folder that holds config.json.") from None
    try:
        network.probe_hub(hf_hub_url(name, "config.json"))
    except UnreachableError as error:
        cached = try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str) and _has_weights(Path(cached).parent):
            return locate(str(Path(cached).parent), network)
        remedy = f"run `nash fetch --model={name}` where the Hub can be reached"
        remedy = f"Check the name, or {remedy}" if isinstance(error, RefusedError) else f"Try again, or {remedy}"
        raise NashError(
            f"Model {name} is not a folder, is not downloaded yet, and cannot be had from the Hub ({error}). {remedy}."
        ) from None
    try:
        return _download(name)
    except NashError:
        raise
    except Exception as error:  # the client's transport errors have no stable base
        answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = first_line(error) if answer is None else f"the Hub answered {answer.status_code}"
        raise NashError(f"Downloading {name} failed ({cause}). Run again to retry.") from None


def _download(name: str) -> Path:
    """All from one revision, and the weights only once the config has been checked."""
    folder = Path(snapshot_download(name, allow_patterns=["config.json", INDEX, *SMALL_FILES], tqdm_class=_NoBar))
    safety.check_config(name, folder / "config.json")
    if not _has_weights(folder):
        weights = safety.shards(folder / INDEX) if (folder / INDEX).exists() else [WEIGHTS]
        snapshot_download(name, revision=folder.name, allow_patterns=weights)
    if not _has_weights(folder):
        raise NashError(f"{name} has no {WEIGHTS} on the Hub, and pickled weights are not read. {safety.RESAVE}")
    return folder


def _has_weights(folder: Path) -> bool:
    """A download that broke off leaves the small files without them."""
    files = safety.shards(folder / INDEX) if (folder / INDEX).exists() else []
    return (folder / WEIGHTS).exists() or (bool(files) and all((folder / file).exists() for file in files))
