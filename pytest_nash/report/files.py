"""The report folder: `results.json`, `examples/`, and the pages made from the results."""

import json
import re
from dataclasses import asdict, fields, replace
from pathlib import Path

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.report import markdown
from pytest_nash.report.run import ORDER, Row, Run, Shard
from pytest_nash.store.atomic import write_text

FORMAT = 1
EARLIER = "earlier-results.json"
RUN_FIELDS = [field.name for field in fields(Run) if field.name not in ("results", "shard")]


def write_report(folder: Path, run: Run) -> None:
    rows = [write_examples(folder, result) for result in run.results]
    about = {name: getattr(run, name) for name in RUN_FIELDS} | ({"shard": asdict(run.shard)} if run.shard else {})
    write_text(folder / "results.json", json.dumps({"format": FORMAT, "run": about, "results": rows}, indent=1) + "\n")
    write_pages(folder, replace(run, results=rows))


def retire(folder: Path) -> None:
    """Take down an earlier run's report, which would pass for this run's. `nash report` can rebuild it."""
    try:
        earlier = read_run(folder / "results.json")
    except NashError:
        return
    for name in ("report.html", "summary.md"):
        (folder / name).unlink(missing_ok=True)
    if earlier.results:
        (folder / "results.json").replace(folder / EARLIER)
    else:
        (folder / "results.json").unlink()


def write_examples(folder: Path, result: Row) -> Row:
    """Returns the row with the name of its examples' file in their place."""
    row = {key: value for key, value in result.items() if key != "examples"}
    if examples := result.get("examples"):
        row["examples_file"] = _examples_file(row)
        write_text(folder / row["examples_file"], "".join(json.dumps(e, ensure_ascii=False) + "\n" for e in examples))
    return row


def read_examples(folder: Path, row: Row) -> list[Row]:
    """There are none if they were not kept with the results."""
    try:
        return list(map(json.loads, (folder / _examples_file(row)).read_bytes().splitlines()))
    except (OSError, ValueError):
        return []


def _examples_file(row: Row) -> str:
    """A merged row comes from another machine, and must not name a place outside the folder."""
    return "examples/" + re.sub(r"[/\\]", "-", f"{row['suite']}-{row['variant']}.jsonl")


def write_pages(folder: Path, run: Run) -> None:
    from pytest_nash.report import html

    pages = {"summary.md": markdown.summary(run), "report.html": html.page(run)}
    for name, text in pages.items():
        write_text(folder / name, text)


def read_run(path: Path) -> Run:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise NashError(f"{path} has format {document['format']}, not {FORMAT}. Upgrade pytest-nash.")
        run = Run(list(document["results"]), **{name: document["run"][name] for name in RUN_FIELDS})
        if shard := document["run"].get("shard"):
            own = Shard(int(shard["index"]), int(shard["count"]), list(shard["items"]), dict(shard["options"]))
            run = replace(run, shard=own)
        if unknown := {result["verdict"] for result in run.results} - set(ORDER):
            raise ValueError(f"unknown verdict {unknown.pop()}")
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged(path, error) from None
    return run


def damaged(path: Path, error: Exception) -> NashError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
    return NashError(f"{path} cannot be read as results ({cause}). Give the results.json that --nash-report wrote.")
