"""The limits that each of a suite's gated metrics is held to."""

from collections.abc import Sequence

from pytest_nash.core.metric import Metric
from pytest_nash.runner.item import Item
from pytest_nash.suite.schema.limits import Limits

FLOORS = ("min_retention", "min_score", "max_error_rate")


def by_name(item: Item, metrics: Sequence[Metric]) -> dict[str, Limits]:
    """Return the limits of each gated metric, in the suite's order. Limits set on a metric replace the suite's."""
    found: dict[str, Limits] = {}
    for entry, metric in zip(item.job.suite.spec.metrics, metrics, strict=True):
        if not entry.gate:
            continue
        is_first = not found
        values: dict[str, float | None] = {"max_quality_drop": _usual_drop(item, metric, is_first)}
        if not is_first:
            values |= dict.fromkeys(FLOORS)  # the suite's floors apply only to the first metric
        values |= item.own_limits(entry)
        if item.job.mode == "alone":
            values["min_retention"] = None
        found[metric.name] = item.limits.model_copy(update=values)
    return found


def _usual_drop(item: Item, metric: Metric, is_first: bool) -> float:
    """Return the wider of the suite's `max_quality_drop` and the drop that a noisy metric allows.

    If the suite states that limit, the first metric gets it unchanged.
    """
    suite = item.job.suite
    suite_drop: float = item.limits.max_quality_drop
    on_sample = item.data.is_bundled_sample(suite)
    if is_first and suite.spec.gates.mentions("max_quality_drop", item.environment.effort_name, on_sample):
        return suite_drop
    return max(suite_drop, metric.max_drop or 0)
