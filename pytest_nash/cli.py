"""The `nash` command: what is no test."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.core.errors import NashError
from pytest_nash.core.settings import default_cache
from pytest_nash.core.text import inert
from pytest_nash.gate import baselines as stored
from pytest_nash.report.files import damaged, read_run, write_pages
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.detection import is_suite
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.parsing import load_suite
from pytest_nash.suite.sources import own_source

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Results = Annotated[Path, typer.Argument(exists=True, help="A run's results.json, or the folder that holds it.")]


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


@app.command()
def accept(
    results: Results,
    suites: Annotated[list[str] | None, typer.Argument(help="Only these suites.")] = None,
    baselines: Annotated[
        Path | None, typer.Option("--baselines", "--nash-baselines", help="Default: as in that run.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Store the passing results too.")] = False,
) -> None:
    """Store a run's new and failing results as baselines, without running anything."""
    from pytest_nash.report import accepting

    with _reading(results) as file:
        plan = accepting.plan(read_run(file), suites or [], baselines, everything)
        for path, content in plan.files.items():
            stored.write(path, content)
            typer.echo(f"stored   {path}")
    for refusal in plan.refusals:
        typer.echo(inert(f"REFUSED  {refusal}"), err=True)
    if not plan.files and not plan.refusals:
        typer.echo("Nothing is new or failing. To store the other results too, add --all.")
    raise typer.Exit(int(bool(plan.refusals)))


@app.command()
def report(
    results: Results,
    out: Annotated[Path | None, typer.Option(help="The folder to write to. Default: that of the results.")] = None,
) -> None:
    """Rebuild report.html and summary.md from a run's results."""
    with _reading(results) as file:
        write_pages(out or file.parent, read_run(file))
    typer.echo((out or file.parent) / "report.html")


@contextmanager
def _reading(results: Path) -> Iterator[Path]:
    """Yield the results' file, and turn whatever is wrong with it into a message."""
    from jinja2 import UndefinedError

    file = results / "results.json" if results.is_dir() else results
    try:
        yield file
    except NashError as error:
        problem = str(error)
    except OSError as error:
        problem = f"Cannot write: {error}. Choose a folder that can be written."
    except (ValueError, LookupError, TypeError, AttributeError, UndefinedError) as error:
        problem = str(damaged(file, error))
    else:
        return
    typer.echo(inert(problem), err=True)
    raise typer.Exit(2)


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
