"""`nash compare`: show the models of two runs side by side, and with `--max-drop` give a verdict."""

import math
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import echo, exit_on_error, results_file
from pytest_nash.config.options import is_ci
from pytest_nash.config.raw_options import parse_share
from pytest_nash.gate import baselines

SIDE_HELP = (
    "A report, a baseline's file, a folder of lm-evaluation-harness's samples, Inspect AI's logs, or promptfoo's "
    "results. PATH#MODEL takes one model or provider of several."
)
SideArgument = Annotated[str, typer.Argument(help=SIDE_HELP)]


def compare(
    old: SideArgument,
    new: SideArgument,
    max_drop: Annotated[
        str | None, typer.Option(help="Give a verdict: how far a score may fall, as 0.01 or 1%. A failure exits 1.")
    ] = None,
    strict: Annotated[
        bool | None, typer.Option(help="Fail what may be a regression, but cannot be decided. Default: if CI is set.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="With --max-drop: write the usual report to this folder.")] = None,
    junitxml: Annotated[Path | None, typer.Option(help="With --max-drop: write JUnit XML to this file.")] = None,
    suite: Annotated[str | None, typer.Option("--suite", "--task", help="Only this one.")] = None,
    skip: Annotated[list[str] | None, typer.Option(help="A task or a metric to leave out, or a pattern.")] = None,
    lower_is_better: Annotated[list[str] | None, typer.Option(help="A metric of a log that should fall.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many of each suite's most changed rows to show.")] = 5,
) -> None:
    """Show two runs' scores with paired intervals, and the outputs that changed most. --max-drop gives a verdict."""
    from pytest_nash.commands import log_comparison
    from pytest_nash.logs import own
    from pytest_nash.logs.comparison import Selection
    from pytest_nash.logs.finding import Side
    from pytest_nash.report import files, github

    limit = None if max_drop is None else parse_share(max_drop.strip())
    if limit is not None and not 0 <= limit < math.inf:
        raise typer.BadParameter("give --max-drop as a number, such as 0.01 or 1%")
    if limit is None and (report or junitxml):
        raise typer.BadParameter("a report is of verdicts, so add --max-drop")
    if junitxml and junitxml.is_dir():
        raise typer.BadParameter("--junitxml takes a file, such as junit.xml")
    with exit_on_error():
        sides = Side.of(old), Side.of(new)
        if limit is None and not (skip or lower_is_better) and {side.tool for side in sides} == {own.TOOL}:
            echo("\n".join(_own_lines(sides[0].path, sides[1].path, suite, rows)))
            return
        folders = [side.path.parent if side.path.is_file() else side.path for side in sides]
        if report and report.resolve() in [folder.resolve() for folder in folders]:
            raise typer.BadParameter("--report would write over what is compared. Name another folder")
        if report:
            files.retire(report)
        comparison = log_comparison.read(*sides, Selection(suite, skip or (), lower_is_better or ()))
        run = None if limit is None else log_comparison.judge(comparison, limit, is_ci() if strict is None else strict)
        echo("\n".join(log_comparison.lines(comparison, run, rows)))
        if run:
            log_comparison.write(run, report, junitxml)
            for annotation in github.annotations(run, Path.cwd()):
                typer.echo(annotation)  # which is sanitized already, and must stay a command
            raise typer.Exit(run.exit_code)


def _own_lines(old: Path, new: Path, suite: str | None, rows: int) -> list[str]:
    """Compare two reports or baselines, speed included."""
    from pytest_nash.commands import baseline_comparison, comparison

    with results_file(old) as old_file, results_file(new) as new_file:
        if baselines.item_of(old_file) or baselines.item_of(new_file):
            return baseline_comparison.compare(old_file, new_file, suite, rows)
        return comparison.compare(comparison.Report.read(old_file), comparison.Report.read(new_file), suite, rows)
