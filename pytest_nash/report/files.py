"""The report folder: `results.json`, `examples/`, and the pages made from the results."""

import json
from dataclasses import fields, replace
from pathlib import Path

from pytest_nash.core.errors import NashError, first_line
from pytest_nash.report import markdown
from pytest_nash.report.run import ORDER, Run
from pytest_nash.store.atomic import write_text

FORMAT = 1
RUN_FIELDS = [field.name for field in fields(Run) if field.name != "results"]


def write_report(folder: Path, run: Run) -> None:
    rows = []
    for result in run.results:
        row = {key: value for key, value in result.items() if key not in ("examples", "store")}
        if result["examples"]:
            name = f"examples/{result['suite']}-{result['variant']}.jsonl"
            write_text(folder / name, "".join(json.dumps(e, ensure_ascii=False) + "\n" for e in result["examples"]))
            row["examples_file"] = name
        rows.append(row)
    document = {"format": FORMAT, "run": {name: getattr(run, name) for name in RUN_FIELDS}, "results": rows}
    write_text(folder / "results.json", json.dumps(document, indent=1) + "\n")
    write_pages(folder, replace(run, results=rows))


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
        if unknown := {result["verdict"] for result in run.results} - set(ORDER):
            raise ValueError(f"unknown verdict {unknown.pop()}")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise damaged(path, error) from None
    return run


def damaged(path: Path, error: Exception) -> NashError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
    return NashError(f"{path} cannot be read as results ({cause}). Give the results.json that --nash-report wrote.")
