"""`nash doctor`: report what a new machine has, and whether every code path works on its device."""

from typing import Annotated

import typer

from pytest_nash.commands.console import CacheFolder, echo, exit_on_error
from pytest_nash.config.settings import default_cache


def doctor(
    device: Annotated[str, typer.Option("--device", "--nash-device", help="auto, cpu, cuda or cuda:N.")] = "auto",
    root: CacheFolder = None,
) -> None:
    """Check this machine, and print a report to paste. It needs no network and no model."""
    with exit_on_error():
        from pytest_nash.commands.doctor.examine import examine

        healthy = examine(device, root or default_cache(), echo)
    raise typer.Exit(0 if healthy else 1)
