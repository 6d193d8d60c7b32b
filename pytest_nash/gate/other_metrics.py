"""Which of a suite's further metrics a baseline can be compared on. The first metric is in its signature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_nash.core.check import Check
from pytest_nash.core.metric import Metric
from pytest_nash.gate.baselines import differences
from pytest_nash.gate.rules import for_review


def signatures(metrics: Sequence[Metric]) -> dict[str, dict[str, Any]]:
    """Return what each metric's scores mean, by its name. Scores with different signatures are never compared."""
    found = {}
    for metric in metrics:
        parts = {"settings": metric.signature, "corpus": bool(metric.aggregate), "error_rate": metric.error_rate}
        found[metric.name] = {key: value for key, value in parts.items() if value}
    return found


@dataclass(frozen=True)
class OtherMetrics:
    """A run's further gated metrics, grouped by whether a baseline has them with the same signature."""

    comparable: list[Metric]
    missing: list[str]
    changed: dict[str, str]  # how each one's signature differs, by its name

    @classmethod
    def of(cls, metrics: Sequence[Metric], baseline: dict[str, Any]) -> "OtherMetrics":
        stored = baseline.get("other_metrics", {})
        found = cls([], [], {})
        for metric, signature in zip(metrics, signatures(metrics).values(), strict=True):
            if metric.name not in stored:
                found.missing.append(metric.name)
            elif stored[metric.name] != signature:
                found.changed[metric.name] = ", ".join(differences(stored[metric.name], signature).values())
            else:
                found.comparable.append(metric)
        return found

    @property
    def notice(self) -> str | None:
        """The notice for metrics that are not compared yet."""
        if not self.missing:
            return None
        names = " or ".join(self.missing)
        return f"the baseline has no {names}, so it is compared on the other metrics. Store it again with --nash-update"

    def checks(self, is_red: bool) -> list[Check]:
        """Return a check for review for each metric whose settings changed. With `is_red`, these checks fail."""
        found = []
        for name, change in self.changed.items():
            message = f"{name} can no longer be compared with the baseline's ({change})"
            found.append(for_review(Check("metric_settings", "inconclusive", message, metric=name), is_red))
        return found
