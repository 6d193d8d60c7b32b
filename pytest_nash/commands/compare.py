"""`nash compare`: show the models of two runs side by side. The work is in `comparison.py`."""

from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import echo, results_file
from pytest_nash.gate import baselines

Side = Annotated[Path, typer.Argument(exists=True, help="A report's folder or results.json, or a baseline's file.")]


def compare(
    old: Side,
    new: Side,
    suite: Annotated[str | None, typer.Option(help="Only this one.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many of each suite's most changed rows to show.")] = 5,
) -> None:
    """Show two runs' or baselines' scores with paired intervals, and the outputs that changed most."""
    from pytest_nash.commands import baseline_comparison, comparison

    for side in (old, new):
        if side.is_dir() and not (side / "results.json").exists():
            raise typer.BadParameter(f"{side} is not a report. For a baseline, name its file: see `nash baselines`")
    with results_file(old) as old_file, results_file(new) as new_file:
        if baselines.item_of(old_file) or baselines.item_of(new_file):
            lines = baseline_comparison.compare(old_file, new_file, suite, rows)
        else:
            old_report = comparison.Report.read(old_file)
            new_report = comparison.Report.read(new_file)
            lines = comparison.compare(old_report, new_report, suite, rows)
    echo("\n".join(lines))
