"""promptfoo's results, as JSON or JSON Lines. Each provider with each prompt is a task."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_nash.core import secrets
from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.metric import MetricScale
from pytest_nash.core.text import clipped
from pytest_nash.logs import records
from pytest_nash.logs.records import Log, Row, Task
from pytest_nash.suite.files import json_rows
from pytest_nash.suite.files.encodings import open_text
from pytest_nash.suite.files.json_cursor import Cursor

TOOL = "promptfoo"
MARKS = re.compile(r'"(evalId|promptIdx|gradingResult|testCase)"\s*:')
ERROR = 2  # the `failureReason` of a call that gave nothing to score
MAX_LABEL_LENGTH = 40
MAX_ID_LENGTH = 80
CANONICAL = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def is_log(file: Path) -> bool:
    with open_text(file) as opened:
        start = opened.read(100_000)
    return bool(MARKS.search(start))


def sole_log(folder: Path) -> Path | None:
    """Return a folder's log, if it has one. Raise if it has several."""
    files = [file for file in sorted(folder.glob("*.json*")) if file.is_file() and is_log(file)]
    if len(files) > 1:
        raise NashError(f"{folder} has several of promptfoo's logs. Name one, such as {files[0]}.")
    return files[0] if files else None


def read(file: Path, provider: str | None) -> Log:
    """Read the results of every provider, or of the one named. Repeats of a test are one row."""
    tasks: dict[int, Task] = {}
    repeats: dict[int, dict[tuple[int, int], list[Row]]] = defaultdict(lambda: defaultdict(list))
    about: dict[str, Any] = {}
    test_numbers = set()
    unasserted = set()
    with records.reading(file, TOOL):
        for result in _results(file, about):
            test_numbers.add(result["testIdx"])
            if not result["testCase"].get("assert"):  # which passes whatever the model wrote
                unasserted.add(result["testIdx"])
                continue
            column = result["promptIdx"]
            if column not in tasks:
                tasks[column] = _task(file, result)
            row = _row(result)
            repeats[column][row.question, row.target].append(row)
        shortfall = _shortfall(about, len(test_numbers))
    providers = dict.fromkeys(task.model for task in tasks.values())
    if unasserted and not tasks:
        raise NashError(f"No test of {file} has an assertion, so nothing was scored. Add some, and run it again.")
    if not tasks:
        raise NashError(f"{file} has no results. Run promptfoo again.")
    if provider is not None and provider not in providers:
        raise NashError(f"{file} has no provider '{provider}'. {suggest(provider, providers)}")
    names = [task.name for task in tasks.values()]
    for column, task in tasks.items():
        calls = [row for rows in repeats[column].values() for row in rows]
        task.error_share = sum(not row.scores for row in calls) / len(calls)
        task.rows = [records.merged(rows) for rows in repeats.pop(column).values()]
        task.metrics = {name: MetricScale(name) for name in dict.fromkeys(name for row in calls for name in row.scores)}
        task.shortfall = shortfall
        if unasserted:
            task.notices.append(f"{len(unasserted):,} test(s) have no assertion, and are left out")
        if names.count(task.name) > 1:
            task.name += f" ({column + 1})"
    return Log(TOOL, [tasks[column] for column in sorted(tasks) if provider in (None, tasks[column].model)])


def _results(file: Path, about: dict[str, Any]) -> Iterator[Any]:
    """Yield each result, and put in `about` how many tests and repeats the run was to have."""
    if ".jsonl" in file.suffixes:
        yield from json_rows.values(file)
        return
    with open_text(file) as opened:
        yield from _results_within(Cursor(opened, file), about)


def _results_within(cursor: Cursor, about: dict[str, Any]) -> Iterator[Any]:
    for key in cursor.keys():  # noqa: SIM118
        if key == "results" and cursor.peek() == "[":
            yield from cursor.rows()
        elif key in ("results", "config") and cursor.peek() == "{":
            yield from _results_within(cursor, about)
        elif key == "tests" and cursor.peek() == "[":
            about["tests"] = sum(isinstance(test, dict) for test in cursor.rows())
        elif key == "runtimeOptions":
            about["repeat"] = (cursor.row() or {}).get("repeat")
        else:
            cursor.skip()


def _shortfall(about: dict[str, Any], test_count: int) -> str | None:
    """Say that the run has fewer tests than its config. It has no status that would show an interruption."""
    expected = about.get("tests", 0) * (about.get("repeat") or 1)
    if test_count >= expected:
        return None
    return f"it has {test_count:,} of the {expected:,} tests in its config, so the run was interrupted or filtered"


def _task(file: Path, result: dict[str, Any]) -> Task:
    secrets.remember_settings(result["testCase"])  # a key that is given as a variable is the same in every test
    provider = str(result["provider"].get("label") or result["provider"]["id"])
    label = str(result["prompt"]["label"])
    prompt = clipped(" ".join(label.split()), MAX_LABEL_LENGTH)
    aliases = f"prompt {label}", f"provider {provider}"
    settings = {"model": result["provider"]["id"]}
    return Task(f"{provider} / {prompt}", file, provider, f"{provider} / {label}", aliases, settings=settings)


def _row(result: dict[str, Any]) -> Row:
    test = result["testCase"]
    variables = CANONICAL(test.get("vars") or result.get("vars") or {})
    assertions = CANONICAL(test.get("assert") or [])
    written = (result.get("response") or {}).get("output") or ""
    output = written if isinstance(written, str) else CANONICAL(written)
    scores = {}
    # A failed assertion sets `error` too, and older releases give no `failureReason`.
    is_ungraded = result.get("error") and not result.get("gradingResult")
    if result.get("failureReason") != ERROR and not is_ungraded:
        given = {"pass": result["success"], "score": result["score"]}
        given = given | (result.get("namedScores") or {}) | given  # so that a named score replaces neither
        scores = {name: float(value) for name, value in given.items() if records.number(value) is not None}
    # A test's number differs between its repeats.
    row_id = str(test.get("description") or records.excerpt(variables, MAX_ID_LENGTH))
    question = variables if variables != "{}" else str(test.get("description"))
    texts = records.ending(str(result["prompt"].get("raw"))), records.excerpt(assertions), records.excerpt(output)
    return Row(row_id, hash(question), hash(assertions), hash(output), texts, scores)
