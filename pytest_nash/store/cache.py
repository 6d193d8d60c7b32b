"""Work that need not be done twice, addressed by a hash of all that it depends on."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.progress import say
from pytest_nash.store.atomic import replacing

T = TypeVar("T")
FORMAT = 1


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, kind: str, key: object) -> Path:
        return self.root / kind / digest([FORMAT, key], 32)

    def fetch(
        self, path: Path, make: Callable[[], T], read: Callable[[Path], T], write: Callable[[T, Path], object]
    ) -> T:
        """Read an entry, or make and store it. A cache that is damaged or cannot be written costs only time."""
        if path.exists():
            try:
                return read(path)
            except (NashError, OSError, ValueError, KeyError, TypeError) as error:
                say(f"  rebuilding the damaged cache entry {path} ({first_line(error)})")
        value = make()
        try:
            with replacing(path) as draft:
                write(value, draft)
        except OSError as error:
            say(f"  not cached ({first_line(error)}): give --nash-cache a folder with room that can be written")
        return value

    def fetch_json(self, path: Path, make: Callable[[], T]) -> T:
        def write(value: T, draft: Path) -> None:
            draft.write_text(json.dumps(value), encoding="utf-8")

        return self.fetch(path, make, lambda stored: json.loads(stored.read_bytes()), write)
