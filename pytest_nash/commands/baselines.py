"""`nash baselines`: list, prune and move the stored baselines."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import echo, exit_on_error
from pytest_nash.core import stored_secrets
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.text import slug
from pytest_nash.gate import baselines as files
from pytest_nash.gate import inventory
from pytest_nash.report.table import aligned


def baselines(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[move OLD NEW]", help="Follow a renamed model or suite. OLD may be MODEL/SUITE too."),
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete the baselines that no suite uses.")] = False,
    folder: Annotated[Path, typer.Option("--baselines", "--nash-baselines", help="Their folder.")] = Path("baselines"),
    suites: Annotated[
        list[Path] | None, typer.Option("--suites", exists=True, help="Where the suites are. Default: below here.")
    ] = None,
) -> None:
    """List the stored baselines with their scores, and mark those that no suite uses."""
    is_move = words is not None and len(words) == 3 and words[0] == "move"
    if words and (prune or not is_move):
        raise typer.BadParameter("give no argument, or --prune, or: move OLD NEW")
    with exit_on_error():
        if not inventory.suite_folders(folder):
            raise NashError(f"{folder} holds no baseline. Store some with --nash-update, or give --baselines=DIR.")
        if words:
            _, old, new = words
            _move(folder, old, new)
            return
        suite_names = inventory.suite_names(suites or [Path()])
        if prune:
            _prune(folder, suite_names)
        else:
            _list(folder, suite_names)


def _unused(folder: Path, suites: set[str]) -> dict[Path, str]:
    """Return each file that no run would read, with the reason."""
    unused = {}
    for suite_folder in inventory.suite_folders(folder):
        for file in sorted(suite_folder.glob("*.json")):
            if suite_folder.name not in suites:
                unused[file] = "no such suite"
            elif _is_replaced(file):
                unused[file] = "replaced"
    return unused


def _is_replaced(file: Path) -> bool:
    """Return whether the file is a baseline of format 1 that one of today's format has replaced."""
    if files.item_of(file) is None:
        return False
    try:
        baseline = files.read(file)
        if not baseline.is_format_1:
            return False
        newest = files.in_place(file, baseline.signature)[0]
        return not newest.is_format_1
    except NashError:
        return False


def _list(folder: Path, suites: set[str]) -> None:
    """Print a table of the stored files, and mark the unused ones."""
    unused = _unused(folder, suites)
    lines = [("model", "suite", "file", "holds", "")]
    for suite_folder in inventory.suite_folders(folder):
        for file in sorted(suite_folder.glob("*.json")):
            mark = f"unused: {unused[file]}" if file in unused else ""
            lines.append((suite_folder.parent.name, suite_folder.name, file.name, _describe(file), mark))
    echo("\n".join(aligned(lines)))
    if unused:
        echo(f"{len(unused)} file(s) are unused. `nash baselines --prune` deletes them, and `move` follows a rename.")


def _describe(file: Path) -> str:
    """Return what a file holds, in a few words."""
    if file.name.startswith("latency-"):
        return "a latency table"
    try:
        content = files.read(file).content
    except NashError:
        return "cannot be read"
    stored_secrets.remember_baseline(content, file.parents[1].name)
    return files.described(content)


def _prune(folder: Path, suites: set[str]) -> None:
    """Delete the unused files, and any folders that this leaves empty."""
    if not suites:
        raise NashError("No suite file was found, so nothing is deleted. Say where the suites are, with --suites=DIR.")
    unused = _unused(folder, suites)
    for file in unused:
        description = _describe(file)
        file.unlink()
        echo(f"deleted  {file} ({description})")
        _remove_if_empty(file.parent)
    if not unused:
        echo("Every baseline is in use.")


def _move(folder: Path, old: str, new: str) -> None:
    """Move each folder that `old` names. Nothing moves if a file would be overwritten."""
    moves = _plan_moves(folder, old, new)
    for source, target in moves.items():
        if source == target:
            raise NashError(f"'{old}' and '{new}' both name {source}, so there is nothing to move.")
        taken = [file.name for file in source.glob("*.json") if (target / file.name).exists()]
        if taken:
            raise NashError(
                f"{target / taken[0]} is there already. Delete the one that you do not want, and try again."
            )
    for source, target in moves.items():
        target.mkdir(parents=True, exist_ok=True)
        for file in source.glob("*.json"):
            file.rename(target / file.name)
        _remove_if_empty(source)
        echo(f"moved  {source} -> {target}")


def _plan_moves(folder: Path, old: str, new: str) -> dict[Path, Path]:
    """Return where each suite's folder goes, if `old` names a model, a suite, or one model's suite."""
    stored = inventory.suite_folders(folder)
    if folder / old in stored:  # `old` is MODEL/SUITE
        model, _, suite = new.rpartition("/")
        new_model = slug(model or Path(old).parent.name)
        return {folder / old: folder / new_model / _suite_name(suite)}
    old_model = slug(Path(old).name)
    new_model = slug(Path(new).name)
    model_moves = {each: folder / new_model / each.name for each in stored if each.parent.name == old_model}
    suite_moves = {each: each.with_name(_suite_name(new)) for each in stored if each.name == _suite_name(old)}
    if model_moves and suite_moves:
        raise NashError(f"'{old}' is both a model and a suite. Move one folder at a time, as MODEL/SUITE.")
    if not model_moves and not suite_moves:
        names = dict.fromkeys(name for each in stored for name in (each.parent.name, each.name))
        raise NashError(f"{folder} has no model or suite '{old}'. {suggest(old, names)}")
    return model_moves or suite_moves  # exactly one of them is empty


def _suite_name(name_or_file: str) -> str:
    name = Path(name_or_file).name.removesuffix(".yaml").removesuffix(".yml")
    if name in ("", ".."):
        raise NashError(f"'{name_or_file}' is no name of a model or a suite.")
    return name


def _remove_if_empty(suite_folder: Path) -> None:
    """Remove a suite's folder if it is empty, and then its model's folder if that is."""
    for folder in (suite_folder, suite_folder.parent):
        if not any(folder.iterdir()):
            folder.rmdir()
