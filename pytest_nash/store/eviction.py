"""What the cache holds, and making room in it. Only what the cache itself named is ever removed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.store import integrity
from pytest_nash.store.atomic import discard, sweep

NAME_LENGTH = 32
ENTRY = re.compile(rf"[0-9a-f]{{{NAME_LENGTH}}}(\.\w+)?")
HISTORY = re.compile(r"[0-9a-f]{16}")
KINDS = {
    "models": "pruned models",
    "outputs": "generated text",
    "training": "checkpoints of unfinished training",
    "latencies": "latency tables that are not stored yet",
    "data": "downloaded data",
    "history": "past results",
}
CAPPED = ("models", "outputs")  # any run can make these again, and the same


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    size: int
    used: float


def entries(root: Path, kinds: Iterable[str]) -> list[CacheEntry]:
    found = []
    for kind in kinds:
        for path in (root / kind).glob("*"):
            if (HISTORY if kind == "history" else ENTRY).fullmatch(path.name):
                with suppress(OSError):  # another run has just removed it
                    size = sum(file.stat().st_size for file in integrity.files(path))
                    found.append(CacheEntry(path, size, path.stat().st_mtime))
    return found


def trim(root: Path, cap: int) -> int:
    """Remove the least recently used entries that no process is working on. Returns the bytes freed."""
    held, freed = sorted(entries(root, CAPPED), key=lambda entry: entry.used), 0
    excess = sum(entry.size for entry in held) - cap
    for entry in held:
        with suppress(OSError):
            if freed < excess and _removed(entry):
                freed += entry.size
    return freed


def clear(root: Path, kinds: Iterable[str]) -> int:
    freed = 0
    for kind in kinds:
        sweep(root / kind)
        freed += sum(entry.size for entry in entries(root, [kind]) if _removed(entry))
    return freed


def _removed(entry: CacheEntry) -> bool:
    with integrity.claimed(entry.path, wait=False) as free:
        if free:
            discard(entry.path)
            integrity.forget(entry.path)
        return free
