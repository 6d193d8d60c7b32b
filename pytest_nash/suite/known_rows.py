"""Finding a baseline's rows in today's data, and counting how that data was edited.

A row's identity is a hash of what the model is asked, a dot, and a hash of what is expected.
"""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pytest_nash.core.example import Example

ASKED_LENGTH = 12
EXPECTED_LENGTH = 6
# The first character of a row's rank. A lower rank is drawn sooner.
STORED_EARLY = "0"  # one of the baseline's first `before_new` rows
NEW = "1"
STORED_LATE = "2"  # any other of the baseline's rows
PASSED_OVER = "3"  # neither stored nor known to be new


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
    return [next_number(key, seen) for key in keys]


def next_number(key: str, seen: Counter[str]) -> str:
    """Count one more use of a key, and return it as KEY the first time, then KEY-2, and so on."""
    seen[key] += 1
    return key if seen[key] == 1 else f"{key}-{seen[key]}"


@dataclass(frozen=True, eq=False)
class KnownRows:
    """The rows of a baseline, which a run draws before any others."""

    keys: Sequence[str]  # numbered identities, in the order in which they were scored
    ids: Mapping[str, str] = field(default_factory=dict)  # by key
    unscored: frozenset[int] | None = None  # the short hashes of the data's other rows, if those are known
    asked_columns: Sequence[str] | None = None  # the columns that the baseline's prompt named. Default: today's
    # What the keys are: identities, only their first parts, or hashes of whole rows as in format 1.
    match_by: Literal["identity", "question", "whole row"] = "identity"
    last_look: int = 0  # the most rows that the run may score

    @property
    def before_new(self) -> int:
        """How many of the keys are surely drawn. New rows may take the place of the others."""
        return self.last_look // 2 if self.last_look else len(self.keys)


@dataclass(frozen=True)
class RowEdits:
    """How today's data differs from a baseline's."""

    found: Mapping[str, Example]  # the rows that are still there, by the baseline's keys
    added: int
    changed: int  # edited rows, which are recognised by their id or by what is asked
    removed: int
    # The rows with the same question and other references: today's key, by the baseline's.
    corrected: Mapping[str, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return self.added + self.changed + self.removed


class RowMatcher:
    """Matches the rows of one pass over the data with a baseline's."""

    def __init__(self, known: KnownRows) -> None:
        self.known = known
        self._positions = {key: position for position, key in enumerate(known.keys)}
        # A row's "names" are its id and its question. An edited row is recognised by either.
        self._stored_names = {question(key) for key in known.keys} | set(known.ids.values())
        self._occurrences = Counter[str]()  # of the baseline's keys
        self._example_keys = Counter[str]()
        self._found: dict[str, Example] = {}
        self._new_count = 0
        self._names_of_new: set[str] = set()  # the names that new rows share with stored ones
        self._new_keys: dict[str, str] = {}  # by question, of the new rows that share theirs with a stored one

    def rank(self, example: Example, stored_identity: str) -> str:
        """Record a row, and return its rank: a text that sorts the rows in the order in which they are drawn.

        `stored_identity` is the row's identity under the baseline's prompt.
        """
        keys = {"identity": stored_identity, "question": question(stored_identity), "whole row": example.key}
        key = keys[self.known.match_by]
        if key in self._positions:
            # A repeated row becomes KEY-2, which the baseline may not have. So the key is looked up again below.
            key = next_number(key, self._occurrences)
        if key in self._positions:
            self._found[key] = replace(example, key=next_number(example.key, self._example_keys))
            position = self._positions[key]
            prefix = STORED_EARLY if position < self.known.before_new else STORED_LATE
            return f"{prefix}{position:010}"
        unscored = self.known.unscored
        if unscored is None or short_hash(stored_identity) in unscored:
            return PASSED_OVER + example.key
        self._new_count += 1
        self._names_of_new |= {question(stored_identity), example.id} & self._stored_names
        if question(stored_identity) in self._stored_names:
            self._new_keys[question(stored_identity)] = example.key
        return NEW + example.key

    def edits(self) -> RowEdits:
        """Return the edits, once every row has been ranked."""
        missing = [key for key in self.known.keys if key not in self._found]
        edited_keys = [key for key in missing if {question(key), self.known.ids.get(key)} & self._names_of_new]
        changed = min(len(edited_keys), self._new_count)
        corrected = {key: self._new_keys[question(key)] for key in missing if question(key) in self._new_keys}
        return RowEdits(
            self._found,
            added=self._new_count - changed,
            changed=changed,
            removed=len(missing) - changed,
            corrected=corrected,
        )


def question(key: str) -> str:
    """Return the part of a row's identity that hashes what the model is asked."""
    return key[:ASKED_LENGTH]
