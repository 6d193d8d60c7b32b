"""The `nash` command: what is no test."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.core.errors import NashError
from pytest_nash.core.settings import default_cache
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.detection import is_suite
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.parsing import load_suite
from pytest_nash.suite.sources import own_source

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Companion commands for the pytest-nash plugin."""


@app.command()
def fetch(
    suites: Annotated[list[Path] | None, typer.Argument(exists=True, help="Suite files or folders.")] = None,
    model: Annotated[list[str] | None, typer.Option("--model", "--nash-model", help="A model; repeatable.")] = None,
    cache: Annotated[Path | None, typer.Option("--cache", "--nash-cache", help="As in the test run.")] = None,
) -> None:
    """Download the models, data and WordNet that a run needs, so that it works without a network."""
    files = [file for path in suites or [] for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    files = [file for file in files if is_suite(file)]
    if not files and (suites or not model):
        raise typer.BadParameter("no suite to fetch. Try: nash fetch suites/ --model=t5-base")
    network = Network()
    downloads = Downloads(Cache(cache or default_cache()), network, refresh=True)
    steps: dict[str, Callable[[], object]] = {name: partial(_fetch_model, name, network) for name in model or []}
    steps |= {str(file): partial(_fetch_suite, file, downloads) for file in files}
    failed = False
    for name, step in steps.items():
        try:
            step()
            typer.echo(f"ready   {name}")
        except NashError as error:
            failed = True
            typer.echo(f"FAILED  {name}: {error}", err=True)
    raise typer.Exit(int(failed))


def _fetch_model(name: str, network: Network) -> None:
    from pytest_nash.models import hub

    hub.locate(name, network)


def _fetch_suite(file: Path, downloads: Downloads) -> None:
    suite = load_suite(file)
    if "meteor" in suite.spec.metrics:
        from pytest_nash.measure import wordnet

        wordnet.ensure()
    for needed in (suite, suite.trains_on):
        next(own_source(needed, downloads).rows("train" if needed.spec.data.split else "validation"), None)
