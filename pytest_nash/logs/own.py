"""This package's own reports and baselines, as logs. Each quality test is a task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_nash.core import stored_secrets
from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import MetricScale, MetricSettings
from pytest_nash.core.results import ExampleJson
from pytest_nash.gate import baselines, quality_file
from pytest_nash.logs import records
from pytest_nash.logs.records import Log, Row, Task
from pytest_nash.metrics import judge, registry
from pytest_nash.report.files import read_examples, read_run
from pytest_nash.report.table import item_name

TOOL = "pytest-nash"
SCORING_KEYS = ("answer", "scoring")  # of a signature: they bear on every metric
NO_TEXT = "(a baseline keeps no text)"


def read(file: Path) -> Log:
    if baselines.item_of(file):
        return Log(TOOL, [_of_baseline(file)])
    results = [result for result in read_run(file).results if result["kind"] == "quality"]
    names = [item_name(result) for result in results]
    tasks = []
    for result, name in zip(results, names, strict=True):
        if not result["baseline"]:
            raise NashError(f"{file}: {result['id']} has no scores ({result['verdict']}). Run it again.")
        shown_name = f"{name} {result['variant']}" if names.count(name) > 1 else name
        content = baselines.content_of(result["baseline"])
        tasks.append(_task(shown_name, file, content, read_examples(file.parent, result)))
    if not tasks:
        raise NashError(f"{file} has no quality result, and --max-drop limits scores. Leave it out.")
    return Log(TOOL, tasks)


def _of_baseline(file: Path) -> Task:
    baseline = baselines.read(file)
    if baseline.signature["kind"] != "quality":
        raise NashError(f"{file} is a speed baseline, and --max-drop limits scores. Leave it out.")
    baseline.parsed(quality_file.from_json)  # raises if the file is damaged
    suite_folder = file.resolve().parent
    stored_secrets.remember_baseline(baseline.content, suite_folder.parent.name)
    name = " ".join(filter(None, [suite_folder.name, baseline.signature.get("strategy")]))
    return _task(name, file, baseline.content, [])


def _task(name: str, file: Path, content: dict[str, Any], examples: Sequence[ExampleJson]) -> Task:
    """Return the task of a baseline's content. `examples` are a report's lines for its rows, if there are any."""
    task = Task(name, file, settings=content["provenance"])
    signature = content["signature"]
    first = {"settings": signature.get("metric_settings"), "corpus": signature.get("corpus_metric")}
    described = {signature["metric"]: first | {"error_rate": signature.get("error_rate")}}
    for metric, about in (described | content.get("other_metrics", {})).items():
        found = scale(metric, about.get("settings"), bool(about.get("corpus")), bool(about.get("error_rate")))
        task.metrics[metric] = found
        task.definitions[metric] = [about.get("settings"), *(signature.get(key) for key in SCORING_KEYS)]
    for metric, about in content.get("other_metrics", {}).items():
        if about.get("corpus") and task.metrics[metric].aggregate is None:
            task.leave_out(metric)
    run = quality_file.from_json(content, list(task.metrics.values()))
    ids = quality_file.known_rows(content, [1]).ids
    for place, key in enumerate(run.keys):
        scores = {
            metric: rows.stats[place] if rows.stats else task.metrics[metric].flipped(rows.score[place])
            for metric, rows in run.candidate.metrics.items()
        }
        texts = NO_TEXT, NO_TEXT, records.excerpt(run.candidate.texts[place]) if run.candidate.texts else NO_TEXT
        if len(examples) == len(run.keys):
            line = examples[place]
            target = " | ".join(line["references"])
            texts = records.ending(line["input"]), records.excerpt(target), records.excerpt(line["pruned"])
        question, _, target_hash = key.partition("-")[0].partition(".")
        output = hash(run.candidate.outputs[place] or str(file))  # format 1 does not know each row's output
        task.rows.append(Row(ids.get(key, key), hash(question), hash(target_hash), output, texts, scores))
    if first["corpus"] and run.metric.aggregate is None:
        task.leave_out(run.metric.name)
    if run.texts_are_targets:
        for metric in list(task.metrics):
            task.leave_out(metric, "the suite has no references")
    return task


def scale(name: str, settings: str | None, is_corpus: bool, is_error_rate: bool) -> MetricScale:
    """Return how a baseline's scores are aggregated and shown.

    A corpus metric gets its `aggregate` function only if it is built in, as a baseline holds no project code.
    """
    judge_scale = judge.stored_scale(name, settings)
    if judge_scale:
        return judge_scale
    if is_corpus and name in registry.CORPUS_METRICS and settings is not None:
        return registry.built_in(name, MetricSettings())
    return MetricScale(name, error_rate=is_error_rate)
