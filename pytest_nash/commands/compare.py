"""`nash compare`: show the models of two runs side by side. The work is in `comparison.py`."""

from typing import Annotated

import typer

from pytest_nash.commands.console import Results, echo, results_file


def compare(
    old: Results,
    new: Results,
    suite: Annotated[str | None, typer.Option(help="Only this one.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many of each suite's most changed rows to show.")] = 5,
) -> None:
    """Show two runs' scores with paired intervals, and the outputs that changed most."""
    from pytest_nash.commands import comparison

    with results_file(old) as old_file, results_file(new) as new_file:
        old_report = comparison.Report.read(old_file)
        new_report = comparison.Report.read(new_file)
        lines = comparison.compare(old_report, new_report, suite, rows)
    echo("\n".join(lines))
