"""`nash report`: rebuild a run's pages from its results."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import Results, echo, results_file
from pytest_nash.report.files import read_run, write_pages


def report(
    results: Results,
    out: Annotated[Path | None, typer.Option(help="The folder to write to. Default: that of the results.")] = None,
) -> None:
    """Rebuild report.html and summary.md from a run's results."""
    with results_file(results) as file:
        folder = out or file.parent
        write_pages(folder, read_run(file))
    echo(folder / "report.html")
