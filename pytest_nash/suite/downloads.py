"""Local copies of data on the Hub or at a URL. A copy is used from then on, with no network."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from pytest_nash.core.errors import NashError, RefusedError, UnreachableError
from pytest_nash.core.progress import say
from pytest_nash.store import integrity
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite import hub
from pytest_nash.suite.files import compression
from pytest_nash.suite.files.readers import READERS
from pytest_nash.suite.files.rows import Reading
from pytest_nash.suite.schema.data import Data


class Downloads:
    """A downloader that keeps its copies in the cache. With `refresh`, it fetches each cached copy again, once."""

    def __init__(self, cache: Cache, network: Network, refresh: bool = False) -> None:
        self._cache = cache
        self._network = network
        self._refresh = refresh
        self._fetched: set[Path] = set()

    def url(self, url: str, any_kind: bool = False) -> Path:
        """Return a local copy of the file at a URL. It must be a data file of a known kind, unless `any_kind`."""
        name = PurePosixPath(urlsplit(url).path.lower())
        data_suffix = compression.bare(name).suffix  # .csv, for both rows.csv and rows.csv.gz
        is_known_kind = data_suffix in READERS or name.suffix == ".zip"
        if not is_known_kind and not any_kind:
            raise NashError(f"{url}: unknown kind of file. The URL's path must end in one of {', '.join(READERS)}.")
        suffix = name.suffix if data_suffix == name.suffix else data_suffix + name.suffix
        target = self._cache.path("data", url).with_suffix(suffix)
        return self._ensure_copy(target, lambda draft: self._network.download(url, draft))

    def hub(self, data: Data, reading: Reading) -> Path:
        """Return a folder with a Parquet file for each split that is used.

        If the Hub is out of reach, fall back on a copy that was made before the suite set `splits` or `revision`.
        """
        hub_answered = False

        def download(draft: Path) -> None:
            from huggingface_hub import constants

            nonlocal hub_answered
            self._network.probe_hub(f"{constants.ENDPOINT}/api/datasets/{data.hub}")
            hub_answered = True
            hub.download(data, draft)

        key: list[object] = [data.hub, data.config, data.revision]
        if data.splits:
            key.append(data.splits.model_dump())
        try:
            return self._ensure_copy(self._cache.path("data", key), download)
        except UnreachableError as error:
            if hub_answered:
                raise
            folder = self._earlier_copy(data)
            if folder is None:
                raise
            if data.revision and hub.commit(folder) is None:
                notice = f"read an earlier copy of {data.hub}, which may not be at its `revision` ({error})"
                reading.notices[notice] = None
            return folder

    def _earlier_copy(self, data: Data) -> Path | None:
        """Find a copy that has the rows to score, and is not known to be of another revision."""
        folders = [self._cache.path("data", [data.hub, data.config, data.revision])]
        unpinned = self._cache.path("data", [data.hub, data.config, None])
        if hub.may_be_at(unpinned, data.revision):
            folders.append(unpinned)
        for folder in folders:
            if self._cache.holds(folder) and hub.has_scored_split(folder, data):
                return folder
        return None

    def _ensure_copy(self, target: Path, download: Callable[[Path], None]) -> Path:
        """Make sure that the cache holds `target`, and return that path."""
        if target not in self._fetched:
            with integrity.claimed(target):
                if not self._cache.holds(target):
                    self._cache.store(target, download)
                elif self._refresh:
                    self._refresh_copy(target, download)
            self._fetched.add(target)
        return target

    def _refresh_copy(self, target: Path, download: Callable[[Path], None]) -> None:
        """Download a copy again. Keep the old one if the server is out of reach, but raise if it refuses."""
        try:
            self._cache.store(target, download)
        except RefusedError:
            raise
        except UnreachableError as error:
            say(f"  keeping the copy that was downloaded earlier ({error})")
