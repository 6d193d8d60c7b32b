"""The input and output that the commands share: argument types, printing, and turning errors into exits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.core.errors import NashError
from pytest_nash.core.text import sanitize

Results = Annotated[Path, typer.Argument(exists=True, help="A run's results.json, or the folder that holds it.")]
CacheFolder = Annotated[Path | None, typer.Option("--cache", "--nash-cache", help="As in the test run.")]


def echo(text: object, err: bool = False) -> None:
    """Print sanitized text. All that a command prints passes through here."""
    typer.echo(sanitize(str(text)), err=err)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Print a NashError or an OSError from the block without its traceback, and exit with code 2."""
    try:
        yield
    except (NashError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError):
            message += ". Check the path, its permissions, and the room on its disk."
        echo(message, err=True)
        raise typer.Exit(2) from None


@contextmanager
def results_file(results: Path) -> Iterator[Path]:
    """Yield the file that a `Results` argument names. A failure to read it, or to write, exits with a message."""
    file = results / "results.json" if results.is_dir() else results
    with exit_on_error():
        try:
            yield file
        except OSError as error:
            raise NashError(f"Cannot write: {error}. Choose a folder that can be written.") from None
