"""`nash init`: write suite files. The work is in `scaffold.py`."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands import scaffold
from pytest_nash.commands.console import echo, exit_on_error


def init(
    data: Annotated[Path | None, typer.Argument(exists=True, help="A data file, or a folder of them.")] = None,
    validation: Annotated[
        Path | None, typer.Option(exists=True, help="The rows to score. Default: a seeded fifth of DATA.")
    ] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", help="A column for the prompt; repeatable.")] = None,
    reference: Annotated[str | None, typer.Option(help="The column of right outputs.")] = None,
    no_reference: Annotated[bool, typer.Option("--no-reference", help="There is no such column.")] = False,
    outputs: Annotated[str | None, typer.Option(help="The columns of two models' saved outputs, as OLD,NEW.")] = None,
    no_outputs: Annotated[bool, typer.Option("--no-outputs", help="There are no such columns.")] = False,
    encoding: Annotated[str | None, typer.Option(help="The file's encoding, if it is not Unicode.")] = None,
    name: Annotated[str | None, typer.Option(help="The suite's name. Default: the file's.")] = None,
    example: Annotated[
        str | None, typer.Option(help="Write that example suite instead: extraction, tools, wmt, speech or reasoning.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for suites.")] = Path("suites"),
) -> None:
    """Write a suite for a data file, guessing its columns. With no file, write the shipped suites."""
    paths_by_split = {}
    if data:
        paths_by_split["train"] = data
    if validation:
        paths_by_split["validation"] = validation

    if not paths_by_split and (inputs or reference or no_reference or outputs or no_outputs or name):
        raise typer.BadParameter("these options describe a data file. Name one, as in: nash init data.csv")
    if example and paths_by_split:
        raise typer.BadParameter("give --example or a data file, not both")
    if reference and no_reference:
        raise typer.BadParameter("give --reference or --no-reference, not both")
    recorded = [column.strip() for column in outputs.split(",")] if outputs else [] if no_outputs else None
    if outputs and (no_outputs or len(set(recorded or ())) != 2):
        raise typer.BadParameter("give two columns, as --outputs=OLD,NEW, or else --no-outputs")
    _check_encoding(encoding or "utf-8")

    columns = scaffold.Columns(
        inputs or [], reference, has_reference=not no_reference, encoding=encoding, outputs=recorded
    )
    with exit_on_error():
        lines: Iterable[str]
        if paths_by_split:
            lines = scaffold.for_data(paths_by_split, out, name, columns)
        elif example:
            lines = scaffold.copy_example(example, out)
        else:
            lines = scaffold.copy_shipped(out)
        for line in lines:
            echo(line)
            if line.startswith(scaffold.NEXT):
                return

    command = f"pytest {shlex.quote(str(out))} --nash-model=MODEL"
    echo(f"next: {command} --nash-method=none --nash-update    # hold one model to today's results")
    echo(f"  or: {command} --nash-candidate=NEW --nash-update  # or a second model to the first")
    echo("A model is a folder, a Hub name, a GGUF file, openai:MODEL@URL or command:PROGRAM.")


def _check_encoding(encoding: str) -> None:
    """Raise a usage error unless Python knows the encoding."""
    try:
        "".encode(encoding)
    except LookupError:
        raise typer.BadParameter("give an --encoding that Python knows, such as cp1252 or shift_jis") from None
