"""What a baselines folder holds, and which of it no suite uses."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_nash.core.errors import NashError
from pytest_nash.gate import baselines as baseline_files
from pytest_nash.suite.discovery import is_nearly_suite, is_suite

NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def suite_folders(baselines: Path, model: str = "*") -> list[Path]:
    """Return the folders, `MODEL/SUITE`, that hold a model's baselines. "*" stands for every model."""
    models = baselines.glob("*") if model == "*" else [baselines / model]
    return sorted(folder for each in models for folder in each.glob("*") if any(folder.glob("*.json")))


def suite_names(places: Iterable[Path]) -> set[str]:
    """Return the names of the suite files among these files, and below these folders. Hidden folders are left out."""
    files = []
    visited = set()
    for place in places:
        files.append(place)
        for folder, subfolders, names in os.walk(place, followlinks=True):
            if Path(folder).resolve() in visited:  # through a link
                subfolders.clear()
                continue
            visited.add(Path(folder).resolve())
            subfolders[:] = [name for name in subfolders if not name.startswith(".") and name not in NOT_SEARCHED]
            files += [Path(folder, name) for name in names]
    return {file.stem for file in files if is_suite(file) or is_nearly_suite(file)}


def without_suite(baselines: Path, model: str, ran: Collection[Path], root: Path) -> list[str]:
    """Return the names of the suites that a model has baselines for, but whose files are gone.

    The files are looked for beside the suite files that `ran`, and then below `root`.
    """
    missing = {folder.name for folder in suite_folders(baselines, model)} - {file.stem for file in ran}
    for places in ({file.parent for file in ran}, [root]):  # the project is searched only if it must be
        if missing:
            missing -= suite_names(places)
    return sorted(missing)


def earlier_name(file: Path, content: dict[str, Any], suite_file: Path, root: Path) -> str | None:
    """Return a suite's former name if it seems to have been renamed, or else None.

    `content` is the baseline that would be stored in `file`. The former suite has no suite file any more, but has a
    baseline of the same file name, on mostly the same rows.
    """
    rows = _row_keys(content)
    model_folder = file.parents[1]
    for name in without_suite(model_folder.parent, model_folder.name, [suite_file], root):
        with suppress(NashError):  # that suite has no such file
            stored_rows = baseline_files.read(model_folder / name / file.name).parsed(_row_keys)
            shares_most_rows = 2 * len(rows & stored_rows) > min(len(rows), len(stored_rows))
            if shares_most_rows:
                return name
    return None


def _row_keys(content: dict[str, Any]) -> set[str]:
    """Return the keys of the rows that a baseline scored or timed."""
    return set(content["rows"]) if "rows" in content else {identity for identity, _ in content["timed"]}
