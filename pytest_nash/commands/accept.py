"""`nash accept`: store a run's results as baselines. `acceptance.py` decides which."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import Results, echo, results_file
from pytest_nash.gate import baselines
from pytest_nash.report.files import read_run


def accept(
    results: Results,
    suites: Annotated[list[str] | None, typer.Argument(help="Only these suites.")] = None,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--baselines", "--nash-baselines", help="The folder for baselines. Default: the one the run used."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Store the passing results too.")] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Store a result even if its model is broken, it stopped early, or the baseline is newer."
        ),
    ] = False,
) -> None:
    """Store a run's results as baselines, if they are new, failing, better or on edited data. No model is run."""
    from pytest_nash.commands import acceptance

    with results_file(results) as file:
        plan = acceptance.plan(read_run(file), suites or [], folder, everything, force)
        for baseline, figures in plan.to_store:
            baselines.store(plan.folder, baseline)
            echo(f"stored   {plan.folder / baseline['file']} ({figures})")
    for refusal in plan.refusals:
        echo(f"REFUSED  {refusal}", err=True)
    for item in plan.undecided:
        echo(f"UNDECIDED  {item}", err=True)
    if not (plan.to_store or plan.refusals or plan.undecided):
        echo("Nothing was stored, as no result is new, red or better. To store any, rerun with --nash-update=all.")
    raise typer.Exit(1 if plan.refusals else 0)
