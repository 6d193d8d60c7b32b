"""A copy of a Hub data set: a Parquet file for each split that is used, and an empty file for each unused one."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError, UnreachableError, first_line
from pytest_nash.core.progress import say
from pytest_nash.suite import layout
from pytest_nash.suite.files.rows import Part, Reading
from pytest_nash.suite.layout import UNREAD, Parts
from pytest_nash.suite.schema.data import Data

COMMIT_FILE = ".commit"
COMMIT = re.compile(r"[0-9a-f]{40}")


def download(data: Data, folder: Path) -> None:
    """Copy a data set into a new folder. A missing split raises an error before any rows are fetched."""
    import datasets

    folder.mkdir()
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
        with _explain_errors(data):
            builder = datasets.load_dataset_builder(data.hub, data.config, revision=data.revision, cache_dir=scratch)
        names = [str(name) for name in builder.config.data_files]
        used = _used_splits(data, names)
        say(f"  downloading {' and '.join(used)} of {data.hub}")
        _forget_other_splits(builder, used)
        with _explain_errors(data):
            builder.download_and_prepare()
        for name in names:
            if name in used:
                builder.as_dataset(name).to_parquet(_file(folder, name))
            else:
                (folder / f"{name}{UNREAD}").touch()
        (folder / COMMIT_FILE).write_text(str(builder.hash), encoding="utf-8")


def _used_splits(data: Data, names: Sequence[str]) -> list[str]:
    """Choose among the data set's splits: those that the suite names, or else those with the usual names."""
    listed = ", ".join(names)
    if data.splits:
        for role, name in data.splits:
            if name and name not in names:
                raise NashError(f"{data.hub} has no split '{name}'. Set `data.splits.{role}` to one of: {listed}.")
        return [name for name in names if name in (data.splits.train, data.splits.validation)]
    if len(names) == 1:
        return list(names)
    used = []
    for usual_names in layout.NAMES.values():
        present = [name for name in usual_names if name in names]
        if present:
            used.append(present[0])
    if not used:
        raise NashError(
            f"{data.hub} has no train or validation split. Its splits are {listed}: "
            f"name them under `data`, as in `splits: {{train: {names[0]}, validation: {names[-1]}}}`."
        )
    return used


def _forget_other_splits(builder: Any, used: Sequence[str]) -> None:
    """Make the builder forget the splits that are not used.

    `load_dataset` cannot do this: it fetches every split whatever its `split` argument says, and its `data_files`
    argument drops the column types that the data set's card declares.
    """
    for by_split in (builder.config.data_files, builder.info.splits or {}):
        unused = [name for name in by_split if str(name) not in used]
        for name in unused:
            del by_split[name]
    # This size covers all splits, and the builder would demand that much room on the disk.
    builder.info.size_in_bytes = None


@contextmanager
def _explain_errors(data: Data) -> Iterator[None]:
    """Turn the errors of the `datasets` library into messages for the user."""
    try:
        yield
    except OSError as error:
        pinned = f" The suite asks for the revision {data.revision}" if data.revision else ""
        raise UnreachableError(f"{first_line(error)}{pinned}") from None
    except Exception as error:  # `datasets` has no common base for its errors
        if "script" in str(error):
            raise NashError(
                f"{data.hub} needs a loading script, and no remote code is run. "
                "Name a Parquet copy of it, or give Parquet or JSONL files under `data.files`."
            ) from None
        raise NashError(f"Cannot load {data.hub}: {first_line(error)} Check the suite's `data`.") from None


def files(folder: Path, data: Data, reading: Reading) -> dict[str, Parts]:
    """Return the copy's files for training and for validation. A split that it lacks is left out."""
    if data.splits is None:
        return layout.splits(layout.tables(folder), str(data.hub), reading)
    named = {role: _file(folder, name) for role, name in data.splits if name}
    return {role: (Part(file),) for role, file in named.items() if file.exists()}


def split_names(folder: Path) -> list[str]:
    """Return the names of all the data set's splits, downloaded or not."""
    return sorted(file.stem for file in folder.iterdir() if file.suffix in (".parquet", UNREAD))


def has_scored_split(folder: Path, data: Data) -> bool:
    """Tell whether the copy has the split that the suite's validation rows come from."""
    if data.splits is None:
        return True
    scored_split = str(data.splits.validation or data.splits.train)
    return _file(folder, scored_split).exists()


def commit(folder: Path) -> str | None:
    """Return the commit that was copied, if the copy records it."""
    try:
        return (folder / COMMIT_FILE).read_text(encoding="utf-8")
    except OSError:
        return None


def may_be_at(folder: Path, revision: str | None) -> bool:
    """Tell whether a copy of the main branch may be at `revision`: it records that commit, or it records none.

    A revision that is not a commit hash, such as a tag, never matches.
    """
    if not revision or not COMMIT.fullmatch(revision):
        return False
    return commit(folder) in (None, revision)


def _file(folder: Path, split: str) -> Path:
    return folder / f"{split}.parquet"
