"""What a baselines folder holds, and which of it no suite uses."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from pytest_nash.suite.discovery import is_nearly_suite, is_suite

NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def suite_folders(baselines: Path, model: str = "*") -> list[Path]:
    """Return the folders, `MODEL/SUITE`, that hold a model's baselines."""
    models = baselines.glob("*") if model == "*" else [baselines / model]
    return sorted(folder for each in models for folder in each.glob("*") if any(folder.glob("*.json")))


def suite_names(places: Iterable[Path]) -> set[str]:
    """Return the names of the suite files among these files, and below these folders. Hidden folders are left out."""
    files = []
    for place in places:
        files.append(place)
        for folder, subfolders, names in os.walk(place):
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
