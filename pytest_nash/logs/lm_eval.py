"""lm-evaluation-harness's `--log_samples`: a file of rows for each task, beside one of results."""

import json
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from pytest_nash.core import secrets
from pytest_nash.core.errors import NashError
from pytest_nash.core.metric import Metric, MetricScale, MetricSettings
from pytest_nash.logs import records, runs
from pytest_nash.logs.records import Log, Row, Task
from pytest_nash.logs.runs import RunFile
from pytest_nash.metrics import registry
from pytest_nash.suite.files import json_rows
from pytest_nash.suite.files.encodings import open_text

TOOL = "lm-evaluation-harness"
SAMPLES = re.compile(r"samples_(?P<task>.+?)(?:_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+))?\.jsonl(?:\.\w+)?")
RESULTS = re.compile(r".+_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)\.json(?:\.\w+)?")
RECOMPUTED = ("bleu", "chrf")  # whose rows hold [reference, output]
NEVER_MEANS = re.compile("perplexity|bits_per_byte")  # whose rows hold log-likelihoods
ADDRESS = re.compile(r" at 0x[0-9A-Fa-f]+")  # in memory, which is all that may be logged of an image
NO_RESULTS = "its results file is not beside it, so a run that was cut short cannot be told from a whole one"


def sample_files(path: Path) -> list[Path]:
    """Return the files of samples that a path names: itself, those of its run, or those in and below its folder."""
    if path.is_dir():
        return sorted(file for file in path.rglob("samples_*") if SAMPLES.fullmatch(file.name))
    if SAMPLES.fullmatch(path.name):
        return [path]
    run = RESULTS.fullmatch(path.name)
    return sorted(path.parent.glob(f"samples_*_{run['time']}.jsonl*")) if run else []


def read(path: Path, model: str | None) -> Log:
    results_of = cache(_results)
    found = []
    for file in sample_files(path) or [path]:
        name = SAMPLES.fullmatch(file.name)
        task, time = (name["task"], name["time"] or "") if name else ("samples", "")
        found.append(
            RunFile(task, str(results_of(file.parent, time).get("model_name") or file.parent.name), time, file)
        )
    chosen, notices = runs.latest(found, model, path)
    tasks = [_task(run, results_of(run.file.parent, run.time)) for run in chosen]
    if path.is_dir() or RESULTS.fullmatch(path.name):
        for run in chosen:
            _check_has_every_task(run, results_of(run.file.parent, run.time), found)
    if path.is_dir():
        _check_is_latest(path, model, chosen, found)
    tasks[0].notices += notices
    return Log(TOOL, tasks)


def _results(folder: Path, time: str) -> dict[str, Any]:
    """Return the content of a run's file of results, or nothing if there is none."""
    files = [file for file in folder.glob(f"*_{time}.json*") if RESULTS.fullmatch(file.name)]
    if not files:
        return {}
    with records.reading(files[0], TOOL), open_text(files[0]) as opened:
        return dict(json.load(opened))


def _check_has_every_task(run: RunFile, results: dict[str, Any], found: list[RunFile]) -> None:
    written = {other.task for other in found if other.time == run.time}
    lacking = sorted(results.get("n-samples", {}).keys() - written)
    if lacking:
        raise NashError(
            f"{run.file.parent} lacks the samples of {lacking[0]}, so that run was cut short. Run it again."
        )


def _check_is_latest(folder: Path, model: str | None, chosen: list[RunFile], found: list[RunFile]) -> None:
    """Raise if a later run of some task left only its totals, as the older samples would then be judged for it."""
    with_samples = {run.time for run in found}
    for file in folder.rglob("results_*"):
        name = RESULTS.fullmatch(file.name)
        if not name or name["time"] in with_samples:
            continue
        results = _results(file.parent, name["time"])
        is_later = any(run.task in results.get("results", {}) and run.time < name["time"] for run in chosen)
        if is_later and model in (None, results.get("model_name")):
            raise NashError(
                f"{file} is of a later run, which left no samples. Run it with --log_samples, or delete it."
            )


def _task(run: RunFile, results: dict[str, Any]) -> Task:
    task = Task(run.task, run.file, run.model)
    by_id: dict[Any, Row] = {}
    lines_by_filter = Counter[str]()
    with records.reading(run.file, TOOL):
        for line in json_rows.values(run.file):
            if not by_id:
                has_images = "<PIL." in str(line["doc"])
            row = by_id.get(line["doc_id"]) or by_id.setdefault(line["doc_id"], _row(line, has_images))
            filter_name = line.get("filter", "none")
            lines_by_filter[filter_name] += 1
            for metric in line.get("metrics") or _metrics_of_older_line(line):
                _add_score(task, row, metric, filter_name, line[metric])
        task.rows = list(by_id.values())
        _check_is_whole(task, lines_by_filter, results)
        _apply_results(task, results)
    return task


def _row(line: dict[str, Any], has_images: bool) -> Row:
    requests = list(line["arguments"].values()) if isinstance(line["arguments"], dict) else []
    responses = line["resps"]
    if isinstance(responses[0][0], list):  # a log-likelihood for each choice
        likelihoods = [float(response[0][0]) for response in responses]
        best = likelihoods.index(max(likelihoods))
        output = str(requests[best]["arg_1"] if len(requests) > 1 else responses[best][0])
    else:
        output = str(responses[0][0])
    prompt = str(requests[0]["arg_0"]) if requests else ""
    target = str(line["target"])
    question = line.get("doc_hash") or json.dumps(line["doc"], sort_keys=True)
    if has_images:
        question = ADDRESS.sub("", json.dumps([line["doc_id"], line["doc"]], sort_keys=True))
    texts = records.ending(prompt), records.excerpt(target), records.excerpt(output)
    return Row(str(line["doc_id"]), hash(question), hash(target), hash(output), texts, {})


def _metrics_of_older_line(line: dict[str, Any]) -> list[str]:
    """Return the metrics of a line that does not list them. They follow all its other keys."""
    keys = list(line)
    last_other = "target_hash" if "target_hash" in line else "filtered_resps"
    return keys[keys.index(last_other) + 1 :]


def _add_score(task: Task, row: Row, metric: str, filter_name: str, value: Any) -> None:
    name = metric if filter_name == "none" else f"{metric},{filter_name}"
    if name in task.left_out:
        return
    if isinstance(value, int | float) and (name in task.metrics or not NEVER_MEANS.search(metric)):
        if name not in task.metrics:
            task.metrics[name] = MetricScale(name)
        score = records.number(value)
        if score is not None:
            row.scores[name] = score
    elif metric in RECOMPUTED and isinstance(value, list):
        scorer = _corpus_metric(metric)
        task.metrics[name] = scorer
        references, output = value
        output = output if isinstance(output, str) else output[0]
        row.scores[name] = scorer.function(output, [references] if isinstance(references, str) else references)
    else:
        task.leave_out(name)


@cache
def _corpus_metric(name: str) -> Metric:
    return registry.built_in(name, MetricSettings(references=["English"]))  # so with sacrebleu's default tokenizer


def _check_is_whole(task: Task, lines_by_filter: Counter[str], results: dict[str, Any]) -> None:
    """Raise unless the file has a line for each of the run's rows under each filter."""
    expected = results.get("n-samples", {}).get(task.name, {}).get("effective", len(task.rows))
    filters = {key.partition(",")[2] for key in results.get("results", {}).get(task.name, {}) if "," in key}
    is_older_form = set(lines_by_filter) == {"none"} and filters and "none" not in filters
    if is_older_form and lines_by_filter["none"] > len(task.rows):
        raise NashError(f"{task.file} does not say which filter each line is of. Run it with a later release.")
    fewest = min(
        (lines_by_filter[name] for name in (set() if is_older_form else filters) | set(lines_by_filter)), default=0
    )
    if fewest < expected or not task.rows:
        raise NashError(f"{task.file} has {fewest:,} of its run's {expected:,} rows, so it is cut off. Run it again.")


def _apply_results(task: Task, results: dict[str, Any]) -> None:
    """Take from the results which scores are means, which are better when lower, and the run's settings."""
    if not results:
        task.notices.append(NO_RESULTS)
        return
    secrets.remember_settings(results.get("configs", {}))
    reported = results["results"][task.name]
    directions = results.get("higher_is_better", {}).get(task.name) or {}
    for name, scale in list(task.metrics.items()):
        if scale.aggregate is None:
            if directions.get(name.partition(",")[0]) is False:
                task.metrics[name] = MetricScale(name, error_rate=True)
            task.keep_if_mean(name, [reported.get(name if "," in name else f"{name},none")])
    config = results.get("configs", {}).get(task.name, {})
    task.settings = {
        "model": task.model,
        "version": results.get("lm_eval_version"),
        "task_version": results.get("versions", {}).get(task.name),
        "chat_template": results.get("chat_template_sha"),
        "system": results.get("system_instruction"),
        **{key: config.get(key) for key in ("num_fewshot", "doc_to_text", "generation_kwargs", "filter_list")},
    }
