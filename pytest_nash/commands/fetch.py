"""`nash fetch`: download what a run needs ahead of time."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import CacheFolder, echo
from pytest_nash.config.settings import default_cache
from pytest_nash.core import secrets
from pytest_nash.core.errors import NashError
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite import shots
from pytest_nash.suite.discovery import is_suite
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import declared_source


def fetch(
    suites: Annotated[list[Path] | None, typer.Argument(exists=True, help="Suite files or folders.")] = None,
    models: Annotated[list[str] | None, typer.Option("--model", "--nash-model", help="A model; repeatable.")] = None,
    root: CacheFolder = None,
) -> None:
    """Download the models, data and WordNet that a run needs, so that it works without a network."""
    models = models or []
    files = _suite_files(suites or [])
    wants_only_models = bool(models) and not suites
    if not files and not wants_only_models:
        raise typer.BadParameter("no suite to fetch. Try: nash fetch suites/ --model=t5-base")
    for name in models:
        secrets.remember_command(name)  # the name is printed below, and may hold a credential

    network = Network()
    downloads = Downloads(Cache(root or default_cache()), network, refresh=True)
    steps: dict[str, Callable[[], None]] = {}
    for name in models:
        steps[name] = partial(_fetch_model, name, network)
    for file in files:
        steps[str(file)] = partial(_fetch_suite, file, downloads)

    failed = False
    for name, step in steps.items():
        try:
            step()
            echo(f"ready   {name}")
        except NashError as error:
            failed = True
            echo(f"FAILED  {name}: {error}", err=True)
    raise typer.Exit(1 if failed else 0)


def _suite_files(paths: Sequence[Path]) -> list[Path]:
    """Return the suites among the paths, and anywhere below the paths that are folders."""
    files: list[Path] = []
    for path in paths:
        if path.is_dir():
            files += sorted(path.rglob("*"))
        else:
            files.append(path)
    return [file for file in files if is_suite(file)]


def _fetch_model(name: str, network: Network) -> None:
    """Download a model and, if it is an adapter, its base model."""
    from pytest_nash.loading import folders, hub

    folder = hub.locate(name, network)
    if folders.kind(folder) == "adapter":
        from pytest_nash.loading import adapters

        adapters.base_folder(folder, Path())  # finding the folder downloads it


def _fetch_suite(file: Path, downloads: Downloads) -> None:
    """Download what a suite uses: WordNet, its metrics' and strategies' models, its data and few-shot examples."""
    suite = load_suite(file)
    if "meteor" in suite.built_in_metrics:
        from pytest_nash.metrics import wordnet

        wordnet.ensure()

    follow_up_entries = suite.follow_up.spec.metrics if suite.follow_up else []
    for entry in (*suite.spec.metrics, *follow_up_entries):
        if entry.name == "faithfulness" and not entry.is_defined_here:
            from pytest_nash.runner import entailment

            entailment.locate(file, entry.model, entry.revision)  # finding the folder downloads it

    embedders = {strategy.combinatorial.embedder for strategy in suite.spec.strategies if strategy.combinatorial}
    for name in embedders:
        from pytest_nash.runner.strategies import embedder_folder

        embedder_folder(file, name, Network())  # finding the folder downloads it

    for needed in (suite, *suite.calibration):
        if not needed.spec.data.public:
            continue
        source = declared_source(needed, downloads)
        split = "validation" if "validation" in source.files else "train"
        next(source.rows(split, needed.columns), None)  # reading a row starts the download
        shots.fetch(needed, source)
