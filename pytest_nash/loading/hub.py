"""Finding a model's files: in a folder, on the Hub, or in the Hub's local cache."""

from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_url, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import HFValidationError, validate_repo_id  # type: ignore[attr-defined]
from tqdm.auto import tqdm

from pytest_nash.core.errors import NashError, RefusedError, UnreachableError, first_line
from pytest_nash.loading import folders, safety
from pytest_nash.store.network import Network


class _NoBar(tqdm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **options: Any) -> None:
        options["disable"] = True
        super().__init__(*args, **options)


def locate(name: str, network: Network, revision: str | None = None, only: folders.Kind | None = None) -> Path:
    """The folder that holds the model, downloading what is missing. With `only`, another kind gets no weights."""
    if (folder := Path(name).expanduser()).is_dir():
        folders.kind(folder)
        return folder
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise NashError(f"Model {name} is no folder and no Hub name. Give the folder that holds config.json.") from None
    try:
        _probe(name, network, revision)
    except UnreachableError as error:
        for config in (folders.CONFIG, folders.ADAPTER_CONFIG):
            cached = try_to_load_from_cache(name, config, revision=revision)
            if isinstance(cached, str) and folders.weights_exist(folder := Path(cached).parent, folders.kind(folder)):
                return folder
        remedy = f"run `nash fetch --model={name}` where the Hub can be reached"
        remedy = f"Check the name, or {remedy}" if isinstance(error, RefusedError) else f"Try again, or {remedy}"
        raise NashError(
            f"Model {name} is not a folder, is not downloaded yet, and cannot be had from the Hub ({error}). {remedy}."
        ) from None
    try:
        return _download(name, revision, only)
    except NashError:
        raise
    except Exception as error:  # the client's transport errors have no stable base
        answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = first_line(error) if answer is None else f"the Hub answered {answer.status_code}"
        raise NashError(f"Downloading {name} failed ({cause}). Run again to retry.") from None


def _probe(name: str, network: Network, revision: str | None) -> None:
    try:
        network.probe_hub(hf_hub_url(name, folders.CONFIG, revision=revision))
    except RefusedError as refusal:
        try:
            network.probe_hub(hf_hub_url(name, folders.ADAPTER_CONFIG, revision=revision))
        except RefusedError:
            raise refusal from None


def _download(name: str, revision: str | None, only: folders.Kind | None) -> Path:
    """All from one revision, and the weights only once the config has been checked."""
    small = [*folders.SMALL_FILES, *(f"tokenizer/{file}" for file in folders.SMALL_FILES)]
    folder = Path(snapshot_download(name, revision=revision, allow_patterns=small, tqdm_class=_NoBar))
    weights = folders.weight_files(folder, held := folders.kind(folder))
    if only not in (None, held):
        return folder
    if not folders.weights_exist(folder, held):
        snapshot_download(name, revision=folder.name, allow_patterns=weights)
    if not folders.weights_exist(folder, held):
        raise NashError(f"{name} has no {weights[0]} on the Hub, and pickled weights are not read. {safety.RESAVE}")
    return folder
