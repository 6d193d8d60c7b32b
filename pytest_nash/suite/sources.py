"""Deciding where a suite's rows come from: the source that it declares, a folder, or its bundled sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pytest_nash.core.errors import NashError, UnreachableError
from pytest_nash.suite import clips, headerless, hub, layout
from pytest_nash.suite.columns import dig
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.files.readers import READERS, read_rows
from pytest_nash.suite.files.rows import Part, Reading, Row, Rows
from pytest_nash.suite.layout import Parts
from pytest_nash.suite.schema.data import SLICE
from pytest_nash.suite.schema.suite import Suite
from pytest_nash.suite.segments import Segmenter

SPLITS = ("train", "validation")


@dataclass(frozen=True, eq=False)
class Source:
    """The local files that hold a suite's rows, and how to read them."""

    kind: str  # hub, files, dir or sample
    origin: str  # what messages call the source
    files: dict[str, Parts]  # by split
    reading: Reading = field(default_factory=Reading)
    join: tuple[Path, str] | None = None  # a second file, and the column that pairs its rows with these
    columns: dict[str, str] = field(default_factory=dict)  # columns to add, each with the path of its value
    notice: str | None = None
    # Finds a file that goes with the rows, such as a shots file, from its name and any base URL or folder.
    beside: Callable[[str, str | None], Path] = lambda name, base: Path(name)
    # If each slice has its own files: the cells that they add to a row, and those files by split.
    by_slice: Sequence[tuple[Row, dict[str, Parts]]] = ()
    header: Sequence[str] = ()  # the columns' names, for files that have no header
    hub_splits: Sequence[str] = ()  # every split of a Hub data set, downloaded or not
    segmenter: Segmenter | None = None

    @property
    def split_to_divide(self) -> str:
        """The split whose files are read if one set of rows must be divided into training and validation."""
        return "train" if "train" in self.files else "validation"

    def name(self, split: str) -> str:
        """Name a split's files for a message, as in "train-0.csv and 3 more"."""
        first, *others = self.files[split]
        if others:
            return f"{first.path.name} and {len(others)} more"
        return first.path.name

    def rows(self, split: str, columns: tuple[str, ...] = ()) -> Rows:
        """Yield each row of a split, with its place. `columns` are those that the suite names."""
        self._check_has(split)
        wanted = self._file_columns(columns)
        joined_rows = self._joined_rows()
        file_groups = self.by_slice or [({}, self.files)]  # without slices, one group that adds no cells
        for added, files in file_groups:
            for part in files[split]:
                read = partial(self._read, part, wanted, added, joined_rows)  # the segmenter reads a file many times
                rows = self.segmenter.rows(part, read, self._audio_column) if self.segmenter else read()
                for place, row in rows:
                    aliases = {name: dig(row, path, place) for name, path in self.columns.items()}
                    yield place, row | aliases

    def _check_has(self, split: str) -> None:
        """Raise if the source has no files for a split."""
        if split in self.files:
            return
        if self.hub_splits:
            raise NashError(
                f"{self.origin} has no {split} rows. Its splits are {', '.join(self.hub_splits)}: "
                f"name one under `data.splits.{split}` and run `nash fetch`, or name another suite in `calibrate_on`."
            )
        raise NashError(
            f"{self.origin} has no {split} rows. Add them, name another suite in `calibrate_on`, "
            "or give the one file as `files: NAME`, to have it split."
        )

    def _file_columns(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """Return the suite's columns as the files name them: with paths in place of aliases, and any join column."""
        wanted = [name for name in columns if name not in self.columns]
        wanted.extend(self.columns.values())
        if self.join:
            _, join_column = self.join
            wanted.append(join_column)
        return tuple(wanted)

    @property
    def _audio_column(self) -> str:
        """The column of clips, or an empty string if there is none.

        This is its name in the file, and not an alias, so that no path stays in the row and enters the row's key.
        """
        audio = self.reading.audio or ""
        return self.columns.get(audio, audio)

    def _read(self, part: Part, wanted: tuple[str, ...], added: Row, joined_rows: dict[str, Row]) -> Rows:
        """Yield one file's rows, each with the `added` cells, its joined row and its clip."""
        if self.header:
            rows = headerless.read(part, self.header, self.reading)
        else:
            in_file = tuple(name for name in wanted if name not in added)
            rows = read_rows(part, in_file, self.reading)
        for place, row in rows:
            row = row | added
            if self.join:
                file, column = self.join
                key = str(dig(row, column, place))
                if key not in joined_rows:
                    raise NashError(f"{place}: no row of {file} has {column} = {key}. Add one, or remove this row.")
                row["joined"] = joined_rows[key]
            if self._audio_column:
                row = clips.with_clip(row, self._audio_column, part.path.parent, place)
            yield place, row

    def _joined_rows(self) -> dict[str, Row]:
        """Read the rows of the joined file, by their cell in the join column. A repeated cell is an error."""
        if not self.join:
            return {}
        file, column = self.join
        by_key: dict[str, Row] = {}
        for place, row in read_rows(file, (column,), self.reading):
            key = str(dig(row, column, place))
            first_with_key = by_key.setdefault(key, row)
            if first_with_key is not row:
                raise NashError(f"{place}: {column} = {key} occurs twice. Join on a column that is unique.")
        return by_key


def find_source(suite: Suite, mode: str | Path, strict: bool, downloads: Downloads) -> Source:
    """Return the source that `--nash-data` asks for, whose value is `mode`.

    Under `auto`, a run that is not strict falls back on the bundled sample if the declared source is out of reach.
    """
    sample = suite.path.parent / "samples" / suite.name
    if isinstance(mode, Path):
        return _folder_source("dir", mode / suite.name, suite)
    if mode == "sample":
        return _folder_source("sample", sample, suite)
    try:
        return declared_source(suite, downloads)
    except UnreachableError as error:
        problem = f"{suite.spec.data.hub or 'its data'} cannot be had ({error})"

    if mode == "auto" and not strict and sample.is_dir():
        source = _folder_source("sample", sample, suite)
        return replace(source, notice=f"ran on its bundled sample, as {problem}")
    if suite.spec.data.public:
        remedy = "Run `nash fetch` where it can be reached, or give --nash-data=DIR"
    else:
        remedy = "Give --nash-data=DIR"
    if sample.is_dir():
        remedy += ", or ask for the bundled sample with --nash-data=sample"
    raise NashError(f"{problem}. {remedy}.")


def declared_source(suite: Suite, downloads: Downloads) -> Source:
    """Return the source under the suite's `data`, downloading whatever is remote."""
    data = suite.spec.data
    if not data.public:
        raise UnreachableError("it has no public source")

    def beside(name: str, base: str | None) -> Path:
        if base:
            name = f"{base.rstrip('/')}/{name}"
        return _local_path(suite, downloads, name, any_kind=True)

    reading = _reading(suite)
    try:
        source = _files_source(suite, downloads, reading) if data.files else _hub_source(suite, downloads, reading)
        join = None
        if data.join:
            join = (_local_path(suite, downloads, data.join.file), data.join.on)
    except OSError as error:
        raise NashError(
            f"Cannot store the download: {error}. Give --nash-cache a folder that can be written."
        ) from None
    segmenter = _segmenter(suite, reading)
    return replace(source, join=join, columns=data.columns, beside=beside, header=data.header, segmenter=segmenter)


def _hub_source(suite: Suite, downloads: Downloads, reading: Reading) -> Source:
    data = suite.spec.data
    folder = downloads.hub(data, reading)
    files = hub.files(folder, data, reading)
    return Source("hub", str(data.hub), files, reading, hub_splits=hub.split_names(folder))


def _files_source(suite: Suite, downloads: Downloads, reading: Reading) -> Source:
    """Return the source for `data.files`, with a group of files for each name under `data.slices`."""
    origin = f"`data.files` in {suite.path}"
    if not suite.spec.data.slices:
        return Source("files", origin, _declared_files(suite, downloads, reading), reading)
    by_slice = []
    for name in dict.fromkeys(suite.spec.data.slices):
        added = {str(suite.spec.slice_by): name}
        by_slice.append((added, _declared_files(suite, downloads, reading, name)))
    _, first_files = by_slice[0]
    return Source("files", origin, first_files, reading, by_slice=by_slice)


def _declared_files(suite: Suite, downloads: Downloads, reading: Reading, slice_name: str = SLICE) -> dict[str, Parts]:
    """Return the files under `data.files` by split, with `slice_name` in place of `{slice}` in their names."""
    data = suite.spec.data
    paths = {}
    for split, name in data.files or ():
        if name:
            paths[split] = _local_path(suite, downloads, name.replace(SLICE, slice_name))
    joined = _local_path(suite, downloads, data.join.file) if data.join else None
    return files_by_split(paths, reading, joined)


def _local_path(suite: Suite, downloads: Downloads, name: str, any_kind: bool = False) -> Path:
    """Return the path of a file that a suite names. A URL is downloaded, and a path starts from the suite's folder."""
    if name.startswith(("http://", "https://")):
        return downloads.url(name, any_kind)
    return suite.path.parent / Path(name).expanduser()


def files_by_split(paths: dict[str, Path], reading: Reading, joined: Path | None = None) -> dict[str, Parts]:
    """Return each split's files, given the path that is named for each. A lone `train` path may hold both splits.

    The `joined` file is skipped when the tables of its folder are listed.
    """
    is_train_alone = list(paths) == ["train"]
    files: dict[str, Parts] = {}
    for split, path in paths.items():
        found = layout.tables(path)
        if path != joined:
            found = [table for table in found if table.parts[0].path != joined]
        wanted = SPLITS if is_train_alone else [split]
        files |= layout.splits(found, path, reading, wanted)
    return files


def _reading(suite: Suite) -> Reading:
    """Collect what the suite says about reading its files."""
    spec = suite.spec
    has_labels = any(vars(spec.labels).values())  # for any family
    labelled_columns = spec.reference if has_labels else ()
    return Reading(spec.data.encoding, spec.data.literals, labelled_columns, spec.audio)


def _segmenter(suite: Suite, reading: Reading) -> Segmenter | None:
    """Return a segmenter if the suite has audio, unless it asks for whole files."""
    data = suite.spec.data
    if suite.spec.audio and data.segments:
        return Segmenter(data.times, reading)
    return None


def _folder_source(kind: str, folder: Path, suite: Suite) -> Source:
    """Return the source for a folder that stands in for the suite's declared data."""
    reading = _reading(suite)
    found = layout.tables(folder) if folder.is_dir() else []
    if not found:
        other_suffixes = ", ".join(list(READERS)[1:])
        raise NashError(
            f"{folder} has no validation file. Put validation.jsonl and train.jsonl there "
            f"(or {other_suffixes}), or choose another --nash-data."
        )
    files = layout.splits(found, folder, reading, _wanted_splits(suite, found))
    segmenter = _segmenter(suite, reading)
    return Source(kind, str(folder), files, reading, beside=lambda name, base: folder / name, segmenter=segmenter)


def _wanted_splits(suite: Suite, found: Sequence[layout.Table]) -> Sequence[str]:
    """Decide which splits to look for among a folder's tables."""
    split_words = {table.split for table in found}
    names_no_split = split_words == {None}
    is_lone_file = len(found) == 1 and split_words.isdisjoint(SPLITS)
    if names_no_split or is_lone_file:
        # A lone file is read as `train` and then split, unless the suite's model is pruned on other suites.
        calibrate_on = suite.spec.calibrate_on
        is_pruned_on_others = calibrate_on and suite.name not in calibrate_on
        return ["validation"] if is_pruned_on_others else ["train"]
    if suite.spec.data.split and "train" in split_words and "validation" not in split_words:
        # A suite that says how to divide its training rows gets its validation rows from that division.
        return ["train"]
    return SPLITS
