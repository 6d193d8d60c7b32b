"""Baseline files: one per item, named by its signature."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.results import BaselineJson, StoredFile
from pytest_nash.store import migrate
from pytest_nash.store.atomic import write_text

T = TypeVar("T")
# The revision rises when a score, or the way in which a model is run, is corrected. See runner/corrections.py.
REVISION = 2
HASH_LENGTH = 8
HARDWARE = {"cpu", "threads", "gpu"}
CONFLICT = re.compile(rb"^(<{7}|>{7})", re.MULTILINE)
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Baseline(Generic[T]):
    provenance: dict[str, Any]
    measured: T
    revision: int = REVISION


@dataclass(frozen=True)
class Nearest:
    """The stored baseline that is most like one that is missing."""

    path: Path
    changes: dict[str, str]  # by each key in which the signatures differ, as `differences` words it

    @property
    def is_outdated(self) -> bool:
        """Whether it was meant for this run, as it is of the same hardware and data source."""
        return self.changes.keys().isdisjoint({*HARDWARE, "data"})


def file_name(readable: str, signature: dict[str, Any]) -> str:
    """Return a baseline's path below the baselines folder."""
    return f"{signature['name']}/{signature['suite']}/{readable}-{digest(signature, HASH_LENGTH)}.json"


def under(signature: dict[str, Any], path: Path) -> Path:
    """Return the file that the same item's baseline has under another signature."""
    return path.with_stem(path.stem[:-HASH_LENGTH] + digest(signature, HASH_LENGTH))


def same_item(one: Path, other: Path) -> bool:
    """Tell whether two baselines are of one item id and effort, and differ only in their signatures' hashes."""
    return one.parent == other.parent and one.stem[:-HASH_LENGTH] == other.stem[:-HASH_LENGTH]


def document(signature: dict[str, Any], provenance: dict[str, Any], measured: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a baseline's file."""
    return {"format": migrate.FORMATS["baseline"], "signature": signature, "provenance": provenance} | measured


def files(baseline: BaselineJson) -> list[StoredFile]:
    """Return the files that storing a result's baseline writes. A latency table that its shape needs comes first."""
    if "latency_table" in baseline:
        return [baseline["latency_table"], baseline]
    return [baseline]


def content_of(stored: StoredFile) -> dict[str, Any]:
    """Return a baseline that a result holds, in today's form. The result keeps it as it is to be written."""
    return migrate.load("baseline", stored["content"], stored["file"])


def write(path: Path, content: dict[str, Any]) -> None:
    write_text(path, _lines(content) + "\n")


def _lines(value: Any, indent: str = "") -> str:
    """Format JSON with a line per key and lists kept on one line, so that a diff has a line per example."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    entries = [f"{inner}{json.dumps(key)}: {_lines(entry, inner)}" for key, entry in value.items()]
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def read(path: Path, signature: dict[str, Any], parse: Callable[[dict[str, Any]], T]) -> Baseline[T] | None:
    """Read a baseline, or return None if there is no such file. `parse` reads the figures from its content."""
    if not path.exists():
        return None
    try:
        stored = path.read_bytes()
        if CONFLICT.search(stored):
            raise NashError(
                f"The baseline {path} is damaged: it holds the markers of a merge conflict. "
                "Keep one side whole, as with `git checkout --theirs`."
            )
        content = migrate.load("baseline", json.loads(stored), f"The baseline {path}")
        if content["signature"] != signature:
            raise ValueError("its signature is not the one in its name")
        return Baseline(dict(content["provenance"]), parse(content), int(content["revision"]))
    except DAMAGE as error:
        raise NashError(
            f"The baseline {path} is damaged ({first_line(error)}). "
            "Restore it from version control, or delete it and rerun with --nash-update."
        ) from None


def shown_value(value: Any) -> str:
    """Format a value of a signature or a provenance. Only a single word goes without quotes."""
    if value is None:
        return "unset"
    if isinstance(value, str) and len(value.split()) == 1:
        return value
    return json.dumps(value, ensure_ascii=False)


def differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    """Return "key old -> new" for each key whose value differs."""
    keys = [key for key in new | old if old.get(key) != new.get(key)]
    return {key: f"{key} {shown_value(old.get(key))} -> {shown_value(new.get(key))}" for key in keys}


def nearest(path: Path, signature: dict[str, Any]) -> Nearest | None:
    """Find the baseline of this suite and kind whose signature differs least from that of the missing `path`.

    An outdated one comes before another machine's, as strict mode must not overlook it.
    """

    def distance(other: Nearest) -> tuple[int, ...]:
        is_of_other_model = other.path.parent != path.parent
        return is_of_other_model, not same_item(other.path, path), not other.is_outdated, len(other.changes)

    root = path.parents[2]
    suite_folders = [model_folder / signature["suite"] for model_folder in root.glob("*")]
    others = sorted(file for folder in suite_folders for file in folder.glob(f"{signature['kind']}-*.json"))
    found = []
    for file in others:
        try:
            found.append(Nearest(file, differences(json.loads(file.read_bytes())["signature"], signature)))
        except DAMAGE:
            continue  # the item that it belongs to reports it
    return min(found, key=distance, default=None)
