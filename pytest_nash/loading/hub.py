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
    """A progress bar that is never shown."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options["disable"] = True
        super().__init__(*args, **options)


def locate(name: str, network: Network, revision: str | None = None, only: folders.Kind | None = None) -> Path:
    """Return the folder that holds a model, and download what is missing.

    If `only` is given, weights are downloaded only for a model of that kind.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        folders.kind(folder)  # raises unless the folder holds a model that is safe to load
        return folder
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise NashError(f"Model {name} is no folder and no Hub name. Give the folder that holds config.json.") from None

    try:
        _probe(name, network, revision)
    except UnreachableError as error:
        cached = _cached_folder(name, revision)
        if cached:
            return cached
        raise _unavailable_error(name, error) from None

    try:
        return _download(name, revision, only)
    except NashError:
        raise
    except Exception as error:  # the client's transport errors have no stable base class
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        cause = first_line(error) if response is None else f"the Hub answered {response.status_code}"
        raise NashError(f"Downloading {name} failed ({cause}). Run again to retry.") from None


def _probe(name: str, network: Network, revision: str | None) -> None:
    """Raise `UnreachableError` unless the Hub has a model config or an adapter config under this name."""
    try:
        network.probe_hub(hf_hub_url(name, folders.CONFIG, revision=revision))
    except RefusedError as refusal:
        try:
            network.probe_hub(hf_hub_url(name, folders.ADAPTER_CONFIG, revision=revision))
        except RefusedError:
            raise refusal from None


def _cached_folder(name: str, revision: str | None) -> Path | None:
    """Return the model's folder in the Hub's local cache, or None unless it is there with its weights."""
    for config in (folders.CONFIG, folders.ADAPTER_CONFIG):
        cached_config = try_to_load_from_cache(name, config, revision=revision)
        if not isinstance(cached_config, str):
            continue
        folder = Path(cached_config).parent
        if folders.weights_exist(folder, folders.kind(folder)):
            return folder
    return None


def _unavailable_error(name: str, cause: UnreachableError) -> NashError:
    first_remedy = "Check the name" if isinstance(cause, RefusedError) else "Try again"
    return NashError(
        f"Model {name} is not a folder, is not downloaded yet, and cannot be had from the Hub ({cause}). "
        f"{first_remedy}, or run `nash fetch --model={name}` where the Hub can be reached."
    )


def _download(name: str, revision: str | None, only: folders.Kind | None) -> Path:
    """Download a model's files, all from one revision, and return their folder.

    The weights come only once the config has been checked, and not at all if the model is of a kind other than `only`.
    """
    small_files = list(folders.SMALL_FILES)
    small_files += [f"tokenizer/{file}" for file in folders.SMALL_FILES]
    folder = Path(snapshot_download(name, revision=revision, allow_patterns=small_files, tqdm_class=_NoBar))
    kind = folders.kind(folder)
    weights = folders.weight_files(folder, kind)
    if only is not None and kind != only:
        return folder
    if not folders.weights_exist(folder, kind):
        commit = folder.name  # the cache names a snapshot for its commit
        snapshot_download(name, revision=commit, allow_patterns=weights)
    if not folders.weights_exist(folder, kind):
        raise NashError(f"{name} has no {weights[0]} on the Hub, and pickled weights are not read. {safety.RESAVE}")
    return folder
