"""Baseline files: their names, and reading, finding and storing them.

An item has one file for each place that it is measured in: its source of data and, for speed, its hardware.
A file of format 1 was named by a hash of its rows too, so an item may have several of those.
"""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pytest_nash.core.digest import digest
from pytest_nash.core.effort import EFFORTS
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.results import BaselineJson, StoredFile
from pytest_nash.core.units import seconds
from pytest_nash.store import migrate
from pytest_nash.store.atomic import write_text

T = TypeVar("T")
# The revision rises when a score, or the way in which a model is run, is corrected. See runner/corrections.py.
REVISION = 2
HARDWARE = {"cpu", "threads", "gpu"}
# The item's name and effort, followed by a hash of the rows (in format 1) or by `place_suffix` (in today's format).
FILE_NAME = re.compile(
    rf"(?P<item>.+-(?:{'|'.join(EFFORTS)}))(?:(?P<old>-[0-9a-f]{{8}})|(?:-sample)?(?:-on-\w{{6}})?)\.json"
)
CONFLICT = re.compile(rb"^(<{7}|>{7})", re.MULTILINE)
# The errors that reading a damaged file can raise.
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Baseline:
    """A stored baseline, in today's form."""

    path: Path
    content: dict[str, Any]
    hash: str  # of the file's JSON, whatever its spacing and line ends

    @property
    def signature(self) -> dict[str, Any]:
        return dict(self.content["signature"])

    @property
    def provenance(self) -> dict[str, Any]:
        return dict(self.content["provenance"])

    @property
    def revision(self) -> int:
        return int(self.content["revision"])

    @property
    def is_format_1(self) -> bool:
        return bool(self.content["format"] == 1)

    def parsed(self, parse: Callable[[dict[str, Any]], T]) -> T:
        """Return `parse(content)`. If the content is damaged, raise an error that names the file."""
        with reading(self.path):
            return parse(self.content)


@dataclass(frozen=True)
class Nearest:
    """The stored baseline that is most like a missing baseline."""

    path: Path
    changes: dict[str, str]  # by each key in which the signatures differ, as `differences` words it

    @property
    def is_outdated(self) -> bool:
        """Whether this baseline was meant for the run: both have the same hardware and data source."""
        return self.changes.keys().isdisjoint({*HARDWARE, "data"})


def place_suffix(signature: dict[str, Any]) -> str:
    """Return the end of a baseline's name, which tells the bundled sample and each machine apart."""
    suffix = "-sample" if signature.get("data") == "sample" else ""
    hardware = {key: signature[key] for key in HARDWARE & signature.keys()}
    return f"{suffix}-on-{digest(hardware, 6)}" if hardware else suffix


def is_named_for(path: Path, content: dict[str, Any]) -> bool:
    """Tell whether a file has a name that a baseline with this content can have."""
    if content["format"] == 1:
        return _has_old_name(path)
    return item_of(path) is not None and path.name == f"{item_of(path)}{place_suffix(content['signature'])}.json"


def item_of(path: Path) -> str | None:
    """Return the part of a file's name that names its item and effort, or None if the file is not a baseline."""
    match = FILE_NAME.fullmatch(path.name)
    return match["item"] if match else None


def same_item(one: Path, other: Path) -> bool:
    """Tell whether two baselines are of one item and effort."""
    return one.parent == other.parent and item_of(one) == item_of(other)


def document(
    summary: dict[str, Any], signature: dict[str, Any], provenance: dict[str, Any], measured: dict[str, Any]
) -> dict[str, Any]:
    """Return the content of a baseline's file."""
    head = {"format": migrate.FORMATS["baseline"], "summary": summary, "signature": signature}
    return head | {"provenance": provenance, "revision": REVISION} | measured


def described(content: dict[str, Any]) -> str:
    """Return a baseline's main figures in a few words, as in "rougeL 0.386 on 400 rows"."""
    summary = content["summary"]
    if "score" in summary:
        scores = {summary["metric"]: summary["score"], **summary.get("other_scores", {})}
        listed = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
        return f"{listed} on {summary['rows']:,} rows"
    latency = f"latency {seconds(summary['latency_s'])}"
    return f"speedup {summary['speedup']:.2f}x, {latency}" if "speedup" in summary else latency


def replacement(old: dict[str, Any] | None, new: dict[str, Any]) -> str:
    """Describe a new baseline as "old figures -> new figures", or by its own figures if it replaces nothing."""
    return f"{described(old)} -> {described(new)}" if old else described(new)


def content_of(stored: StoredFile) -> dict[str, Any]:
    """Return the content of a result's baseline, migrated to today's format."""
    return migrate.load("baseline", stored["content"], stored["file"])


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a fault in a baseline's content into an error that names the file and the remedy."""
    try:
        yield
    except DAMAGE as error:
        raise NashError(
            f"The baseline {path} is damaged ({first_line(error)}). "
            "Restore it from version control, or delete it and rerun with --nash-update."
        ) from None


def read_json(path: Path) -> Any:
    """Parse a file in the baselines folder. Call this inside `with reading(path)`."""
    stored = path.read_bytes()
    if CONFLICT.search(stored):
        raise NashError(
            f"The baseline {path} is damaged: it holds the markers of a merge conflict. "
            f"Keep one side whole, as with `git checkout --theirs {shlex.quote(str(path))}`, and run the gate again."
        )
    return json.loads(stored)


def read(path: Path) -> Baseline:
    """Read a baseline, and raise if it is damaged."""
    with reading(path):
        stored = read_json(path)
        baseline = Baseline(path, migrate.load("baseline", stored, f"The baseline {path}"), digest(stored))
        # Touch the main fields now, so that any damage is reported with the file's name.
        _ = baseline.signature, baseline.provenance, baseline.revision, described(baseline.content)
    return baseline


def of_item(path: Path) -> list[Path]:
    """Return every baseline file of the same item as `path`, for any place and in any format."""
    return sorted(file for file in path.parent.glob("*.json") if same_item(file, path))


def in_place(path: Path, signature: dict[str, Any]) -> list[Baseline]:
    """Return the item's baselines for this signature's place: its source of data and its hardware.

    A new baseline would replace these. The one in today's format, if any, comes first.
    """
    suffix = place_suffix(signature)
    found: list[Baseline] = []
    for file in of_item(path):
        if file.name == f"{item_of(path)}{suffix}.json":
            found.insert(0, read(file))
        elif _has_old_name(file):
            baseline = read(file)
            if place_suffix(baseline.signature) == suffix:
                found.append(baseline)
    return found


def applicable(stored: list[Baseline], signature: dict[str, Any]) -> list[Baseline]:
    """Return the baselines that a run with this signature may be compared with.

    `stored` comes from `in_place`. If it has a file in today's format, the older files are ignored.
    """
    if stored and not _has_old_name(stored[0].path):
        stored = stored[:1]
    return [baseline for baseline in stored if baseline.signature == signature]


def _has_old_name(path: Path) -> bool:
    match = FILE_NAME.fullmatch(path.name)
    return bool(match and match["old"])


def store(folder: Path, baseline: BaselineJson) -> None:
    """Write any latency table that a baseline needs, then the baseline, and then delete the files that it replaces."""
    if "latency_table" in baseline:
        write(folder / baseline["latency_table"]["file"], baseline["latency_table"]["content"])
    path = folder / baseline["file"]
    write(path, baseline["content"])
    for replaced in in_place(path, content_of(baseline)["signature"]):
        if replaced.path != path:
            replaced.path.unlink()


def write(path: Path, content: dict[str, Any]) -> None:
    write_text(path, _format_json(content) + "\n")


def _format_json(value: Any, indent: str = "") -> str:
    """Format JSON with a line per key and lists kept on one line, so that a diff has a line per example."""
    if not isinstance(value, dict) or not value:
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    entries = [f"{inner}{json.dumps(key)}: {_format_json(entry, inner)}" for key, entry in value.items()]
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}"


def shown_value(value: Any) -> str:
    """Format a value of a signature or a provenance as JSON, except that one word is bare and None is "unset"."""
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
    """Find the stored baseline, of the same suite and kind, that is most like the one missing at `path`.

    An outdated baseline comes before another machine's, as strict mode must not overlook it.
    """

    def distance(other: Nearest) -> tuple[int, ...]:
        is_of_other_model = other.path.parent != path.parent
        is_of_other_item = not same_item(other.path, path)
        is_other_file = other.path != path
        return is_of_other_model, is_of_other_item, is_other_file, not other.is_outdated, len(other.changes)

    # A baseline's path is BASELINES/MODEL/SUITE/FILE.
    baselines_folder = path.parents[2]
    wanted = {"name": path.parents[1].name} | signature
    suite_folders = [model_folder / path.parent.name for model_folder in baselines_folder.glob("*")]
    others = sorted(file for folder in suite_folders for file in folder.glob(f"{signature['kind']}-*.json"))
    found = []
    for file in others:
        with suppress(NashError):  # a damaged file is reported by its own item
            stored = {"name": file.parents[1].name} | read(file).signature
            found.append(Nearest(file, differences(stored, wanted)))
    return min(found, key=distance, default=None)
