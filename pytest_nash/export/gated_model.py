"""Which model of a run is meant, and what the run said about it."""

from dataclasses import dataclass
from pathlib import Path

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.report.run import RED, Row, Run


@dataclass(frozen=True)
class GatedModel:
    results: list[Row]  # of every item that ran it, or was to
    folder: Path
    fingerprint: str | None

    @property
    def red(self) -> list[Row]:
        return [result for result in self.results if result["verdict"] in RED]

    @property
    def described(self) -> list[Row]:
        """A result for each suite and strategy, of those that say how the model was run."""
        return list({(r["suite"], r.get("strategy")): r for r in self.results if "model" in r}.values())


def choose(run: Run, suite: str | None, variant: str | None) -> GatedModel:
    results = run.results
    for key, wanted in (("suite", suite), ("variant", variant)):
        if wanted is not None and wanted not in (known := dict.fromkeys(result[key] for result in results)):
            raise NashError(f"These results have no {key} '{wanted}'. {suggest(wanted, known)}")
        results = [result for result in results if wanted in (None, result[key])]
    models = {folder: result for result in results if (folder := _folder(result))}
    if not models:
        raise NashError("No item of these results got as far as a model. Mend what they report, and run again.")
    if len(models) > 1:
        lines = (f"\n  --suite={result['suite']} --variant={result['variant']}" for result in models.values())
        raise NashError(f"That run gated {len(models)} models. Name one:{''.join(lines)}")
    [(folder, last)] = models.items()
    # Its other suites count too. So does an item that broke before it had the model.
    own = [result for result in run.results if _folder(result) == folder]
    items = {(result["suite"], result["variant"]) for result in own}
    if last["sparsity"] is None:  # a candidate is every suite's model
        items = {(result["suite"], result["variant"]) for result in run.results}
    related = [result for result in run.results if (result["suite"], result["variant"]) in items]
    return GatedModel(related, Path(folder), last.get("model", {}).get("fingerprint"))


def _folder(result: Row) -> str | None:
    folder: str | None = result.get("model", {}).get("folder") or (result["sparsity"] or {}).get("model")
    return folder
