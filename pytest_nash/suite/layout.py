"""Finding which files of a folder, or which sheets of a workbook, make up which split."""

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
NOT_ROWS = re.compile(r"[._].*|~\$.*|dataset_(dict|infos?)\.json")  # hidden files, lock files and metadata
PLAIN_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
UNREAD = ".unread"  # the suffix of an empty file that stands for a Hub data set's split that was not kept
# The part of a path that differs between shards, as in train-00001-of-00004, part-0001, train_01.csv or 0001.csv.
SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?|(?<![^/])part-[^/.]*|[-._](0\d*|\d{1,3})(?=\.)|(?<![^/])\d+(?=\.)")
SHARD_TOTAL = re.compile(r"-\d+-of-(\d+)")
PARTITION = re.compile(r"([^=/]+)=([^/]*)")  # a folder that gives a column, as in lang=en/
MAX_DEPTH = 4  # of subfolders
MAX_NAMED_TABLES = 4  # in one message


@dataclass(frozen=True)
class Table:
    """The shards of one table, or a lone file or sheet."""

    name: str  # its path below the folder, with * for what differs between shards. Empty for a file given alone
    parts: Parts

    @property
    def split(self) -> str | None:
        """The word in the table's name that names a split, if there is one."""
        return _split_word(self.name)

    @property
    def is_readable(self) -> bool:
        path = self.parts[0].path
        return path.suffix.lower() == ".zip" or reader(path) is not None

    @property
    def rank(self) -> tuple[int, ...]:
        """A sort key that puts the likeliest table for a split first.

        A plain `train.csv` comes before a deeper one, `train_old.csv` and `train.xlsx`, and `dev` before `test`.
        """
        depth = self.name.count("/")
        file_name = self.name.rpartition("/")[2]
        stem = re.split(r"[.*]", file_name)[0]
        path = self.parts[0].path
        is_plain = path.is_dir() or path.suffix.lower() in PLAIN_SUFFIXES
        name_rank = 0  # the position of the table's split word in NAMES
        for names in NAMES.values():
            if self.split in names:
                name_rank = names.index(self.split)
                break
        has_longer_name = stem != self.split  # as train_old has
        return depth, has_longer_name, not is_plain, name_rank


def _split_word(name: str) -> str | None:
    """Return the first word of a name that names a split, such as `dev` in `myDevSet.csv`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words: list[str] = re.findall(r"[a-z]+", spaced.lower())
    for word in words:
        if any(word in names for names in NAMES.values()):
            return word
    return None


def tables(path: Path) -> list[Table]:
    """Return the tables of a file, a folder, a pattern with `*`, or `book.xlsx#sheet`."""
    if not path.exists():
        book, _, sheet = str(path).rpartition("#")
        if Path(book).is_file():
            return [Table(path.name, (Part(Path(book), sheet),))]
        if "*" in str(path):
            return [_table_of_pattern(path)]
    if path.is_dir() and not arrow.is_saved_split(path):
        return _tables_in_folder(path)
    if path.is_file() and reader(path) is workbooks.read:
        sheets = [Table(name, (Part(path, name),)) for name in workbooks.sheet_names(path)]
        if len(sheets) > 1 and any(table.split for table in sheets):
            return sheets
    return [Table("", (Part(path),))]


def _table_of_pattern(path: Path) -> Table:
    """Return one table of all the files that match a path with `*`. No other character is special."""
    pattern = glob.escape(str(path)).replace("[*]", "*")
    files = sorted(glob.glob(pattern))  # noqa: PTH207 (the pattern may be absolute)
    if not files:
        raise NashError(f"No file matches {path}. Check the pattern.")
    return Table(path.name, tuple(Part(Path(file)) for file in files))


def splits(
    found: Sequence[Table], origin: Path | str, reading: Reading, wanted: Sequence[str] = tuple(NAMES)
) -> dict[str, Parts]:
    """Return the files of each wanted split that is there, and add a notice about the tables that are not read."""
    chosen = _choose_tables(found, origin, wanted)
    if not chosen:
        contents = f"It has {_list_names(found)}" if found else f"It has none of {', '.join(READERS)}"
        raise NashError(f"{origin} has no {' or '.join(wanted)} split. {contents}. Name the files, or rename them.")
    used = list(chosen.values())
    for table in used:
        _check_shard_count(table, origin)
    unread = [table for table in found if table not in used]
    if unread:
        notice = f"read {_list_names(used)} of {Path(origin).name}, and not {_list_names(unread)}"
        reading.notices[notice] = None
    return {split: table.parts for split, table in chosen.items()}


def _choose_tables(found: Sequence[Table], origin: Path | str, wanted: Sequence[str]) -> dict[str, Table]:
    """Choose a table for each wanted split, by its name.

    If no name fits, a lone table or one that names no split is taken as the first wanted split.
    """
    usable = [table for table in found if table.is_readable or not table.name]
    chosen: dict[str, Table] = {}
    for split in wanted:
        named = [table for table in usable if table.split in NAMES[split]]
        if named:
            chosen[split] = _best_table(named, origin)
    if not chosen:
        unnamed = [table for table in usable if table.split is None or len(found) == 1]
        if unnamed:
            chosen[wanted[0]] = _best_table(unnamed, origin)
    return chosen


def _best_table(found: Sequence[Table], origin: Path | str) -> Table:
    """Return the table that ranks first. A tie is an error."""
    first, *others = sorted(found, key=lambda table: table.rank)
    if others and others[0].rank == first.rank:
        raise NashError(
            f"{origin} has both {first.name} and {others[0].name}. Keep one, or name it under `data.files`."
        )
    return first


def _check_shard_count(table: Table, origin: Path | str) -> None:
    """Raise if the number of shards is not the total that their names state, as in `train-00001-of-00004`."""
    stated_totals = set()
    for part in table.parts:
        match = SHARD_TOTAL.search(part.path.name)
        if match:
            stated_totals.add(int(match[1]))
    if stated_totals and stated_totals != {len(table.parts)}:
        stated = " or ".join(str(total) for total in sorted(stated_totals))
        raise NashError(
            f"{origin} has {len(table.parts)} shard(s) of {table.name}, whose names say {stated}. Fetch them again, "
            "or name the ones that you want under `data.files`."
        )


def _list_names(found: Sequence[Table]) -> str:
    """List the first few tables' names, for a message."""
    names = [table.name.removesuffix(UNREAD) for table in found[:MAX_NAMED_TABLES]]
    if len(found) > MAX_NAMED_TABLES:
        names.append("...")
    return ", ".join(names)


def _tables_in_folder(folder: Path) -> list[Table]:
    """Group the data files below a folder into tables, with the shards of a table together."""
    shards: dict[str, list[Part]] = {}
    for path in _data_files(folder, MAX_DEPTH):
        relative = path.relative_to(folder).as_posix()
        subfolders = relative.rpartition("/")[0]
        partition_cells = tuple((column, unquote(value)) for column, value in PARTITION.findall(subfolders))
        shards.setdefault(_shared_name(relative), []).append(Part(path, added=partition_cells))

    found = []
    for shared_name, parts in shards.items():
        first_file = parts[0].path
        name = shared_name if len(parts) > 1 else first_file.relative_to(folder).as_posix()
        table = Table(name, tuple(parts))
        # A text file that names no split is skipped, as it holds notes, a licence or shots.
        if table.split or compression.bare(first_file).suffix != ".txt":
            found.append(table)
    return found


def _shared_name(relative_path: str) -> str:
    """Return a file's path with `*` for what differs between the shards of one table."""

    def without_value(partition: re.Match[str]) -> str:
        column, value = partition.groups()
        if _split_word(value):  # split=train/ and split=test/ are different tables
            return partition[0]
        return f"{column}=*"

    return SHARD.sub("*", PARTITION.sub(without_value, relative_path))


def _data_files(folder: Path, depth: int) -> Iterator[Path]:
    """Yield the files and saved data sets that may hold rows, down to `depth` levels of subfolders."""
    for path in sorted(folder.iterdir()):
        if NOT_ROWS.fullmatch(path.name):
            continue
        if arrow.is_saved_split(path) or path.suffix == UNREAD:
            yield path
        elif path.is_dir():
            if depth:
                yield from _data_files(path, depth - 1)
        elif _stands_for_table(path):
            yield path


def _stands_for_table(file: Path) -> bool:
    """Tell whether a file is a table or a shard. Parallel text has a file per column, and only the first counts."""
    parallel_files = parallel.files(file)
    if parallel_files:
        return file == parallel_files[0]
    if compression.bare(file).suffix.lower() in READERS:
        return True
    # A file of an unknown kind counts if it names a split, so that a notice can say that it was not read.
    return _split_word(file.name) is not None
