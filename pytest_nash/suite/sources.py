"""Deciding where a suite's rows come from: its own source, a folder, or its bundled sample."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, UnreachableError
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.readers import READERS, Row, Rows, read_rows
from pytest_nash.suite.schema import Suite

SPLITS = ("train", "validation")


@dataclass(frozen=True)
class Source:
    kind: str  # hub, files, dir or sample
    origin: str
    files: dict[str, Path]
    join: tuple[Path, str] | None = None
    columns: dict[str, str] = field(default_factory=dict)
    notice: str | None = None

    def rows(self, split: str) -> Rows:
        if split not in self.files:
            remedy = "name another suite in `calibrate_on`" if split == "train" else "give the suite a `data.split`"
            raise NashError(f"{self.origin} has no {split} rows. Add them, or {remedy}.")
        partners = self._partners()
        for place, row in read_rows(self.files[split]):
            if self.join:
                file, column = self.join
                if (key := str(_dig(row, column, place))) not in partners:
                    raise NashError(f"{place}: no row of {file} has {column} = {key}. Add one, or remove this row.")
                row["joined"] = partners[key]
            yield place, row | {name: _dig(row, path, place) for name, path in self.columns.items()}

    def _partners(self) -> dict[str, Row]:
        partners: dict[str, Row] = {}
        if self.join:
            file, column = self.join
            for place, row in read_rows(file):
                if partners.setdefault(key := str(_dig(row, column, place)), row) is not row:
                    raise NashError(f"{place}: {column} = {key} occurs twice. Join on a column that is unique.")
        return partners


def _dig(row: Row, path: str, place: str) -> Any:
    """The value at a dotted path, such as `instances.0.input`."""
    if path in row:
        return row[path]
    value: Any = row
    for part in path.split("."):
        try:
            value = value[int(part)] if isinstance(value, list) else value[part]
        except (LookupError, TypeError, ValueError):
            raise NashError(f"{place}: no '{path}' in a row with {', '.join(row)}. Check the suite's `data`.") from None
    return value


def find_source(suite: Suite, mode: str | Path, strict: bool, downloads: Downloads) -> Source:
    sample = suite.path.parent / "samples" / suite.name
    if isinstance(mode, Path):
        return _folder("dir", mode / suite.name)
    if mode == "sample":
        return _folder("sample", sample)
    try:
        return own_source(suite, downloads)
    except UnreachableError as error:
        problem = f"{suite.spec.data.hub or 'its data'} cannot be had ({error})"
    if mode == "auto" and not strict and sample.is_dir():
        return replace(_folder("sample", sample), notice=f"ran on its bundled sample, as {problem}")
    remedy = ", or ask for the bundled sample with --nash-data=sample" if sample.is_dir() else ""
    raise NashError(f"{problem}. Run `nash fetch` where it can be reached, or give --nash-data=DIR{remedy}.")


def own_source(suite: Suite, downloads: Downloads) -> Source:
    data = suite.spec.data

    def local(name: str) -> Path:
        remote = name.startswith(("http://", "https://"))
        return downloads.url(name) if remote else suite.path.parent / Path(name).expanduser()

    try:
        if data.files:
            files = {split: local(name) for split, name in data.files if name}
            source = Source("files", f"`data.files` in {suite.path}", files)
        else:
            source = Source("hub", str(data.hub), _split_files(downloads.hub(data)))
        return replace(source, join=(local(data.join.file), data.join.on) if data.join else None, columns=data.columns)
    except OSError as error:
        raise NashError(
            f"Cannot store the download: {error}. Give --nash-cache a folder that can be written."
        ) from None


def _folder(kind: str, folder: Path) -> Source:
    if not (files := _split_files(folder)):
        raise NashError(
            f"{folder} has no validation file. Put validation.jsonl and train.jsonl there "
            f"(or {', '.join(list(READERS)[1:])}), or choose another --nash-data."
        )
    return Source(kind, str(folder), files)


def _split_files(folder: Path) -> dict[str, Path]:
    files = {}
    for split in SPLITS:
        found = sorted(file for file in folder.glob(f"{split}.*") if file.suffix.lower() in READERS)
        if len(found) > 1:
            raise NashError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
        if found:
            files[split] = found[0]
    return files
