"""Finding a baseline's rows in today's data, and counting how that data was edited.

A row's identity is a hash of what the model is asked, a dot, and a hash of what is expected.
"""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_nash.core.example import Example

ASKED_LENGTH = 12
EXPECTED_LENGTH = 6


def identity(asked: Iterable[str], expected: Iterable[str]) -> str:
    """Return a row's identity. The order of the texts does not count, so a prompt may be rearranged."""
    return f"{_hash(asked)[:ASKED_LENGTH]}.{_hash(expected)[:EXPECTED_LENGTH]}"


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(sorted(texts)).encode(errors="replace")).hexdigest()


def short_hash(row_identity: str) -> int:
    """Return the 32 bits by which a baseline remembers a row that it did not score."""
    return zlib.crc32(row_identity.encode())


def numbered(keys: Iterable[str]) -> list[str]:
    """Tell repeated keys apart: KEY, KEY-2, KEY-3 and so on."""
    seen = Counter[str]()
    return [_next_number(key, seen) for key in keys]


def _next_number(key: str, seen: Counter[str]) -> str:
    seen[key] += 1
    return key if seen[key] == 1 else f"{key}-{seen[key]}"


@dataclass(frozen=True, eq=False)
class KnownRows:
    """The rows of a baseline, which a run draws before any others."""

    keys: Sequence[str]  # numbered identities, in the order in which they were scored
    ids: Mapping[str, str] = field(default_factory=dict)  # by key
    unscored: frozenset[int] | None = None  # the short hashes of the data's other rows, if those are known
    asked_columns: Sequence[str] | None = None  # that the baseline's prompt named. Default: those of today's
    by_whole_row: bool = False  # the keys are hashes of whole rows, as in format 1
    before_new: int | None = None  # how many of them come before the new rows. Default: all


@dataclass(frozen=True)
class RowEdits:
    """How today's data differs from a baseline's."""

    found: Mapping[str, Example]  # the rows that are still there, by the baseline's keys
    added: int
    changed: int  # still there by their id or by what is asked, but not the same
    removed: int

    @property
    def count(self) -> int:
        return self.added + self.changed + self.removed


class RowMatcher:
    """Matches the rows of one pass over the data with a baseline's."""

    def __init__(self, known: KnownRows) -> None:
        self.known = known
        self._places = {key: place for place, key in enumerate(known.keys)}
        self._stored_names = {_asked(key) for key in known.keys} | set(known.ids.values())
        self._occurrences = Counter[str]()  # of the baseline's keys
        self._example_keys = Counter[str]()
        self._found: dict[str, Example] = {}
        self._new = 0
        self._names_of_new: set[str] = set()  # the ids and questions that new rows share with stored ones

    def rank(self, example: Example, stored_identity: str) -> str:
        """Note a row, and return a text to sort it by: stored rows, new rows, the other stored rows, and the rest.

        `stored_identity` is the row's identity under the baseline's prompt.
        """
        key = example.key if self.known.by_whole_row else stored_identity
        if key in self._places:
            key = _next_number(key, self._occurrences)
        if key in self._places:
            self._found[key] = replace(example, key=_next_number(example.key, self._example_keys))
            place = self._places[key]
            is_early = self.known.before_new is None or place < self.known.before_new
            return f"{0 if is_early else 2}{place:010}"
        unscored = self.known.unscored
        if unscored is None or short_hash(stored_identity) in unscored:
            return f"3{example.key}"
        self._new += 1
        self._names_of_new |= {_asked(stored_identity), example.id} & self._stored_names
        return f"1{example.key}"

    def edits(self) -> RowEdits:
        """Return the edits, once every row has been ranked."""
        missing = [key for key in self.known.keys if key not in self._found]
        renamed = [key for key in missing if {_asked(key), self.known.ids.get(key)} & self._names_of_new]
        changed = min(len(renamed), self._new)
        return RowEdits(self._found, added=self._new - changed, changed=changed, removed=len(missing) - changed)


def _asked(key: str) -> str:
    return key[:ASKED_LENGTH]
