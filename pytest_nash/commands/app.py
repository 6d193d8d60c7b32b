"""The `nash` command: what is no test."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from pytest_nash.commands import merge, scaffold
from pytest_nash.config.options import PRUNING
from pytest_nash.config.raw_options import flag
from pytest_nash.config.settings import Settings, default_cache
from pytest_nash.core import secrets
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.text import sanitize, shown_size
from pytest_nash.export.gated_model import choose
from pytest_nash.gate import baselines as stored
from pytest_nash.report import github
from pytest_nash.report.files import read_run, write_pages
from pytest_nash.report.table import closing
from pytest_nash.runner.job import Job
from pytest_nash.store import eviction
from pytest_nash.store.atomic import check_new
from pytest_nash.store.cache import Cache
from pytest_nash.store.network import Network
from pytest_nash.suite import shots
from pytest_nash.suite.discovery import is_suite
from pytest_nash.suite.downloads import Downloads
from pytest_nash.suite.loader import load_suite
from pytest_nash.suite.sources import declared_source


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Run a command. Neither a traceback nor a usage error, which quotes an argument, shows a secret."""
        with secrets.masking_errors():
            return super().invoke(ctx)


app = typer.Typer(cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

PYTEST_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}
SEARCHED = ({*PRUNING} - {"calibrate_on"}) | {"candidate", "candidate_dtype", "candidate_runtime", "projection"}
Results = Annotated[Path, typer.Argument(exists=True, help="A run's results.json, or the folder that holds it.")]
CacheFolder = Annotated[Path | None, typer.Option("--cache", "--nash-cache", help="As in the test run.")]


class Format(StrEnum):
    nash = auto()
    transformers = auto()
    ctranslate2 = auto()


@app.callback()
def main(
    context: typer.Context,
    plugins: Annotated[
        list[str] | None, typer.Option("-p", help="A module or file with hooks, besides conftest.py; repeatable.")
    ] = None,
) -> None:
    """Companion commands for the pytest-nash plugin."""
    context.obj = plugins or []


@app.command()
def init(
    data: Annotated[Path | None, typer.Argument(exists=True, help="A data file, or a folder of them.")] = None,
    validation: Annotated[
        Path | None, typer.Option(exists=True, help="The rows to score. Default: a seeded fifth of DATA.")
    ] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", help="A column for the prompt; repeatable.")] = None,
    reference: Annotated[str | None, typer.Option(help="The column of right outputs.")] = None,
    no_reference: Annotated[bool, typer.Option("--no-reference", help="There is no such column.")] = False,
    encoding: Annotated[str | None, typer.Option(help="The file's encoding, if it is not Unicode.")] = None,
    name: Annotated[str | None, typer.Option(help="The suite's name. Default: the file's.")] = None,
    example: Annotated[
        str | None, typer.Option(help="Write that example suite instead: wmt, speech or reasoning.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for suites.")] = Path("suites"),
) -> None:
    """Write a suite for a data file, guessing its columns. With no file, write the shipped suites."""
    if not (data or validation) and (inputs or reference or no_reference or name):
        raise typer.BadParameter("these options describe a data file. Name one, as in: nash init data.csv")
    if example and (data or validation):
        raise typer.BadParameter("give --example or a data file, not both")
    if reference and no_reference:
        raise typer.BadParameter("give --reference or --no-reference, not both")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise typer.BadParameter("give an --encoding that Python knows, such as cp1252 or shift_jis") from None
    columns = scaffold.Columns(inputs or [], reference, not no_reference, encoding)
    with _explained():
        given = {split: file for split, file in (("train", data), ("validation", validation)) if file}
        copied = partial(scaffold.example, example) if example else scaffold.shipped
        for line in scaffold.for_data(given, out, name, columns) if given else copied(out):
            _echo(line)
    searcher = f"pytest {shlex.quote(str(out))} --nash-model=MODEL"
    _echo(f"next: {searcher} --nash-method=none --nash-update    # hold one model to today's results")
    _echo(f"  or: {searcher} --nash-candidate=NEW --nash-update  # or a second model to the first")
    _echo("A model is a folder, a Hub name, openai:MODEL@URL or command:PROGRAM.")


@app.command()
def fetch(
    suites: Annotated[list[Path] | None, typer.Argument(exists=True, help="Suite files or folders.")] = None,
    model: Annotated[list[str] | None, typer.Option("--model", "--nash-model", help="A model; repeatable.")] = None,
    root: CacheFolder = None,
) -> None:
    """Download the models, data and WordNet that a run needs, so that it works without a network."""
    files = [file for path in suites or [] for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    files = [file for file in files if is_suite(file)]
    if not files and (suites or not model):
        raise typer.BadParameter("no suite to fetch. Try: nash fetch suites/ --model=t5-base")
    for name in model or []:
        secrets.remember_command(name)
    network = Network()
    downloads = Downloads(Cache(root or default_cache()), network, refresh=True)
    steps: dict[str, Callable[[], object]] = {name: partial(_fetch_model, name, network) for name in model or []}
    steps |= {str(file): partial(_fetch_suite, file, downloads) for file in files}
    failed = False
    for name, step in steps.items():
        try:
            step()
            _echo(f"ready   {name}")
        except NashError as error:
            failed = True
            _echo(f"FAILED  {name}: {error}", err=True)
    raise typer.Exit(int(failed))


@app.command("accept")
def accept_command(
    results: Results,
    suites: Annotated[list[str] | None, typer.Argument(help="Only these suites.")] = None,
    baselines: Annotated[
        Path | None, typer.Option("--baselines", "--nash-baselines", help="Default: as in that run.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Store the passing results too.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Store a broken model's, or one measured briefly.")] = False,
) -> None:
    """Store a run's new and failing results as baselines, without running anything."""
    from pytest_nash.commands import accept

    with _reading(results) as file:
        plan = accept.plan(read_run(file), suites or [], baselines, everything, force)
        for path, content in plan.files.items():
            stored.write(path, content)
            _echo(f"stored   {path}")
    for refusal in plan.refusals:
        _echo(f"REFUSED  {refusal}", err=True)
    for item in plan.undecided:
        _echo(f"UNDECIDED  {item}", err=True)
    if not (plan.files or plan.refusals or plan.undecided):
        _echo("Nothing is new or failing. To store the other results too, add --all.")
    raise typer.Exit(int(bool(plan.refusals)))


@app.command()
def report(
    results: Results,
    out: Annotated[Path | None, typer.Option(help="The folder to write to. Default: that of the results.")] = None,
) -> None:
    """Rebuild report.html and summary.md from a run's results."""
    with _reading(results) as file:
        write_pages(out or file.parent, read_run(file))
    _echo((out or file.parent) / "report.html")


@app.command("compare")
def compare_command(
    old: Results,
    new: Results,
    suite: Annotated[str | None, typer.Option(help="Only this one.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many of each suite's most changed rows to show.")] = 5,
) -> None:
    """Show two runs' scores with paired intervals, and the outputs that changed most."""
    from pytest_nash.commands import compare

    with _reading(old) as old_file, _reading(new) as new_file:
        lines = compare.compare(compare.Report.read(old_file), compare.Report.read(new_file), suite, rows)
    _echo("\n".join(lines))


@app.command("merge")
def merge_command(
    shards: Annotated[list[Path], typer.Argument(help="The shards' report folders, or one folder that holds them.")],
    out: Annotated[Path, typer.Option(help="The folder for the whole run's report.")] = Path("nash-report"),
) -> None:
    """Join the results of a run's shards into one report, and exit as the whole run would."""
    with _reading(shards[0]):
        run = merge.merge(merge.find(shards), out)
        github.append_job_summary(run)
        lines = [*closing(run), *(f"FAILED: {failure}" for failure in run.failures)]
    _echo("\n".join([*lines, f"report: {out / 'report.html'}"]))
    raise typer.Exit(run.exit_code)


@app.command()
def cache(
    kinds: Annotated[list[str] | None, typer.Argument(help="What to clear. Default: all but the history.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete what no run is working on.")] = False,
    root: CacheFolder = None,
) -> None:
    """Show what the cache holds, or clear it."""
    root = root or default_cache()
    with _explained():
        if unknown := [kind for kind in kinds or [] if kind not in eviction.KINDS]:
            raise NashError(f"The cache has no '{unknown[0]}'. {suggest(unknown[0], eviction.KINDS)} --clear deletes.")
        if clear:
            _echo(f"freed {shown_size(eviction.clear(root, kinds or eviction.KINDS.keys() - {'history'}))}")
    _echo(root)
    for kind, title in eviction.KINDS.items():
        sizes = [entry.size for entry in eviction.entries(root, [kind])]
        _echo(f"  {kind:<9} {len(sizes):>5} {shown_size(sum(sizes)):>8}  {title}")


@app.command()
def doctor(
    device: Annotated[str, typer.Option("--device", "--nash-device", help="auto, cpu, cuda or cuda:N.")] = "auto",
    root: CacheFolder = None,
) -> None:
    """Check this machine, and print a report to paste. It needs no network and no model."""
    with _explained():
        from pytest_nash.commands.doctor.examine import examine

        healthy = examine(device, root or default_cache(), _echo)
    raise typer.Exit(int(not healthy))


@app.command(context_settings=PYTEST_OPTIONS)
def prune(
    context: typer.Context,
    out: Annotated[Path | None, typer.Option(help="Make one model for all the suites, in this new folder.")] = None,
) -> None:
    """Fill the cache with the pruned models that pytest needs. Takes that run's suites and options.

    For example: nash prune suites/samsum.yaml --nash-model=teacher --nash-effort=paper
    """
    with _explained():
        settings, jobs = _collect(context)
        from pytest_nash.commands import train

        for line in train.prune(settings, jobs, out):
            _echo(line)


@app.command(context_settings=PYTEST_OPTIONS)
def finetune(context: typer.Context, out: Annotated[Path, typer.Option(help="A new folder for the model.")]) -> None:
    """Train a dense model on one suite or several together. Takes suites and options as pytest does.

    For example: nash finetune suites/samsum.yaml --nash-model=t5-base --out=teacher
    """
    with _explained():
        settings, jobs = _collect(context)
        from pytest_nash.commands import train

        if train.finetune(settings, jobs, out):
            _echo(f"saved; gate it with --nash-model={out}")


@app.command("search", context_settings=PYTEST_OPTIONS)
def search_command(
    context: typer.Context,
    out: Annotated[Path, typer.Option(help="A new folder for the result, or that of a search to resume.")],
    keep: Annotated[float, typer.Option(help="The share of the model's score to keep.")] = 0.97,
    trials: Annotated[int, typer.Option(min=0, help="The most pruned models to try.")] = 3,
) -> None:
    """Find the fastest form of a model that keeps its quality. Takes suites and options as pytest does.

    For example: nash search suites/samsum.yaml --nash-model=google/flan-t5-base --keep=0.97 --out=fast
    """
    with _explained():
        if not 0 < keep <= 1:
            raise NashError(f"--keep={keep:g}: give a share above 0 and at most 1, such as 0.97.")
        chosen = {"--sparsity", *map(flag, SEARCHED)}
        if clash := next((name for word in context.args if (name := word.partition("=")[0]) in chosen), None):
            raise NashError(f"The search makes the second model itself, so leave out {clash}.")
        settings, jobs = _collect(context)
        from pytest_nash.search import pages, searcher

        suites = list(dict.fromkeys(job.suite for job in jobs))
        found = searcher.search(settings, suites, searcher.SearchRequest(keep, out, trials, context.args))
    lines = [*pages.terminal(found), f"report: {out / 'report.html'}"]
    lines += [f"model:  {out / 'model'}", f"gate:   {found.command}"] if found.command else []
    _echo("\n".join(lines))
    raise typer.Exit(int(found.verdict != "pass"))


@app.command(context_settings=PYTEST_OPTIONS)
def tune(
    context: typer.Context,
    strategy: Annotated[str, typer.Option(help="The name of one that has the key `combinatorial`.")],
    trials: Annotated[int, typer.Option(min=1, help="How many sets of values to try.")] = 30,
) -> None:
    """Tune a strategy on training rows, and print its values as YAML. Takes a suite and options as pytest does.

    For example: nash tune suites/reasoning.yaml --strategy=combinatorial --nash-model=openai:MODEL@URL
    """
    with _explained():
        settings, jobs = _collect(context)
        from pytest_nash.commands import tune as tune_command

        values = tune_command.tune(settings, list(dict.fromkeys(job.suite for job in jobs)), strategy, trials)
    _echo("combinatorial:" + "".join(f"\n  {key}: {value:g}" for key, value in values.items()))


@app.command()
def export(
    results: Results,
    out: Annotated[Path, typer.Option(help="A new folder for the model and its card.")],
    form: Annotated[Format, typer.Option("--format", help="Who is to load it.")] = Format.nash,
    suite: Annotated[str | None, typer.Option(help="Whose model, if the run gated several.")] = None,
    variant: Annotated[str | None, typer.Option(help="Which of a sweep, as in t5-base-nash-0.6.")] = None,
    model: Annotated[Path | None, typer.Option(exists=True, help="Where that model is now, if it has moved.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Export a model that failed its gates.")] = False,
) -> None:
    """Write the very model that a run gated, with a card of its results."""
    with _reading(results) as file:
        gated = choose(run := read_run(file), suite, variant)
        if gated.red and not force:
            raise NashError(f"That model did not pass {gated.red[0]['id']}. To export it all the same, add --force.")
    with _explained():
        check_new(out)

        from pytest_nash.export import writing

        notes = writing.export(run, gated, form.value, out, model)
    _echo("\n".join([f"wrote {out}, with its card in README.md", *notes]))


def _echo(text: object, err: bool = False) -> None:
    """All that a command prints passes through here."""
    typer.echo(sanitize(str(text)), err=err)


def _collect(context: typer.Context) -> tuple[Settings, list[Job]]:
    from pytest_nash.commands.collect import collect, load_plugin

    return collect(context.args, list(map(load_plugin, context.obj)))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (NashError, OSError) as error:
        remedy = ". Check the path, its permissions, and the room on its disk." if isinstance(error, OSError) else ""
        _echo(f"{error}{remedy}", err=True)
        raise typer.Exit(2) from None


@contextmanager
def _reading(results: Path) -> Iterator[Path]:
    """Yield the results' file, and turn a failure to read it or to write into a message."""
    file = results / "results.json" if results.is_dir() else results
    with _explained():
        try:
            yield file
        except OSError as error:
            raise NashError(f"Cannot write: {error}. Choose a folder that can be written.") from None


def _fetch_model(name: str, network: Network) -> None:
    from pytest_nash.loading import folders, hub

    if folders.kind(folder := hub.locate(name, network)) == "adapter":
        from pytest_nash.loading import adapters

        adapters.base_folder(folder, Path())


def _fetch_suite(file: Path, downloads: Downloads) -> None:
    suite = load_suite(file)
    if "meteor" in suite.spec.metrics:
        from pytest_nash.metrics import wordnet

        wordnet.ensure()
    for name in {row.combinatorial.embedder for row in suite.spec.strategies if row.combinatorial}:
        from pytest_nash.runner.strategies import embedder_folder

        embedder_folder(file, name, Network())
    for needed in (suite, *suite.calibration):
        if needed.spec.data.public:
            source = declared_source(needed, downloads)
            next(source.rows("validation" if "validation" in source.files else "train", needed.columns), None)
            shots.fetch(needed, source)
