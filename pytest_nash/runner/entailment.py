"""Entailment behind a cache. The model is loaded only when a pair has not been seen before."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

from pytest_nash.core.digest import digest
from pytest_nash.core.entailment import DEFAULT_MODEL, DEFAULT_REVISION, Chances, Entailment, Pair
from pytest_nash.core.environment import Environment
from pytest_nash.core.errors import NashError
from pytest_nash.hardware import threads
from pytest_nash.inference.cache_keys import source_hash, versions
from pytest_nash.loading import folders
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network

CODE = ("loading/entailment.py", "loading/deberta.py", "hardware/arithmetic.py")
LIBRARIES = ("torch", "transformers")

Known = dict[str, Chances]  # by a hash of the pair


def locate(suite_file: Path, name: str | None, revision: str | None) -> Path:
    """Find an entailment model, and download it if need be: the folder of that name beside the suite, or on the Hub."""
    from pytest_nash.loading import hub

    if name is None:
        name = DEFAULT_MODEL
        revision = revision or DEFAULT_REVISION
    beside = suite_file.parent / Path(name).expanduser()
    try:
        return hub.locate(str(beside) if beside.is_dir() else name, Network(), revision)
    except NashError as error:
        # The general advice would download the latest revision, and not the suite's.
        message = str(error).replace(f"`nash fetch --model={name}`", f"`nash fetch {suite_file}`")
        raise NashError(f"faithfulness: {message}") from None


class EntailmentModels:
    """A run's entailment models. The suites that name one model share it."""

    def __init__(self, cache: Cache, environment: Environment) -> None:
        self._cache = cache
        self._environment = environment
        self._by_request: dict[tuple[Path, str | None, str | None], Entailment] = {}
        self._by_folder: dict[Path, Entailment] = {}

    def get(self, suite_file: Path, name: str | None, revision: str | None) -> Entailment:
        request = suite_file.parent, name, revision
        if request not in self._by_request:
            folder = locate(suite_file, name, revision)
            if folder not in self._by_folder:
                identity = _identity(folder)
                model = _CachedModel(folder, identity, self._cache, self._environment)
                self._by_folder[folder] = Entailment(model.chances, identity, is_default=name is None)
            self._by_request[request] = self._by_folder[folder]
        return self._by_request[request]


def _identity(folder: Path) -> str:
    """Return the commit of a model from the Hub, or else a hash of its files."""
    is_from_hub = folder.match("models--*/snapshots/*")  # the Hub's cache names a snapshot for its commit
    return folder.name[:12] if is_from_hub else folders.fingerprint([folder], folder)


class _CachedModel:
    def __init__(self, folder: Path, identity: str, cache: Cache, environment: Environment) -> None:
        self._folder = folder
        self._cache = cache
        self._device = environment.device
        self._key = digest([identity, environment.hardware, versions(LIBRARIES), source_hash(*CODE)], 32)

    @cached_property
    def _classifier(self) -> Callable[[Sequence[Pair]], list[Chances]]:
        from pytest_nash.loading.entailment import Classifier

        threads.hand_to_torch()  # in a run on a server, torch was not imported until now
        return Classifier(self._folder, self._device)

    def chances(self, groups: Mapping[str, Sequence[Pair]]) -> dict[Pair, Chances]:
        """Return the chances of every pair. Each group is one entry of the cache, which holds no text."""
        entries = {key: self._cache.path("outputs", [self._key, key]).with_suffix(".json") for key in groups}
        known = {key: self._cache.find(entry, _read) or {} for key, entry in entries.items()}
        found = {}
        missing: dict[str, list[Pair]] = {}
        for key, pairs in groups.items():
            for pair in pairs:
                if digest(pair) in known[key]:
                    found[pair] = known[key][digest(pair)]
                else:
                    missing.setdefault(key, []).append(pair)
        if not missing:
            return found

        new_pairs = list(dict.fromkeys(pair for pairs in missing.values() for pair in pairs))
        found |= zip(new_pairs, self._classifier(new_pairs), strict=True)
        for key, pairs in missing.items():
            known[key] |= {digest(pair): found[pair] for pair in pairs}
            if not self._cache.try_store(entries[key], partial(_write, known[key])):
                break
        self._cache.trim()
        return found


def _read(path: Path) -> Known:
    return {key: Chances(*values) for key, values in dict(json.loads(path.read_bytes())).items()}


def _write(known: Known, path: Path) -> None:
    path.write_text(json.dumps(known), encoding="utf-8")
