"""The built-in metrics by name, and turning what a hook registered into a `Metric`."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from pytest_nash.core.digest import digest
from pytest_nash.core.errors import NashError
from pytest_nash.core.example import Example
from pytest_nash.core.hooks import call
from pytest_nash.core.metric import Metric, MetricSettings, RowScore, Stats
from pytest_nash.core.model import Output

# Each metric's module in this folder, which has `make(name, settings)`. It is imported only when a suite uses it.
BUILT_IN = {
    "rougeL": "rouge",
    "rouge1": "rouge",
    "rouge2": "rouge",
    "rougeLsum": "rouge",
    "meteor": "meteor",
    "accuracy": "accuracy",
    "bleu": "translation",
    "chrf": "translation",
    "wer": "speech",
    "cer": "speech",
    "f1": "squad",
    "assertions": "assertions",
    "faithfulness": "faithfulness",
    "json": "structured",
    "json_fields": "structured",
    "json_schema": "json_schema",
    "tool_calls": "tool_calls",
}
CORPUS_METRICS = ("bleu", "chrf", "wer", "cer")  # the built-in metrics that are not a mean over rows


@dataclass(frozen=True)
class BuiltInMetric:
    """A built-in metric as the hook registers it, before its module is imported."""

    name: str
    gives_way = True  # a project's metric of the same name replaces this one

    def __call__(self, output: str, targets: Sequence[str]) -> float:
        return built_in(self.name, MetricSettings()).score_text(output, targets)


def built_in(name: str, settings: MetricSettings) -> Metric:
    """Import a built-in metric's module, and make the metric."""
    module = import_module(f"pytest_nash.metrics.{BUILT_IN[name]}")
    metric: Metric = module.make(name, settings)
    return metric


def resolve(name: str, entry: Metric | Callable[[str, Sequence[str]], Any], settings: MetricSettings) -> Metric:
    """Turn what a hook registered into a `Metric`.

    A project's metric is wrapped to check each of its results, so that no invalid number reaches a gate.
    """
    if isinstance(entry, BuiltInMetric):
        return built_in(entry.name, settings)
    if not isinstance(entry, Metric):
        return Metric(name, partial(_checked_score, name, entry), code_hash=_code_hash([entry]))
    entry = replace(entry, name=name)
    functions = [entry.function]
    if entry.aggregate:
        functions.append(entry.aggregate)
        entry = replace(entry, aggregate=partial(call, f"the metric '{name}'", entry.aggregate))
    if entry.batch_scores:
        return replace(entry, batch_scores=partial(_checked_batch, entry), code_hash=_code_hash(functions))
    return replace(entry, row_stats=partial(_checked_row, entry), code_hash=_code_hash(functions))


def _checked_score(name: str, function: Callable[..., Any], output: str, targets: Sequence[str]) -> Stats:
    """Call a project's plain function, and check that it returns a score from 0 to 1."""
    value = call(f"the metric '{name}'", function, output, targets)
    with suppress(TypeError, ValueError):
        if 0 <= value <= 1:
            return [float(value)]
    raise NashError(f"the metric '{name}' gave {value!r} for {output!r}. Return a number from 0 to 1, the best.")


def _checked_row(metric: Metric, output: str, targets: Sequence[str]) -> Stats:
    """Call a project's `row_stats`, and check its result."""
    stats = call(f"the metric '{metric.name}'", metric.function, output, targets)
    return _checked_stats(metric, stats, output)


def _checked_batch(metric: Metric, examples: Sequence[Example], outputs: Sequence[Output]) -> list[RowScore]:
    """Call a project's `batch_scores`, and check that it returns a valid `RowScore` for each output."""
    rows = call(f"the metric '{metric.name}'", metric.function, examples, outputs)
    is_complete = isinstance(rows, list | tuple) and len(rows) == len(outputs)
    if not is_complete or not all(isinstance(row, RowScore) for row in rows):
        raise NashError(f"the metric '{metric.name}' must return a list with one RowScore for each output.")
    for row in rows:
        _check_texts(metric, row)
    pairs = zip(rows, outputs, strict=True)
    return [replace(row, stats=_checked_stats(metric, row.stats, output.text)) for row, output in pairs]


def _check_texts(metric: Metric, row: RowScore) -> None:
    """Check that a row's explanation, quote, evidence and faults are texts, where it has them."""
    if not isinstance(row.faults, tuple | list) or not all(isinstance(fault, str) for fault in row.faults):
        raise NashError(f"the metric '{metric.name}' gave a RowScore whose `faults` are not a tuple of str. Give one.")
    for field in ("explanation", "quote", "evidence"):
        value = getattr(row, field)
        if not isinstance(value, str | None):
            kind = type(value).__name__
            raise NashError(
                f"the metric '{metric.name}' gave a RowScore whose `{field}` is of type {kind}. Give a str."
            )


def _checked_stats(metric: Metric, stats: Any, output: str) -> Stats:
    """Return a row's statistics as floats. They must be finite, and only an `aggregate` allows several."""
    with suppress(TypeError, ValueError):
        has_right_length = (len(stats) >= 1) if metric.aggregate else (len(stats) == 1)
        if has_right_length and all(math.isfinite(value) for value in stats):
            return [float(value) for value in stats]
    raise NashError(
        f"the metric '{metric.name}' gave {stats!r} for {output!r}. "
        "Return a list of finite numbers: one, or several for an `aggregate`."
    )


def _code_hash(functions: Sequence[Callable[..., Any]]) -> str | None:
    """Return a hash of the functions' source, or None if the source of any of them is unavailable."""
    try:
        return digest("".join(inspect.getsource(function) for function in functions), 12)
    except (OSError, TypeError):
        return None
