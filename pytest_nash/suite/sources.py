"""Deciding where a suite's rows come from: its own source, a folder, or its bundled sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_nash.core.errors import NashError, UnreachableError
from pytest_nash.suite.columns import dig
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.files.readers import READERS, is_saved_split, read_rows
from pytest_nash.suite.files.rows import Row, Rows
from pytest_nash.suite.schema.data import SLICE
from pytest_nash.suite.schema.suite import Suite

SPLITS = ("train", "validation")
OTHER_VALIDATION = ("valid", "val", "dev", "test")


@dataclass(frozen=True, eq=False)
class Source:
    kind: str  # hub, files, dir or sample
    origin: str
    files: dict[str, Path]
    join: tuple[Path, str] | None = None
    columns: dict[str, str] = field(default_factory=dict)
    notice: str | None = None
    # Finds a file that goes with the rows, by its name and any base that the suite gives it.
    beside: Callable[[str, str | None], Path] = lambda name, base: Path(name)
    parts: Sequence[tuple[Row, dict[str, Path]]] = ()  # with files for each slice: what they add to a row, and which

    @property
    def whole(self) -> str:
        """The split whose file holds the training rows, or every row."""
        return "train" if "train" in self.files else "validation"

    def rows(self, split: str, columns: tuple[str, ...] = ()) -> Rows:
        """`columns` are those that the suite names."""
        if split not in self.files:
            raise NashError(
                f"{self.origin} has no {split} rows. Add them, name another suite in `calibrate_on`, "
                "or give the one file as `files: NAME`, to have it split."
            )
        named = (*(name for name in columns if name not in self.columns), *self.columns.values())
        wanted, partners = (*named, *(self.join[1:] if self.join else ())), self._partners()
        for place, row in self._read(split, wanted):
            if self.join:
                file, column = self.join
                if (key := str(dig(row, column, place))) not in partners:
                    raise NashError(f"{place}: no row of {file} has {column} = {key}. Add one, or remove this row.")
                row["joined"] = partners[key]
            yield place, row | {name: dig(row, path, place) for name, path in self.columns.items()}

    def _read(self, split: str, wanted: tuple[str, ...]) -> Rows:
        for added, files in self.parts or [({}, self.files)]:
            for place, row in read_rows(files[split], tuple(name for name in wanted if name not in added)):
                yield place, row | added

    def _partners(self) -> dict[str, Row]:
        partners: dict[str, Row] = {}
        if self.join:
            file, column = self.join
            for place, row in read_rows(file, (column,)):
                if partners.setdefault(key := str(dig(row, column, place)), row) is not row:
                    raise NashError(f"{place}: {column} = {key} occurs twice. Join on a column that is unique.")
        return partners


def find_source(suite: Suite, mode: str | Path, strict: bool, downloads: Downloads) -> Source:
    sample = suite.path.parent / "samples" / suite.name
    if isinstance(mode, Path):
        return _folder("dir", mode / suite.name, suite)
    if mode == "sample":
        return _folder("sample", sample, suite)
    try:
        return declared_source(suite, downloads)
    except UnreachableError as error:
        problem = f"{suite.spec.data.hub or 'its data'} cannot be had ({error})"
    if mode == "auto" and not strict and sample.is_dir():
        return replace(_folder("sample", sample, suite), notice=f"ran on its bundled sample, as {problem}")
    remedy = ", or ask for the bundled sample with --nash-data=sample" if sample.is_dir() else ""
    fetch = "Run `nash fetch` where it can be reached, or give" if suite.spec.data.public else "Give"
    raise NashError(f"{problem}. {fetch} --nash-data=DIR{remedy}.")


def declared_source(suite: Suite, downloads: Downloads) -> Source:
    data = suite.spec.data
    if not data.public:
        raise UnreachableError("it has no public source")

    def local(name: str, any_kind: bool = False) -> Path:
        remote = name.startswith(("http://", "https://"))
        return downloads.url(name, any_kind) if remote else suite.path.parent / Path(name).expanduser()

    def beside(name: str, base: str | None) -> Path:
        return local(f"{base.rstrip('/')}/{name}" if base else name, any_kind=True)

    try:
        if data.files and data.slices:
            parts = [
                (
                    {str(suite.spec.slice_by): slice_name},
                    {k: local(name.replace(SLICE, slice_name)) for k, name in data.files if name},
                )
                for slice_name in dict.fromkeys(data.slices)
            ]
            source = Source("files", f"`data.files` in {suite.path}", parts[0][1], parts=parts)
        elif data.files:
            files = {split: local(name) for split, name in data.files if name}
            if list(files) == ["train"] and files["train"].is_dir():
                files = folder_splits(files["train"])
            source = Source("files", f"`data.files` in {suite.path}", files)
        else:
            source = Source("hub", str(data.hub), _split_files(downloads.hub(data)))
        join = (local(data.join.file), data.join.on) if data.join else None
        return replace(source, join=join, columns=data.columns, beside=beside)
    except OSError as error:
        raise NashError(
            f"Cannot store the download: {error}. Give --nash-cache a folder that can be written."
        ) from None


def _folder(kind: str, folder: Path, suite: Suite) -> Source:
    if not (files := _split_files(folder) or _lone_file(folder, suite)):
        raise NashError(
            f"{folder} has no validation file. Put validation.jsonl and train.jsonl there "
            f"(or {', '.join(list(READERS)[1:])}), or choose another --nash-data."
        )
    return Source(kind, str(folder), files, beside=lambda name, base: folder / name)


def _lone_file(folder: Path, suite: Suite) -> dict[str, Path]:
    """Under any name. It is split, unless the suite's model is pruned on other suites."""
    found, others = [file for file in folder.glob("*") if file.suffix.lower() in READERS], suite.spec.calibrate_on
    return {"validation" if others and suite.name not in others else "train": found[0]} if len(found) == 1 else {}


def _split_files(folder: Path) -> dict[str, Path]:
    files = {}
    for split in SPLITS:
        if found := _split_file(folder, split):
            files[split] = found
    return files or ({"train": folder} if is_saved_split(folder) else {})


def folder_splits(folder: Path) -> dict[str, Path]:
    """Of a folder that a suite names, whose validation split may go by another name."""
    files = _split_files(folder)
    for name in OTHER_VALIDATION:
        if "validation" not in files and (found := _split_file(folder, name)):
            files["validation"] = found
    if not files:
        raise NashError(f"{folder} has no train or validation split. Name the files in it, or a saved data set.")
    return files


def _split_file(folder: Path, split: str) -> Path | None:
    found = sorted(file for file in folder.glob(f"{split}.*") if file.suffix.lower() in READERS)
    if len(found) > 1:
        raise NashError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else folder / split if is_saved_split(folder / split) else None
