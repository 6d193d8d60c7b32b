"""The `nash` command: what is no test."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.core.errors import NashError
from pytest_nash.core.settings import Settings, default_cache
from pytest_nash.core.text import inert
from pytest_nash.gate import baselines as stored
from pytest_nash.report.files import damaged, read_run, write_pages
from pytest_nash.runner.job import Job
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite.detection import is_suite
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.parsing import load_suite
from pytest_nash.suite.sources import own_source

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

PYTEST_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}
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


@app.command(context_settings=PYTEST_OPTIONS)
def prune(context: typer.Context) -> None:
    """Fill the cache with the pruned models that pytest needs. Takes that run's suites and options.

    For example: nash prune suites/samsum.yaml --nash-model=teacher --nash-effort=paper
    """
    with _explained():
        settings, jobs = _collect(context.args)
        from pytest_nash.runner import commands

        for line in commands.prune(settings, jobs):
            typer.echo(line)


@app.command(context_settings=PYTEST_OPTIONS)
def finetune(context: typer.Context, out: Annotated[Path, typer.Option(help="A new folder for the model.")]) -> None:
    """Train a dense model on one suite or several together. Takes suites and options as pytest does.

    For example: nash finetune suites/samsum.yaml --nash-model=t5-base --out=teacher
    """
    with _explained():
        settings, jobs = _collect(context.args)
        from pytest_nash.runner import commands

        if commands.finetune(settings, jobs, out):
            typer.echo(f"saved; gate it with --nash-model={out}")


def _collect(args: list[str]) -> tuple[Settings, list[Job]]:
    from pytest_nash.plugin.collecting import collect

    return collect(args)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except NashError as error:
        typer.echo(inert(str(error)), err=True)
        raise typer.Exit(2) from None


@contextmanager
def _reading(results: Path) -> Iterator[Path]:
    """Yield the results' file, and turn whatever is wrong with it into a message."""
    from jinja2 import UndefinedError

    file = results / "results.json" if results.is_dir() else results
    with _explained():
        try:
            yield file
        except OSError as error:
            raise NashError(f"Cannot write: {error}. Choose a folder that can be written.") from None
        except (ValueError, LookupError, TypeError, AttributeError, UndefinedError) as error:
            raise damaged(file, error) from None


def _fetch_model(name: str, network: Network) -> None:
    from pytest_nash.models import hub

    hub.locate(name, network)


def _fetch_suite(file: Path, downloads: Downloads) -> None:
    suite = load_suite(file)
    if "meteor" in suite.spec.metrics:
        from pytest_nash.measure import wordnet

        wordnet.ensure()
    for needed in (suite, *suite.calibration):
        next(own_source(needed, downloads).rows("train" if needed.spec.data.split else "validation"), None)
