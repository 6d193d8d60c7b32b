"""`nash export`: write the model that a run gated. The work is in `pytest_nash.export`."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import Results, echo, exit_on_error, results_file
from pytest_nash.core.errors import NashError
from pytest_nash.export.gated_model import choose
from pytest_nash.report.files import read_run
from pytest_nash.store.atomic import check_new


class Format(StrEnum):
    """The library that is to load the exported model."""

    nash = auto()
    transformers = auto()
    ctranslate2 = auto()


def export(
    results: Results,
    out: Annotated[Path, typer.Option(help="A new folder for the model and its card.")],
    form: Annotated[Format, typer.Option("--format", help="The library that will load it.")] = Format.nash,
    suite: Annotated[str | None, typer.Option(help="The model's suite, if the run gated several models.")] = None,
    variant: Annotated[str | None, typer.Option(help="One model of a sweep, such as t5-base-nash-0.6.")] = None,
    model: Annotated[Path | None, typer.Option(exists=True, help="Where that model is now, if it has moved.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Export a model that failed its gates.")] = False,
) -> None:
    """Write the very model that a run gated, with a card of its results."""
    with results_file(results) as file:
        run = read_run(file)
        gated = choose(run, suite, variant)
        failures = gated.failures
        if failures and not force:
            raise NashError(f"That model did not pass {failures[0]['id']}. To export it all the same, add --force.")
    with exit_on_error():
        check_new(out)
        from pytest_nash.export import writing  # late, so that a bad argument does not wait for torch

        notes = writing.export(run, gated, form.value, out, model)
    echo("\n".join([f"wrote {out}, with its card in README.md", *notes]))
