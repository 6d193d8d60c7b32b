"""A suite's latency table: the one stored with the baselines, or else one measured here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.digest import digest
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.gate import baselines
from pytest_nash.store import migrate
from pytest_nash.store.cache import Cache


@dataclass(frozen=True)
class StoredTable:
    """A latency table, with the file that holds it among the baselines, or will once it is accepted."""

    file: str  # relative to the baselines folder
    table: LatencyTable
    content: dict[str, Any]  # the file's JSON


class LatencyTables:
    """The latency tables of a run, from the baselines folder or else from the cache.

    A measured table waits in the cache until it is stored with the baselines. Otherwise every run would measure
    another, and prune to a new shape.
    """

    def __init__(self, folder: Path, cache: Cache, provenance: dict[str, Any]) -> None:
        self._folder = folder
        self._cache = cache
        self._provenance = provenance
        self._fetched: dict[str, StoredTable] = {}  # by file

    def known(self, signature: dict[str, Any], decoding: Decoding) -> bool:
        """Return whether a table can be fetched without measuring it."""
        if _table_file(signature) in self._fetched or self._find_stored(signature):
            return True
        return self._cache_path(signature, decoding).exists()

    def fetch(self, signature: dict[str, Any], decoding: Decoding, measure: Callable[[], LatencyTable]) -> StoredTable:
        """Return the table with this signature: the stored one, or else the cached one, or else a new measurement."""

        def make() -> StoredTable:
            table = measure()
            provenance = self._provenance | {"decoding": decoding.to_json()}
            head = {"format": migrate.FORMATS["latency table"], "signature": signature, "provenance": provenance}
            return StoredTable(file, table, head | table.to_json())

        def write(made: StoredTable, path: Path) -> None:
            baselines.write(path, made.content)

        file = _table_file(signature)
        if file not in self._fetched:
            entry = self._cache_path(signature, decoding)
            stored = self._find_stored(signature)
            self._fetched[file] = stored or self._cache.fetch(entry, make, partial(_read, file), write)
        return self._fetched[file]

    def _find_stored(self, signature: dict[str, Any]) -> StoredTable | None:
        """Return the table from the baselines folder, or None if it is not there.

        A table whose folder was renamed still has the old model and suite names in its signature, so those may differ.
        """
        expected = self._folder / _table_file(signature)
        pattern = f"latency-batch{signature['batch_size']}-*.json"
        paths = [expected] if expected.exists() else sorted(expected.parent.glob(pattern))
        for path in paths:
            stored = _read(path.relative_to(self._folder).as_posix(), path)
            if baselines.differences(stored.content["signature"], signature).keys() <= {"name", "suite"}:
                return stored
        return None

    def _cache_path(self, signature: dict[str, Any], decoding: Decoding) -> Path:
        """Return a table's file in the cache."""
        key = [signature, self._provenance, decoding.to_json()]
        return self._cache.path("latencies", key).with_suffix(".json")


def _table_file(signature: dict[str, Any]) -> str:
    """Return a table's file, relative to the baselines folder."""
    name = f"latency-batch{signature['batch_size']}-{digest(signature, 8)}.json"
    return f"{signature['name']}/{signature['suite']}/{name}"


def _read(file: str, path: Path) -> StoredTable:
    """Read the table at `path`, whose place among the baselines is `file`."""
    with baselines.reading(path):
        content = migrate.load("latency table", baselines.read_json(path), f"The baseline {path}")
        # `dict` raises here, inside `reading`, if either part is damaged.
        parts = {key: dict(content[key]) for key in ("signature", "provenance")}
        return StoredTable(file, LatencyTable.from_json(content), content | parts)
