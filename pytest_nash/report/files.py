"""The report folder: `results.json`, `examples/`, and the pages made from the results."""

import json
import re
from dataclasses import asdict, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from pytest_nash.core import secrets, stored_secrets
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.results import ExampleJson, QualityRow, ResultRow, SpeedRow, is_scored, is_timed
from pytest_nash.report import markdown
from pytest_nash.report.run import Run
from pytest_nash.store import migrate
from pytest_nash.store.atomic import write_text

EARLIER = "earlier-results.json"
RUN_FIELDS = [field.name for field in fields(Run) if field.name not in ("results", "shard")]


def write_report(folder: Path, run: Run) -> None:
    """Write a run's results, its examples and its pages."""
    rows = [write_examples(folder, result) for result in run.results]
    about = {name: getattr(run, name) for name in RUN_FIELDS}
    if run.shard:
        about["shard"] = asdict(run.shard)
    document = {"format": migrate.FORMATS["results"], "run": about, "results": rows}
    write_text(folder / "results.json", json.dumps(document, indent=1) + "\n")
    write_pages(folder, replace(run, results=rows))


def retire(folder: Path) -> None:
    """Delete an earlier run's pages and set its results aside, so that they are not mistaken for this run's.

    `nash report` can rebuild the pages from those results.
    """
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


def write_examples(folder: Path, result: ResultRow) -> ResultRow:
    """Write a result's examples to their file. Return the result with that file's name in their place."""
    row = result.copy()
    examples = row.pop("examples", None)
    if examples:
        row["examples_file"] = _examples_file(row)
        lines = [json.dumps(example, ensure_ascii=False) + "\n" for example in examples]
        write_text(folder / row["examples_file"], "".join(lines))
    return row


def read_examples(folder: Path, row: ResultRow) -> list[ExampleJson]:
    """Return a result's examples, or an empty list if their file is missing or damaged."""
    try:
        lines = (folder / _examples_file(row)).read_bytes().splitlines()
        return [json.loads(line) for line in lines]
    except (OSError, ValueError):
        return []


def _examples_file(row: ResultRow) -> str:
    """Return the path of a result's file of examples, relative to the report folder."""
    name = f"{row['suite']}-{row['variant']}.jsonl"
    # A merged result comes from another machine, so its names must not lead into another folder.
    return "examples/" + re.sub(r"[/\\]", "-", name)


def write_pages(folder: Path, run: Run) -> None:
    """Write `summary.md` and `report.html`."""
    from pytest_nash.report import html

    # Mask secrets first, as they cannot be masked once they are drawn into a chart.
    run = replace(run, results=secrets.masked_json(run.results))
    pages = {"summary.md": markdown.summary(run), "report.html": html.page(run)}
    for name, text in pages.items():
        write_text(folder / name, text)


def read_run(path: Path) -> Run:
    """Read and check a `results.json`, and have its secrets masked from now on.

    Raise a NashError if the file is missing or damaged. A result keeps any keys that this release does not know.
    """
    try:
        document = migrate.load("results", json.loads(path.read_bytes()), path)
        about = {key: document["run"][key] for key in RUN_FIELDS}
        run: Run = _validate(Run, {"results": [], "shard": document["run"].get("shard"), **about})
        for row in document["results"]:
            _validate(_type_of(row), row)  # only a check: the converted row would lose its unknown keys
            stored_secrets.remember_result(row)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(path, error) from None
    return replace(run, results=document["results"])


def _type_of(row: ResultRow) -> type:
    if is_scored(row):
        return QualityRow
    return SpeedRow if is_timed(row) else ResultRow


def _validate(kind: Any, value: object) -> Any:
    """Return the value converted to the type `kind`. Raise a KeyError or a ValueError that names its first fault."""
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(value, strict=kind is not Run)
    except ValidationError as error:
        problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        raise KeyError(place)
    raise ValueError(f"{place}: {problem['msg']}")


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def damaged(path: Path | str, error: Exception) -> NashError:
    """Return the error for a file that is not a run's results."""
    cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
    return NashError(f"{path} cannot be read as results ({cause}). Give the results.json that --nash-report wrote.")
