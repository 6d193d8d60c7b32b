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
    file: str  # below the baselines folder
    table: LatencyTable
    content: dict[str, Any]


class LatencyTables:
    """Until it is stored, a measured table waits in the cache. Without that, every run would prune to a new shape."""

    def __init__(self, folder: Path, cache: Cache, provenance: dict[str, Any]) -> None:
        self._folder, self._cache, self._provenance = folder, cache, provenance
        self._found: dict[str, StoredTable] = {}

    def known(self, signature: dict[str, Any], decoding: Decoding) -> bool:
        file = _file(signature)
        return file in self._found or (self._folder / file).exists() or self._entry(signature, decoding).exists()

    def fetch(self, signature: dict[str, Any], decoding: Decoding, measure: Callable[[], LatencyTable]) -> StoredTable:
        def read(path: Path) -> Baseline[LatencyTable]:
            if (found := baselines.read(path, signature, LatencyTable.from_json)) is None:
                raise NashError(f"{path} was deleted during the run. Run again.")
            return found

        def content(found: Baseline[LatencyTable]) -> dict[str, Any]:
            return baselines.document(signature, found.provenance, found.measured.to_json())

        if (file := _file(signature)) not in self._found:
            if (self._folder / file).exists():
                found = read(self._folder / file)
            else:
                found = self._cache.fetch(
                    self._entry(signature, decoding),
                    lambda: Baseline(self._provenance | {"decoding": decoding.to_json()}, measure()),
                    read,
                    lambda made, path: baselines.write(path, content(made)),
                )
            self._found[file] = StoredTable(file, found.measured, content(found))
        return self._found[file]

    def _entry(self, signature: dict[str, Any], decoding: Decoding) -> Path:
        return self._cache.path("latencies", [signature, self._provenance, decoding.to_json()]).with_suffix(".json")


def _file(signature: dict[str, Any]) -> str:
    return baselines.file_name(f"latency-batch{signature['batch_size']}", signature)
