"""`nash search`: find the fastest or smallest form of a model. The work is in `pytest_nash.search`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer

from pytest_nash.commands.console import echo, exit_on_error
from pytest_nash.config.raw_options import flag
from pytest_nash.config.variants import PRUNING
from pytest_nash.core.errors import NashError

# The options whose values the search chooses.
SEARCHED = (set(PRUNING) - {"calibrate_on"}) | {"candidate", "candidate_dtype", "candidate_runtime", "projection"}


def search(
    context: typer.Context,
    out: Annotated[Path, typer.Option(help="A new folder for the result, or that of a search to resume.")],
    keep: Annotated[float, typer.Option(help="The share of the model's score to keep.")] = 0.97,
    trials: Annotated[int, typer.Option(min=0, help="The most pruned models to try, or GGUF files to score.")] = 3,
    minimize: Annotated[Literal["latency", "size"], typer.Option(help="What to lower.")] = "latency",
    tried: Annotated[
        list[str] | None, typer.Option("--try", help="A form that you have, to choose among; repeatable.")
    ] = None,
) -> None:
    """Find the fastest or smallest form of a model that keeps its quality. Takes suites and options as pytest does.

    For example: nash search suites/samsum.yaml --nash-model=google/flan-t5-base --keep=0.97 --out=fast
    """
    with exit_on_error():
        if not 0 < keep <= 1:
            raise NashError(f"--keep={keep:g}: give a share above 0 and at most 1, such as 0.97.")
        _refuse_searched_options(context.args)
        from pytest_nash.commands.collect import collect_jobs

        # Each form is read as the gate would read it.
        collected = [collect_jobs(context, f"--nash-candidate={model}") for model in tried or ()]
        given = [spec for settings, _ in collected for spec in settings.specs if spec.role == "candidate"]
        settings, jobs = collected[0] if collected else collect_jobs(context)
        from pytest_nash.search import pages, searcher  # late, so that a bad argument does not wait for torch

        suites = list(dict.fromkeys(job.suite for job in jobs))
        request = searcher.SearchRequest(keep, out, trials, context.args, minimize, given)
        outcome = searcher.search(settings, suites, request)

    lines = [*pages.terminal(outcome), f"report: {out / 'report.html'}"]
    if outcome.command and not given:
        lines.append(f"model:  {out / 'model'}")
    if outcome.command:
        lines.append(f"gate:   {outcome.command}")
    echo("\n".join(lines))
    raise typer.Exit(0 if outcome.verdict == "pass" else 1)


def _refuse_searched_options(arguments: Sequence[str]) -> None:
    """Raise if an argument sets an option whose value the search chooses."""
    searched_flags = {flag(key) for key in SEARCHED} | {"--sparsity"}
    for argument in arguments:
        name = argument.partition("=")[0]
        if name in searched_flags:
            raise NashError(f"The search makes the second model itself, so leave out {name}. --try names your own.")
