"""The cache on disk. Each entry is named by a hash of everything that it depends on."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pytest_nash.core import secrets
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.progress import say
from pytest_nash.core.text import shown_size
from pytest_nash.store import eviction, integrity
from pytest_nash.store.atomic import replacing

T = TypeVar("T")
FORMAT = 1
OUTPUTS = "outputs/*.json"  # the entries that hold what a model wrote


class _HoldsSecretError(Exception):
    """The signal to drop an entry that holds a secret, as its masked text would be scored differently."""


class Cache:
    """A folder of cached entries. `cap` limits the bytes of pruned models and outputs in it."""

    def __init__(self, root: Path, cap: int | None = None) -> None:
        self.root = root
        self._cap = cap

    def path(self, kind: str, key: object) -> Path:
        """Return the path of the entry for a key, whether or not it exists."""
        return self.root / kind / digest([FORMAT, key], eviction.NAME_LENGTH)

    def holds(self, path: Path) -> bool:
        """Return whether an entry exists and is unchanged since it was written."""
        return path.exists() and not integrity.is_altered(path)

    def store(self, path: Path, write: Callable[[Path], object]) -> None:
        """Store an entry, which `write` makes at the temporary path that it is given.

        Outputs that hold a secret are not stored, and are made again when they are needed.
        """
        with suppress(_HoldsSecretError):
            with replacing(path) as draft:
                write(draft)
                if path.match(OUTPUTS) and _holds_secret(draft):
                    raise _HoldsSecretError
                integrity.forget(path)
            integrity.record(path)

    def fetch(
        self, path: Path, make: Callable[[], T], read: Callable[[Path], T], write: Callable[[T, Path], object]
    ) -> T:
        """Read an entry, or make and store it. Another process that fetches the same entry waits meanwhile.

        A cache that is damaged or cannot be written costs only time.
        """
        with integrity.claimed(path):
            stored = self.find(path, read)
            if stored is not None:
                return stored
            value = make()
            self.try_store(path, lambda draft: write(value, draft))
            self.trim()
            return value

    def find(self, path: Path, read: Callable[[Path], T]) -> T | None:
        """Read an entry. Return None if it is absent or damaged."""
        try:
            return self._read(path, read) if path.exists() else None
        except (NashError, OSError, ValueError, LookupError, TypeError) as error:
            say(f"  rebuilding the damaged cache entry {path} ({first_line(error)})")
            return None

    def try_store(self, path: Path, write: Callable[[Path], object]) -> bool:
        """Store an entry, and return whether the cache could be written."""
        try:
            self.store(path, write)
        except OSError as error:
            say(f"  not cached ({first_line(error)}): give --nash-cache a folder with room that can be written")
            return False
        return True

    def trim(self) -> None:
        """Remove the least recently used entries if the cache is over its cap, and say how much was removed."""
        if self._cap is None:
            return
        freed = eviction.trim(self.root, self._cap)
        if freed:
            option = f"--nash-cache-size={shown_size(self._cap)}"
            say(f"  removed the least recently used {shown_size(freed)} from the cache, to stay within {option}")

    def fetch_json(self, path: Path, make: Callable[[], T]) -> T:
        """Read an entry that is stored as JSON, or make and store it."""

        def write(value: T, draft: Path) -> None:
            draft.write_text(json.dumps(value), encoding="utf-8")

        return self.fetch(path, make, lambda stored: json.loads(stored.read_bytes()), write)

    def _read(self, path: Path, read: Callable[[Path], T]) -> T:
        """Read an entry and mark it as used. Raise ValueError if it has changed since it was written."""
        if integrity.is_altered(path):
            raise ValueError("it is not as it was written")
        with suppress(OSError):
            os.utime(path)  # `trim` takes this time for the entry's last use
        return read(path)


def _holds_secret(file: Path) -> bool:
    text = file.read_text(encoding="utf-8", errors="replace")
    return secrets.masked(text) != text
