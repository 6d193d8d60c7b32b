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
from pytest_nash.store.atomic import write_text

T = TypeVar("T")
FORMAT = 1
# It rises when a score, or the way in which a model is run, is corrected. See runner/corrections.py.
REVISION = 2
HASH_LENGTH = 8
HARDWARE = {"cpu", "threads", "gpu"}
CONFLICT = re.compile(rb"^(<{7}|>{7})", re.MULTILINE)


@dataclass(frozen=True)
class Baseline(Generic[T]):
    provenance: dict[str, Any]
    measured: T
    revision: int = REVISION


def file_name(readable: str, signature: dict[str, Any]) -> str:
    """The path below the baselines folder."""
    return f"{signature['name']}/{signature['suite']}/{readable}-{digest(signature, HASH_LENGTH)}.json"


def under(signature: dict[str, Any], path: Path) -> Path:
    """Return the file that the same item's baseline has under another signature."""
    return path.with_stem(path.stem[:-HASH_LENGTH] + digest(signature, HASH_LENGTH))


def document(signature: dict[str, Any], provenance: dict[str, Any], measured: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "signature": signature, "provenance": provenance} | measured


def files(baseline: BaselineJson) -> list[StoredFile]:
    """The `file` and `content` of what storing a result's baseline writes: first any table that its shape needs."""
    return [baseline["latency_table"], baseline] if "latency_table" in baseline else [baseline]


def write(path: Path, content: dict[str, Any]) -> None:
    write_text(path, _lines(content) + "\n")


def _lines(value: Any, indent: str = "") -> str:
    """JSON with a line per key and lists kept on one line, so that a diff has a line per example."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False)
    entries = (f"{indent}  {json.dumps(key)}: {_lines(entry, indent + '  ')}" for key, entry in value.items())
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def read(path: Path, signature: dict[str, Any], parse: Callable[[dict[str, Any]], T]) -> Baseline[T] | None:
    if not path.exists():
        return None
    try:
        if CONFLICT.search(stored := path.read_bytes()):
            raise NashError(
                f"The baseline {path} is damaged: it holds the markers of a merge conflict. "
                "Keep one side whole, as with `git checkout --theirs`."
            )
        content = json.loads(stored)
        if content["format"] != FORMAT:
            raise NashError(f"The baseline {path} has format {content['format']}, not {FORMAT}. Upgrade pytest-nash.")
        if content["signature"] != signature:
            raise ValueError("its signature is not the one in its name")
        return Baseline(dict(content["provenance"]), parse(content), _revision(content))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NashError(
            f"The baseline {path} is damaged ({first_line(error)}). "
            "Restore it from version control, or delete it and rerun with --nash-update."
        ) from None


def _revision(content: dict[str, Any]) -> int:
    return int(content.get("revision", content.get("corrected", 0)))  # revision 1 wrote `corrected: true`


def shown_value(value: Any) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) and len(value.split()) == 1 else json.dumps(value, ensure_ascii=False)


def differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    keys = [key for key in {**new, **old} if old.get(key) != new.get(key)]
    return {key: f"{key} {shown_value(old.get(key))} -> {shown_value(new.get(key))}" for key in keys}


def nearest(path: Path, signature: dict[str, Any]) -> tuple[Path, dict[str, str]] | None:
    """The baseline of this suite and kind whose signature differs least, and how it differs.

    An outdated one comes before another machine's, as strict mode must not overlook it.
    """

    def distance(found: tuple[Path, dict[str, str]]) -> tuple[int, ...]:
        other, changes = found
        return other.parent != path.parent, not same_item(other, path), not is_outdated(changes), len(changes)

    root, pattern = path.parents[2], f"{signature['kind']}-*.json"
    found = []
    for other in sorted(file for name in root.glob("*") for file in (name / signature["suite"]).glob(pattern)):
        try:
            found.append((other, differences(json.loads(other.read_bytes())["signature"], signature)))
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            continue  # the item that it belongs to reports it
    return min(found, key=distance, default=None)


def is_outdated(changes: dict[str, str]) -> bool:
    """Whether a baseline whose signature differs in these was meant for this run: its hardware and its data."""
    return changes.keys().isdisjoint({*HARDWARE, "data"})


def same_item(one: Path, other: Path) -> bool:
    """Whether two baselines are of one item id and effort, and differ only in their signatures' hashes."""
    return one.parent == other.parent and one.stem[:-HASH_LENGTH] == other.stem[:-HASH_LENGTH]
