"""`nash tune`: find good values for a strategy. The work is in `tuning_trials.py`."""

from typing import Annotated

import typer

from pytest_nash.commands.console import echo, exit_on_error


def tune(
    context: typer.Context,
    strategy: Annotated[str, typer.Option(help="The name of one that has the key `combinatorial`.")],
    trials: Annotated[int, typer.Option(min=1, help="How many sets of values to try.")] = 30,
) -> None:
    """Tune a strategy on training rows, and print its values as YAML. Takes a suite and options as pytest does.

    For example: nash tune suites/reasoning.yaml --strategy=combinatorial --nash-model=openai:MODEL@URL
    """
    with exit_on_error():
        from pytest_nash.commands.collect import collect_jobs

        settings, jobs = collect_jobs(context)
        from pytest_nash.commands import tuning_trials  # late, so that a bad argument does not wait for torch

        suites = list(dict.fromkeys(job.suite for job in jobs))
        values = tuning_trials.tune(settings, suites, strategy, trials)

    lines = ["combinatorial:"]
    lines += [f"  {key}: {value:g}" for key, value in values.items()]
    echo("\n".join(lines))
