"""Finding a model's files: in a folder, on the Hub, or in the Hub's local cache."""

from pathlib import Path

from huggingface_hub import hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.utils import HFValidationError, validate_repo_id  # type: ignore[attr-defined]

from pytest_nash.core.errors import NashError, UnreachableError, first_line
from pytest_nash.models import vetting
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


def locate(name: str, network: Network) -> Path:
    """The folder that holds the model, downloading what is missing."""
    if (folder := Path(name).expanduser()).is_dir():
        vetting.check_config(name, folder / "config.json")
        return folder
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise NashError(f"Model {name} is no folder and no Hub name. Give the folder that holds config.json.") from None
    try:
        network.probe_hub(hf_hub_url(name, "config.json"))
    except UnreachableError as error:
        cached = try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str):
            return locate(str(Path(cached).parent), network)
        raise NashError(
            f"Model {name} is not a folder, is not downloaded yet, and cannot be had from the Hub ({error}). "
            f"Check the name, or run `nash fetch --model={name}` where the Hub can be reached."
        ) from None
    try:
        return _download(name)
    except NashError:
        raise
    except Exception as error:  # the client's transport errors have no stable base
        raise NashError(f"Downloading {name} failed ({first_line(error)}). Run again to retry.") from None


def _download(name: str) -> Path:
    def optional(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(name, file))
        except EntryNotFoundError:  # either kind: mirrors answer a plain 404, which the client takes for an outage
            return None

    config = Path(hf_hub_download(name, "config.json"))
    vetting.check_config(name, config)
    for file in SMALL_FILES:
        optional(file)
    if not optional(WEIGHTS) and (index := optional(INDEX)):
        for shard in vetting.shards(index):
            hf_hub_download(name, shard)
    return config.parent
