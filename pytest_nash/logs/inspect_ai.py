"""Inspect AI's logs: a zip file named `.eval`, or one JSON file. Each is one task."""

import io
import json
import re
import string
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pytest_nash.core import secrets
from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.core.metric import MetricScale
from pytest_nash.core.text import clipped, shown_size
from pytest_nash.logs import records, runs
from pytest_nash.logs.records import Log, Row, Task
from pytest_nash.logs.runs import RunFile
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.files.json_cursor import Cursor

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:  # whose own zipfile lacks zstd
    from backports.zstd import ZstdError, zipfile

TOOL = "Inspect AI"
JSON_START = re.compile(r'\s*\{\s*"version":\s*\d+,\s*"status":')
MAX_ENTRY = 100 * 10**6  # bytes of one sample, once decompressed
MAX_ARGUMENTS_LENGTH = 60
WORDS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
ANY_CASE_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
SPREADS = re.compile("std|var|^ci")  # the names of figures that are about a mean, and no score themselves
Part = tuple[str, Any]  # ("sample", a sample) or ("reduced", (scorer, reducer, a sample's score))


def is_log(file: Path) -> bool:
    if file.suffix == ".eval":
        return True
    if ".json" not in file.suffixes or not file.is_file():
        return False
    with open_text(file) as opened:
        return bool(JSON_START.match(opened.read(200)))


def log_files(path: Path) -> list[Path]:
    return [file for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if is_log(file)]


def read(path: Path, model: str | None) -> Log:
    headers = {}
    task_files = defaultdict(set)  # by the name of the task's function
    for file in log_files(path):
        with records.reading(file, TOOL):
            headers[file] = _header(file)
            about = headers[file]["eval"]
            task_files[str(about["task"])].add(about.get("task_file"))
            secrets.remember_settings(about)
    found = []
    for file, header in headers.items():
        with records.reading(file, TOOL):
            about = header["eval"]
            name = _task_name(about, is_in_several_files=len(task_files[str(about["task"])]) > 1)
            found.append(RunFile(name, str(about["model"]), str(about["created"]), file))
    chosen, notices = runs.latest(found, model, path)
    tasks = []
    for run in chosen:
        with records.reading(run.file, TOOL):
            tasks.append(_task(run, headers[run.file]))
    tasks[0].notices += notices
    return Log(TOOL, tasks)


def _task_name(about: dict[str, Any], is_in_several_files: bool) -> str:
    """Return a name with all that tells a task from another in its folder."""
    arguments = dict(about.get("task_args_passed") or {})
    if about.get("solver"):
        arguments |= {"solver": about["solver"], **(about.get("solver_args_passed") or {})}
    if is_in_several_files:
        arguments["file"] = about.get("task_file")
    shown = secrets.masked(",".join(f"{key}={value}" for key, value in arguments.items()))
    if len(shown) > MAX_ARGUMENTS_LENGTH:
        shown = f"{clipped(shown, MAX_ARGUMENTS_LENGTH)}{digest(shown, 6)}"
    return f"{about['task']}[{shown}]" if shown else str(about["task"])


def _header(file: Path) -> dict[str, Any]:
    """Return all that a log has besides its samples. An unfinished `.eval` has only its start."""
    if file.suffix == ".eval":
        with _archive(file) as archive:
            name = "header.json" if "header.json" in archive.NameToInfo else "_journal/start.json"
            return {"status": "started"} | dict(_entry(archive, name))
    header = {}
    with open_text(file) as opened:
        cursor = Cursor(opened, file)
        for key in cursor.keys():  # noqa: SIM118
            if key == "samples":
                break
            header[key] = cursor.row()
    return header


def _parts(file: Path, with_reductions: bool) -> Iterator[Part]:
    """Yield a log's samples and, if asked, the scores that its reducers made of their epochs."""
    if file.suffix == ".eval":
        with _archive(file) as archive:
            for name in archive.NameToInfo:  # which has the last of any entries with one name, as Inspect reads it
                if name.startswith("samples/"):
                    yield "sample", _entry(archive, name)
            if with_reductions:
                with io.TextIOWrapper(archive.open("reductions.json"), "utf-8") as opened:
                    yield from _reductions(Cursor(opened, file))
        return
    with open_text(file) as opened:
        cursor = Cursor(opened, file)
        for key in cursor.keys():  # noqa: SIM118
            if key == "samples" and cursor.peek() == "[":
                yield from (("sample", sample) for sample in cursor.rows())
            elif key == "reductions" and cursor.peek() == "[":
                yield from (part for part in _reductions(cursor) if with_reductions)
            else:
                cursor.row()


def _reductions(cursor: Cursor) -> Iterator[Part]:
    cursor.peek()
    for _ in cursor.step_through("]"):
        about: dict[str, Any] = {}
        for key in cursor.keys():  # noqa: SIM118
            if key == "samples":
                yield from (("reduced", (about["scorer"], about.get("reducer"), score)) for score in cursor.rows())
            else:
                about[key] = cursor.row()


@contextmanager
def _archive(file: Path) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError) as error:
        raise NashError(f"{file} is cut off or damaged ({first_line(error)}). Copy it, or run it, again.") from None


def _entry(archive: Any, name: str) -> Any:
    if archive.getinfo(name).file_size > MAX_ENTRY:  # no more than its stated size is ever read
        raise NashError(f"{archive.filename}: {name} is over the limit of {shown_size(MAX_ENTRY)}. Log less of it.")
    return json.loads(archive.read(name))


def _task(run: RunFile, header: dict[str, Any]) -> Task:
    if header["status"] != "success":
        cause = clipped(" ".join(str((header.get("error") or {}).get("message", "")).split()), 200)
        status = f"'{header['status']}' ({cause})" if cause else f"'{header['status']}'"
        raise NashError(f"{run.file} is of a run with the status {status}. Finish it with `inspect eval-retry`.")
    about = header["eval"]
    reducers = about["config"].get("epochs_reducer") or ["mean"]
    epochs: dict[str, list[Row]] = defaultdict(list)  # by id
    reduced: dict[str, dict[str, float]] = defaultdict(dict)
    for kind, content in _parts(run.file, with_reductions=reducers != ["mean"]):
        if kind == "sample":
            row = _row(content)
            epochs[row.id].append(row)
        else:
            scorer, reducer, score = content
            reduced[str(score["sample_id"])] |= _scores(scorer, score["value"], reducer)

    task = Task(run.task, run.file, run.model, aliases=(str(about["task"]),))
    count = sum(len(rows) for rows in epochs.values())
    expected = header["results"].get("total_samples") or count
    if not count or (count < expected and not header["results"].get("early_stopping")):
        raise NashError(f"{run.file} has {count:,} of its run's {expected:,} samples. Run it again, and log them all.")
    task.error_share = sum(not row.scores for rows in epochs.values() for row in rows) / count
    task.rows = [records.merged(rows) for rows in epochs.values()]
    if reduced:
        for row in task.rows:
            row.scores = reduced[row.id]
    _add_metrics(task, header["results"]["scores"])
    task.settings = {
        "model": run.model,
        "version": (about.get("packages") or {}).get("inspect_ai"),
        "epochs": about["config"].get("epochs"),
        **{key: about.get(key) for key in ("task_version", "task_args", "model_generate_config")},
    }
    return task


def _row(sample: dict[str, Any]) -> Row:
    asked = sample["input"]
    shown = asked
    if not isinstance(asked, str):  # messages, whose ids are new in each run
        shown = str(asked[-1]["content"])
        asked = str([(message["role"], message["content"]) for message in asked])
    options = sample.get("choices") or []  # which each run may shuffle anew
    targets = [sample["target"]] if isinstance(sample["target"], str) else sample["target"]
    by_letter = dict(zip(string.ascii_uppercase, options, strict=False))
    target = " | ".join(sorted(by_letter.get(each, each) for each in targets))
    written = sample.get("output") or {}
    choices = written.get("choices") or [{"message": {"content": ""}}]
    output = str(written.get("completion") or choices[0]["message"]["content"])
    scores: dict[str, float] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        scores |= _scores(scorer, score["value"])
    texts = records.ending(shown), records.excerpt(target), records.excerpt(output)
    setting = hash(str([sample.get(key) for key in ("metadata", "files", "setup", "sandbox")]))
    return Row(str(sample["id"]), hash((asked, *sorted(options))), hash(target), hash(output), texts, scores, setting)


def _scores(scorer: str, value: Any, reducer: str | None = None) -> dict[str, float]:
    """Return a scorer's numbers by metric. A value may be one score, or an object of them."""
    values = value.items() if isinstance(value, dict) else [(scorer, value)]
    numbers = {_name(scorer, key, reducer): _number(each) for key, each in values}
    return {name: number for name, number in numbers.items() if number is not None}


def _name(scorer: str, key: str, reducer: str | None) -> str:
    name = scorer if key == scorer else f"{scorer}.{key}"
    return name if reducer in (None, "mean") else f"{name}/{reducer}"


def _number(value: Any) -> float | None:
    """Return a value as Inspect counts it, or None if it is unscored."""
    if not isinstance(value, str):
        return records.number(value)
    word = WORDS.get(value, ANY_CASE_WORDS.get(value.lower()))
    if word is not None:
        return word
    with suppress(ValueError):
        return records.number(float(value)) or 0.0
    return 0.0


def _add_metrics(task: Task, summaries: list[dict[str, Any]]) -> None:
    """Add each score whose reported figure is the mean of its rows, and name the other figures as left out."""
    scored = dict.fromkeys(name for row in task.rows for name in row.scores)
    for summary in summaries:
        name = _name(summary.get("scorer") or summary["name"], summary["name"], summary.get("reducer"))
        if name not in scored:  # its values are objects, which its own metrics sum up in some way
            task.metrics |= {key: MetricScale(key) for key in scored if key.startswith(f"{name.partition('/')[0]}.")}
        figures = {key: entry["value"] for key, entry in summary["metrics"].items() if not SPREADS.search(key)}
        task.metrics[name] = MetricScale(name)
        task.keep_if_mean(name, list(figures.values()))
        if name in task.metrics and figures.keys() & {"accuracy", "mean"}:
            task.left_out |= {
                f"{key} of {name}": records.NOT_A_MEAN for key in figures if key not in ("accuracy", "mean")
            }
