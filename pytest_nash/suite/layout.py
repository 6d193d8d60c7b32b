"""Which files of a folder, or which sheets of a workbook, make up which split."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pytest_nash.core.errors import NashError
from pytest_nash.suite.files import arrow, compression, parallel, workbooks
from pytest_nash.suite.files.readers import READERS, reader
from pytest_nash.suite.files.rows import Part, Reading

Parts = tuple[Part, ...]
# Each split's names, the likeliest first.
NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "test", "eval", "evaluation", "holdout", "testing"),
}
NOT_ROWS = re.compile(r"[._].*|~\$.*|dataset_(dict|infos?)\.json")
PLAIN = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
UNREAD = ".unread"  # an empty file, for a split of a Hub data set that was not kept
SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?|(?<![^/])part-[^/.]*|[-._](0\d*|\d{1,3})(?=\.)|(?<![^/])\d+(?=\.)")
COUNTED = re.compile(r"-\d+-of-(\d+)")
PARTITION = re.compile(r"([^=/]+)=([^/]*)")
MAX_DEPTH, NAMED = 4, 4


@dataclass(frozen=True)
class Table:
    """The shards of one table, or a lone file or sheet."""

    name: str  # its path below the folder, with * for what differs between shards
    parts: Parts

    @property
    def split(self) -> str | None:
        """The word in its name that names one."""
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())
        return next((word for word in words if any(word in names for names in NAMES.values())), None)

    @property
    def is_readable(self) -> bool:
        path = self.parts[0].path
        return path.suffix.lower() == ".zip" or reader(path) is not None

    @property
    def rank(self) -> tuple[int, ...]:
        """A plain `train.csv` comes before a deeper one, `train_old.csv` and `train.xlsx`, and `dev` before `test`."""
        path, stem = self.parts[0].path, re.split(r"[.*]", self.name.rpartition("/")[2])[0]
        place = next((names.index(self.split) for names in NAMES.values() if self.split in names), 0)
        return self.name.count("/"), stem != self.split, not (path.is_dir() or path.suffix.lower() in PLAIN), place


def tables(path: Path) -> list[Table]:
    """Of a file, a folder, a pattern with `*`, or `book.xlsx#sheet`."""
    book, _, sheet = str(path).rpartition("#")
    if not path.exists() and Path(book).is_file():
        return [Table(path.name, (Part(Path(book), sheet),))]
    if not path.exists() and "*" in str(path):
        pattern = glob.escape(str(path)).replace("[*]", "*")
        if not (found := sorted(glob.glob(pattern))):  # noqa: PTH207 (the pattern may be absolute)
            raise NashError(f"No file matches {path}. Check the pattern.")
        return [Table(path.name, tuple(Part(Path(file)) for file in found))]
    if path.is_dir() and not arrow.is_saved_split(path):
        return _in_folder(path)
    if path.is_file() and reader(path) is workbooks.read:
        sheets = [Table(name, (Part(path, name),)) for name in workbooks.sheet_names(path)]
        if len(sheets) > 1 and any(sheet.split for sheet in sheets):
            return sheets
    return [Table("", (Part(path),))]


def splits(
    found: Sequence[Table], origin: Path | str, reading: Reading, wanted: Sequence[str] = tuple(NAMES)
) -> dict[str, Parts]:
    """The `wanted` splits that are there. A lone table that names none is the first of them."""
    chosen, usable = dict[str, Table](), [table for table in found if table.is_readable or not table.name]
    for split in wanted:
        if named := [table for table in usable if table.split in NAMES[split]]:
            chosen[split] = _best(named, origin)
    if not chosen and (unnamed := [table for table in usable if table.split is None or len(found) == 1]):
        chosen[wanted[0]] = _best(unnamed, origin)
    if not chosen:
        holds = f"It has {_names(found)}" if found else f"It has none of {', '.join(READERS)}"
        raise NashError(f"{origin} has no {' or '.join(wanted)} split. {holds}. Name the files, or rename them.")
    for table in chosen.values():
        _check_whole(table, origin)
    if unread := [table for table in found if table not in chosen.values()]:
        reading.notices[f"read {_names(list(chosen.values()))} of {Path(origin).name}, and not {_names(unread)}"] = None
    return {split: table.parts for split, table in chosen.items()}


def _best(found: Sequence[Table], origin: Path | str) -> Table:
    [first, *others] = sorted(found, key=lambda table: table.rank)
    if others and others[0].rank == first.rank:
        raise NashError(
            f"{origin} has both {first.name} and {others[0].name}. Keep one, or name it under `data.files`."
        )
    return first


def _check_whole(table: Table, origin: Path | str) -> None:
    counts = {int(match[1]) for part in table.parts if (match := COUNTED.search(part.path.name))}
    if counts and counts != {len(table.parts)}:
        total = " or ".join(map(str, sorted(counts)))
        raise NashError(
            f"{origin} has {len(table.parts)} shard(s) of {table.name}, whose names say {total}. Fetch them again, "
            "or name the ones that you want under `data.files`."
        )


def _names(found: Sequence[Table]) -> str:
    return ", ".join(table.name.removesuffix(UNREAD) for table in found[:NAMED]) + ", ..." * (len(found) > NAMED)


def _in_folder(folder: Path) -> list[Table]:
    shards: dict[str, list[Part]] = {}
    for path in _files(folder, MAX_DEPTH):
        relative = path.relative_to(folder).as_posix()
        added = tuple((key, unquote(value)) for key, value in PARTITION.findall(relative.rpartition("/")[0]))
        name = PARTITION.sub(lambda match: match[0] if Table(match[2], ()).split else f"{match[1]}=*", relative)
        shards.setdefault(SHARD.sub("*", name), []).append(Part(path, added=added))
    found = [
        Table(name if parts[1:] else parts[0].path.relative_to(folder).as_posix(), tuple(parts))
        for name, parts in shards.items()
    ]
    # A folder's other text files are notes, licences and shots.
    return [table for table in found if table.split or compression.bare(table.parts[0].path).suffix != ".txt"]


def _files(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if NOT_ROWS.fullmatch(path.name):
            continue
        if arrow.is_saved_split(path) or path.suffix == UNREAD:
            yield path
        elif path.is_dir():
            yield from _files(path, depth - 1) if depth else ()
        elif beside := parallel.files(path):
            yield from {path} & {beside[0]}
        elif compression.bare(path).suffix.lower() in READERS or Table(path.name, ()).split:
            yield path  # even of an unknown kind, to be named as not read
