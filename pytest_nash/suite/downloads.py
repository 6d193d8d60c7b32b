"""Local copies of data on the Hub or at a URL. A copy is used from then on, with no network."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from pytest_nash.core.errors import NashError, RefusedError, UnreachableError, first_line
from pytest_nash.core.progress import say
from pytest_nash.store import integrity
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite import layout
from pytest_nash.suite.files import compression
from pytest_nash.suite.files.readers import READERS
from pytest_nash.suite.schema.data import Data


class Downloads:
    def __init__(self, cache: Cache, network: Network, refresh: bool = False) -> None:
        self._cache = cache
        self._network = network
        self._refresh = refresh
        self._fetched: set[Path] = set()

    def url(self, url: str, any_kind: bool = False) -> Path:
        name = PurePosixPath(urlsplit(url).path.lower())
        inner = compression.bare(name).suffix
        suffix = name.suffix if inner == name.suffix else inner + name.suffix
        if inner not in READERS and name.suffix != ".zip" and not any_kind:
            raise NashError(f"{url}: unknown kind of file. The URL's path must end in one of {', '.join(READERS)}.")
        target = self._cache.path("data", url).with_suffix(suffix)
        return self._copy(target, partial(self._network.download, url))

    def hub(self, data: Data) -> Path:
        """A folder with a Parquet file for the training split and one for the validation split, if it has them."""

        def download(draft: Path) -> None:
            from huggingface_hub import constants

            self._network.probe_hub(f"{constants.ENDPOINT}/api/datasets/{data.hub}")
            say(f"  downloading {data.hub}")
            _copy_from_hub(data, draft)

        return self._copy(self._cache.path("data", [data.hub, data.config, data.revision]), download)

    def _copy(self, target: Path, download: Callable[[Path], None]) -> Path:
        if target not in self._fetched:
            with integrity.claimed(target):
                if not self._cache.holds(target):
                    self._cache.store(target, download)
                elif self._refresh:
                    self._refresh_copy(target, download)
            self._fetched.add(target)
        return target

    def _refresh_copy(self, target: Path, download: Callable[[Path], None]) -> None:
        try:
            self._cache.store(target, download)
        except RefusedError:
            raise
        except UnreachableError as error:
            say(f"  keeping the copy that was downloaded earlier ({error})")


def _copy_from_hub(data: Data, folder: Path) -> None:
    import datasets

    folder.mkdir()
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        try:
            splits = datasets.load_dataset(data.hub, data.config, revision=data.revision, cache_dir=scratch)
        except OSError as error:
            raise UnreachableError(first_line(error)) from None
        except Exception as error:  # `datasets` has no common base for its errors
            if "script" in str(error):
                raise NashError(
                    f"{data.hub} needs a loading script, and no remote code is run. "
                    "Name a Parquet copy of it, or give Parquet or JSONL files under `data.files`."
                ) from None
            raise NashError(f"Cannot load {data.hub}: {first_line(error)} Check the suite's `data`.") from None
        kept = {next(filter(splits.__contains__, names), None) for names in layout.NAMES.values()}
        for split in splits:
            if split in kept or len(splits) == 1:
                splits[split].to_parquet(folder / f"{split}.parquet")
            else:
                (folder / f"{split}{layout.UNREAD}").touch()
