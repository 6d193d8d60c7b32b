"""`nash prune`: make a run's pruned models ahead of time. The work is in `train.py`."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import echo, exit_on_error


def prune(
    context: typer.Context,
    out: Annotated[Path | None, typer.Option(help="Make one model for all the suites, in this new folder.")] = None,
) -> None:
    """Fill the cache with the pruned models that pytest needs. Takes that run's suites and options.

    For example: nash prune suites/samsum.yaml --nash-model=teacher --nash-effort=paper
    """
    with exit_on_error():
        from pytest_nash.commands.collect import collect_jobs

        settings, jobs = collect_jobs(context)
        from pytest_nash.commands import train  # late, so that a bad argument does not wait for torch

        for line in train.prune(settings, jobs, out):
            echo(line)
