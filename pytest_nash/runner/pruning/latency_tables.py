"""A suite's latency table: the one stored with the baselines, or else one measured here."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_nash.core.decoding import Decoding
from pytest_nash.core.errors import NashError
from pytest_nash.core.latency_table import LatencyTable
from pytest_nash.gate import baselines
from pytest_nash.gate.baselines import Baseline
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
        file = _file(signature)
        return file in self._fetched or (self._folder / file).exists() or self._entry(signature, decoding).exists()

    def fetch(self, signature: dict[str, Any], decoding: Decoding, measure: Callable[[], LatencyTable]) -> StoredTable:
        """Return the table with this signature: the stored one, or else the cached one, or else a new measurement."""
        file = _file(signature)
        if file not in self._fetched:
            stored_path = self._folder / file
            if stored_path.exists():
                baseline = _read(stored_path, signature)
            else:
                baseline = self._from_cache(signature, decoding, measure)
            self._fetched[file] = StoredTable(file, baseline.measured, _content(baseline, signature))
        return self._fetched[file]

    def _from_cache(
        self, signature: dict[str, Any], decoding: Decoding, measure: Callable[[], LatencyTable]
    ) -> Baseline[LatencyTable]:
        """Read a table from the cache, or measure it and put it there."""

        def make() -> Baseline[LatencyTable]:
            provenance = self._provenance | {"decoding": decoding.to_json()}
            return Baseline(provenance, measure())

        def read(path: Path) -> Baseline[LatencyTable]:
            return _read(path, signature)

        def write(baseline: Baseline[LatencyTable], path: Path) -> None:
            baselines.write(path, _content(baseline, signature))

        return self._cache.fetch(self._entry(signature, decoding), make, read, write)

    def _entry(self, signature: dict[str, Any], decoding: Decoding) -> Path:
        """Return a table's file in the cache."""
        key = [signature, self._provenance, decoding.to_json()]
        return self._cache.path("latencies", key).with_suffix(".json")


def _file(signature: dict[str, Any]) -> str:
    """Return a table's file, relative to the baselines folder."""
    return baselines.file_name(f"latency-batch{signature['batch_size']}", signature)


def _read(path: Path, signature: dict[str, Any]) -> Baseline[LatencyTable]:
    """Read a table from a file that was seen to exist."""
    baseline = baselines.read(path, signature, LatencyTable.from_json)
    if baseline is None:
        raise NashError(f"{path} was deleted during the run. Run again.")
    return baseline


def _content(baseline: Baseline[LatencyTable], signature: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of a table's file."""
    return baselines.document(signature, baseline.provenance, baseline.measured.to_json())
