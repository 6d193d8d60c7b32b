"""`nash finetune`: train the model that is later pruned. The work is in `train.py`."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import echo, exit_on_error


def finetune(context: typer.Context, out: Annotated[Path, typer.Option(help="A new folder for the model.")]) -> None:
    """Train a dense model on one suite or several together. Takes suites and options as pytest does.

    For example: nash finetune suites/samsum.yaml --nash-model=t5-base --out=teacher
    """
    with exit_on_error():
        from pytest_nash.commands.collect import collect_jobs

        settings, jobs = collect_jobs(context)
        from pytest_nash.commands import train  # late, so that a bad argument does not wait for torch

        # Under `torchrun` every process trains, but only the first saves the model.
        this_process_saved = train.finetune(settings, jobs, out)
        if this_process_saved:
            echo(f"saved; gate it with --nash-model={out}")
