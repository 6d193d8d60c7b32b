"""Listing and removing the cache's entries. A file whose name the cache did not make is never removed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_nash.store import integrity
from pytest_nash.store.atomic import discard, sweep

NAME_LENGTH = 32
ENTRY_NAME = re.compile(rf"[0-9a-f]{{{NAME_LENGTH}}}(\.\w+)?")
HISTORY_NAME = re.compile(r"[0-9a-f]{16}")
KINDS = {
    "models": "pruned models",
    "outputs": "generated text",
    "training": "checkpoints of unfinished training",
    "latencies": "latency tables that are not stored yet",
    "data": "downloaded data",
    "history": "past results",
}
CAPPED_KINDS = ("models", "outputs")  # the cap applies only to these, as any run can make them again, identically


@dataclass(frozen=True)
class CacheEntry:
    """A file or a folder in the cache."""

    path: Path
    size: int  # bytes
    used: float  # the time of its last use


def entries(root: Path, kinds: Iterable[str]) -> list[CacheEntry]:
    """List the cache's entries of the given kinds. A file whose name the cache did not make is skipped."""
    found = []
    for kind in kinds:
        name_pattern = HISTORY_NAME if kind == "history" else ENTRY_NAME
        for path in (root / kind).glob("*"):
            if not name_pattern.fullmatch(path.name):
                continue
            with suppress(OSError):  # another run has just removed it
                size = sum(file.stat().st_size for file in integrity.files(path))
                found.append(CacheEntry(path, size, path.stat().st_mtime))
    return found


def trim(root: Path, cap: int) -> int:
    """Remove the least recently used entries until the rest fit in `cap` bytes, and return the bytes freed.

    An entry that a process is working on stays.
    """
    oldest_first = sorted(entries(root, CAPPED_KINDS), key=lambda entry: entry.used)
    excess = sum(entry.size for entry in oldest_first) - cap
    freed = 0
    for entry in oldest_first:
        with suppress(OSError):
            if freed < excess and _try_remove(entry):
                freed += entry.size
    return freed


def clear(root: Path, kinds: Iterable[str]) -> int:
    """Remove every entry of the given kinds that no process is working on, and return the bytes freed."""
    freed = 0
    for kind in kinds:
        sweep(root / kind)
        for entry in entries(root, [kind]):
            if _try_remove(entry):
                freed += entry.size
    return freed


def _try_remove(entry: CacheEntry) -> bool:
    """Remove an entry unless a process is working on it. Return whether it was removed."""
    with integrity.claimed(entry.path, wait=False) as is_free:
        if is_free:
            discard(entry.path)
            integrity.forget(entry.path)
        return is_free
