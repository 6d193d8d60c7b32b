"""One run from the results of its shards."""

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

NAMED_ITEMS = 3


def merge(
    shards: Annotated[list[Path], typer.Argument(help="The shards' report folders, or one folder that holds them.")],
    out: Annotated[Path, typer.Option(help="The folder for the whole run's report.")] = Path("nash-report"),
) -> None:
    """Join the results of a run's shards into one report, and exit as the whole run would."""
    with results_file(shards[0]):
        run = _merge_shards(_find_results(shards), out)
        github.append_job_summary(run)
        lines = closing(run)
        lines += [f"FAILED: {failure}" for failure in run.failures]
    lines.append(f"report: {out / 'report.html'}")
    echo("\n".join(lines))
    raise typer.Exit(run.exit_code)


def _find_results(paths: Sequence[Path]) -> list[Path]:
    """Each is a shard's results, its folder, or a folder of such. One that is absent shows as a missing shard."""
    files = []
    for path in paths:
        files += [path] if path.is_file() else [*path.glob("results.json")] or sorted(path.rglob("results.json"))
    return list(dict.fromkeys(file.resolve() for file in files))


def _merge_shards(files: Sequence[Path], out: Path) -> Run:
    """Write the report. Whatever is missing, damaged or from another run makes it red."""
    shards: dict[Path, tuple[Run, Shard]] = {}
    problems = []
    for file in files:
        try:
            if shard := (run := read_run(file)).shard:
                shards[file] = run, shard
            elif file.parent != out.resolve():  # that is an earlier merge
                problems.append(f"{file} is no shard's. Run each job with --nash-shard=I/N.")
        except NashError as error:
            problems.append(str(error))
    if out.resolve() in {file.parent for file in shards}:
        raise NashError(f"--out={out} holds a shard's own results, which would be lost. Give another folder.")

    rows: dict[str, ResultRow] = {}
    for file, (run, _) in shards.items():
        rows |= {row["id"]: _moved(row, file.parent, out) for row in run.results}
    runs = [run for run, _ in shards.values()]
    planned = next((shard.items for _, shard in shards.values() if shard.items), [])
    problems += _mismatches(shards) or _gaps([shard for _, shard in shards.values()], set(planned) - set(rows))
    merged = replace(runs[0] if runs else Run([], 0), results=in_order(list(rows.values()), planned), shard=None)
    if strict := [shard.options for _, shard in shards.values() if shard.options.get("strict")]:
        problems += merged.left_undecided(by_kind=any(options.get("inconclusive") != "warn" for options in strict))
    problems = list(dict.fromkeys([*problems, *(problem for run in runs for problem in run.problems)]))
    code = max([int(bool(problems or merged.red)), *(run.exit_code for run in runs)])
    write_report(out, merged := replace(merged, exit_code=code, problems=problems))
    return merged


def _moved(row: ResultRow, folder: Path, out: Path) -> ResultRow:
    moved = row.copy()
    if moved.pop("examples_file", None):
        moved["examples"] = read_examples(folder, row)
    return write_examples(out, moved)


def _mismatches(shards: dict[Path, tuple[Run, Shard]]) -> list[str]:
    """A shard that stopped before it had collected knows no items."""
    problems, first, seen = [], dict[str, tuple[Path, object]](), dict[int, Path]()
    for file, (run, shard) in shards.items():
        traits = {"number of shards": shard.count, "commit": run.commit, **shard.options}
        for name, value in (traits | ({"items": sorted(shard.items)} if shard.items else {})).items():
            if (expected := first.setdefault(name, (file, value)))[1] != value:
                values = "" if name == "items" else f" ({expected[1]} and {value})"
                problems.append(f"{expected[0]} and {file} differ in {name}{values}. Merge the shards of one run.")
        if (other := seen.setdefault(shard.index, file)) != file:
            problems.append(f"{other} and {file} are both shard {shard.index}. Leave one out.")
    return problems


def _gaps(shards: Sequence[Shard], unfinished: set[str]) -> list[str]:
    if not shards:
        return ["no shard's results were found. Give the folders that --nash-report wrote."]
    count = shards[0].count
    if missing := sorted(set(range(1, count + 1)) - {shard.index for shard in shards}):
        return [
            f"shard {index}/{count} is missing. Run --nash-shard={index}/{count}, and merge again." for index in missing
        ]
    if not unfinished:
        return []
    named = ", ".join(sorted(unfinished)[:NAMED_ITEMS]) + (", ..." if len(unfinished) > NAMED_ITEMS else "")
    return [f"{len(unfinished)} item(s) have no result: {named}. Rerun the shard that stopped, and merge again."]
