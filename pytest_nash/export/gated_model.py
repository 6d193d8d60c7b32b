"""Which model of a run is meant, and what the run said about it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.results import ModelJson, ResultRow
from pytest_nash.report.run import RED, Run


@dataclass(frozen=True)
class GatedModel:
    results: list[ResultRow]  # of every item that ran it, or was to
    folder: Path
    fingerprint: str | None

    @property
    def red(self) -> list[ResultRow]:
        return [result for result in self.results if result["verdict"] in RED]

    @property
    def described(self) -> list[tuple[ResultRow, ModelJson]]:
        """A result for each suite and strategy, of those that say how the model was run."""
        return list({(r["suite"], r.get("strategy")): (r, r["model"]) for r in self.results if "model" in r}.values())


def choose(run: Run, suite: str | None, variant: str | None) -> GatedModel:
    results = _only(run.results, "suite", suite)
    models = {folder: result for result in _only(results, "variant", variant) if (folder := _folder(result))}
    if not models and any("model" in result for result in results):
        raise NashError("The model of these results is no checkpoint of a kind that is converted. Ship it as it is.")
    if not models:
        raise NashError("No item of these results got as far as a model. Mend what they report, and run again.")
    if len(models) > 1:
        lines = (f"\n  --suite={result['suite']} --variant={result['variant']}" for result in models.values())
        raise NashError(f"That run gated {len(models)} models. Name one:{''.join(lines)}")
    [(folder, last)] = models.items()
    # Its other suites count too. So does an item that broke before it had the model.
    items = {(result["suite"], result["variant"]) for result in run.results if _folder(result) == folder}
    if last["sparsity"] is None:  # a candidate is every suite's model
        items = {(result["suite"], result["variant"]) for result in run.results}
    related = [result for result in run.results if (result["suite"], result["variant"]) in items]
    return GatedModel(related, Path(folder), last["model"]["fingerprint"] if "model" in last else None)


def _only(results: list[ResultRow], key: Literal["suite", "variant"], wanted: str | None) -> list[ResultRow]:
    if wanted is not None and wanted not in (known := dict.fromkeys(result[key] for result in results)):
        raise NashError(f"These results have no {key} '{wanted}'. {suggest(wanted, known)}")
    return [result for result in results if wanted in (None, result[key])]


def _folder(result: ResultRow) -> str | None:
    if "model" in result:
        return result["model"]["folder"]
    return result["sparsity"].get("model") if result["sparsity"] else None
