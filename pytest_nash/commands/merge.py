"""`nash merge`: make one run from the results of its shards."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pytest_nash.commands.console import echo, results_file
from pytest_nash.core.errors import NashError
from pytest_nash.core.results import ResultRow
from pytest_nash.report import github
from pytest_nash.report.files import read_examples, read_run, write_examples, write_report
from pytest_nash.report.run import Run, Shard, in_order
from pytest_nash.report.table import closing

MAX_NAMED_ITEMS = 3  # in one message

ShardRuns = dict[Path, tuple[Run, Shard]]  # by the shard's results.json


def merge(
    shards: Annotated[list[Path], typer.Argument(help="The shards' report folders, or one folder that holds them.")],
    out: Annotated[Path, typer.Option(help="The folder for the whole run's report.")] = Path("nash-report"),
) -> None:
    """Join the results of a run's shards into one report, and exit as the whole run would."""
    with results_file(shards[0]):  # used only to turn an error into a message and an exit code
        run = _merge_shards(_find_results(shards), out)
        github.append_job_summary(run)
        lines = closing(run)
        lines += [f"FAILED: {failure}" for failure in run.failures]
    lines.append(f"report: {out / 'report.html'}")
    echo("\n".join(lines))
    raise typer.Exit(run.exit_code)


def _find_results(paths: Sequence[Path]) -> list[Path]:
    """Return the results files at the paths. A path is such a file, its folder, or a folder of such folders.

    A path that does not exist is not an error here: it shows later as a missing shard.
    """
    files = []
    for path in paths:
        if path.is_file():
            files.append(path)
        elif (path / "results.json").exists():
            files.append(path / "results.json")
        else:
            files += sorted(path.rglob("results.json"))
    return list(dict.fromkeys(file.resolve() for file in files))


def _merge_shards(files: Sequence[Path], out: Path) -> Run:
    """Write the merged report, and return the run. That run fails if a shard is missing, damaged or of another run."""
    shard_runs, problems = _read_shards(files, out)
    if any(file.parent == out.resolve() for file in shard_runs):
        raise NashError(f"--out={out} holds a shard's own results, which would be lost. Give another folder.")
    runs = [run for run, _ in shard_runs.values()]
    shards = [shard for _, shard in shard_runs.values()]

    rows: dict[str, ResultRow] = {}
    for file, (run, _) in shard_runs.items():
        for row in run.results:
            rows[row["id"]] = _copy_examples(row, file.parent, out)
    # Every shard lists the whole run's items, unless it stopped before collecting them.
    planned = next((shard.items for shard in shards if shard.items), [])
    first_run = runs[0] if runs else Run([], 0)
    merged = replace(first_run, results=in_order(list(rows.values()), planned), shard=None)

    unfinished = set(planned) - set(rows)
    mismatches = _mismatches(shard_runs)
    problems += mismatches
    if not mismatches:  # gaps mean nothing among the shards of different runs
        problems += _gaps(shards, unfinished)
    if any(shard.options.get("strict") for shard in shards):
        problems += merged.nothing_ran
    for run in runs:
        problems += run.problems

    exit_codes = [run.exit_code for run in runs]
    exit_codes.append(1 if problems or merged.failed_results else 0)
    merged = replace(merged, exit_code=max(exit_codes), problems=list(dict.fromkeys(problems)))
    write_report(out, merged)
    return merged


def _read_shards(files: Sequence[Path], out: Path) -> tuple[ShardRuns, list[str]]:
    """Return the shards' runs, and a problem for each file that is damaged or is not a shard's."""
    shard_runs: ShardRuns = {}
    problems = []
    for file in files:
        try:
            run = read_run(file)
        except NashError as error:
            problems.append(str(error))
            continue
        if run.shard:
            shard_runs[file] = (run, run.shard)
        elif file.parent != out.resolve():  # the results in `out` are those of an earlier merge
            problems.append(f"{file} is not from a sharded run. Run each job with --nash-shard=I/N.")
    return shard_runs, problems


def _copy_examples(row: ResultRow, folder: Path, out: Path) -> ResultRow:
    """Copy a result's examples from its shard's folder to `out`, and return the result for the merged report."""
    copy = row.copy()
    if copy.pop("examples_file", None):
        copy["examples"] = read_examples(folder, row)
    return write_examples(out, copy)


def _mismatches(shard_runs: ShardRuns) -> list[str]:
    """Return a problem for each sign that the shards come from different runs, and for each repeated shard."""
    problems = []
    first_seen: dict[str, tuple[Path, object]] = {}  # by trait: the first file that has it, and its value there
    file_by_index: dict[int, Path] = {}
    for file, (run, shard) in shard_runs.items():
        traits = {"number of shards": shard.count, "commit": run.commit, **shard.options}
        if shard.items:  # a shard that stopped before it had collected knows no items
            traits["items"] = sorted(shard.items)
        for name, value in traits.items():
            first_file, first_value = first_seen.setdefault(name, (file, value))
            if first_value != value:
                values = "" if name == "items" else f" ({first_value} and {value})"
                problems.append(f"{first_file} and {file} differ in {name}{values}. Merge the shards of one run.")
        other_file = file_by_index.setdefault(shard.index, file)
        if other_file != file:
            problems.append(f"{other_file} and {file} are both shard {shard.index}. Leave one out.")
    return problems


def _gaps(shards: Sequence[Shard], unfinished: set[str]) -> list[str]:
    """Return a problem for each missing shard or, if none is missing, one for the items without a result."""
    if not shards:
        return ["no shard's results were found. Give the folders that --nash-report wrote."]
    count = shards[0].count
    present = {shard.index for shard in shards}
    missing = [index for index in range(1, count + 1) if index not in present]
    if missing:
        return [
            f"shard {index}/{count} is missing. Run --nash-shard={index}/{count}, and merge again." for index in missing
        ]
    if not unfinished:
        return []
    named = ", ".join(sorted(unfinished)[:MAX_NAMED_ITEMS])
    if len(unfinished) > MAX_NAMED_ITEMS:
        named += ", ..."
    return [f"{len(unfinished)} item(s) have no result: {named}. Rerun the shard that stopped, and merge again."]
