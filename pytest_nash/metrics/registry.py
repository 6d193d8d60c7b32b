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
from pytest_nash.core.hooks import call
from pytest_nash.core.metric import Metric, MetricSettings, Stats

# Each metric's module in this folder, which has `make(name, settings)`. It is imported only when a suite uses it.
BUILT_IN = {
    **dict.fromkeys(("rougeL", "rouge1", "rouge2", "rougeLsum"), "rouge"),
    "meteor": "meteor",
    "accuracy": "accuracy",
    "f1": "squad",
    "bleu": "translation",
    "chrf": "translation",
    "wer": "speech",
    "cer": "speech",
}


@dataclass(frozen=True)
class BuiltInMetric:
    name: str
    gives_way = True  # to a project's metric of the same name

    def __call__(self, output: str, references: Sequence[str]) -> float:
        return built_in(self.name, MetricSettings()).score(output, references)


def built_in(name: str, settings: MetricSettings) -> Metric:
    metric: Metric = import_module(f"pytest_nash.metrics.{BUILT_IN[name]}").make(name, settings)
    return metric


def resolve(name: str, entry: Metric | Callable[[str, Sequence[str]], Any], settings: MetricSettings) -> Metric:
    """A project's metric is checked at every call, as a wrong number must never reach a gate."""
    if isinstance(entry, BuiltInMetric):
        return built_in(entry.name, settings)
    if not isinstance(entry, Metric):
        return Metric(name, partial(_checked_score, name, entry), code_hash=_code_hash(entry))
    return replace(
        entry,
        name=name,
        row_stats=partial(_checked_stats, name, entry),
        aggregate=entry.aggregate and partial(call, f"the metric '{name}'", entry.aggregate),
        code_hash=_code_hash(entry.row_stats, *filter(None, [entry.aggregate])),
    )


def _checked_score(name: str, function: Callable[..., Any], output: str, references: Sequence[str]) -> Stats:
    value = call(f"the metric '{name}'", function, output, references)
    with suppress(TypeError, ValueError):
        if 0 <= value <= 1:
            return [float(value)]
    raise NashError(f"the metric '{name}' gave {value!r} for {output!r}. Return a number from 0 to 1, the best.")


def _checked_stats(name: str, metric: Metric, output: str, references: Sequence[str]) -> Stats:
    stats = call(f"the metric '{name}'", metric.row_stats, output, references)
    with suppress(TypeError, ValueError):
        if all(map(math.isfinite, stats)) and (len(stats) == 1 or (len(stats) and metric.aggregate)):
            return list(map(float, stats))
    raise NashError(
        f"the metric '{name}' gave {stats!r} for {output!r}. Return a list of finite numbers: one, or several for an "
        "`aggregate`."
    )


def _code_hash(*functions: Callable[..., Any]) -> str | None:
    with suppress(OSError, TypeError):
        return digest("".join(map(inspect.getsource, functions)), 12)
    return None
