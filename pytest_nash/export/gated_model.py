"""Find the model to export in a run's results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_nash.core.errors import NashError, suggest
from pytest_nash.core.results import ModelJson, ResultRow
from pytest_nash.report.run import RED, Run


@dataclass(frozen=True)
class GatedModel:
    """A model that a run gated: its results, and where its weights are."""

    results: list[ResultRow]  # of every item of this model, even one that broke before the model was made
    folder: Path
    fingerprint: str | None

    @property
    def failures(self) -> list[ResultRow]:
        """The results whose verdict fails a run."""
        return [result for result in self.results if result["verdict"] in RED]

    @property
    def descriptions(self) -> list[tuple[ResultRow, ModelJson]]:
        """How the model was run: a (result, model description) pair for each suite and strategy.

        Where several results share a suite and a strategy, the last one is taken.
        """
        latest = {}
        for result in self.results:
            if "model" in result and "prompt" in result["model"]:
                latest[result["suite"], result["strategy"]] = (result, result["model"])
        return list(latest.values())


def choose(run: Run, suite: str | None, variant: str | None) -> GatedModel:
    """Return the model that a run gated under this suite and variant. Raise an error unless there is exactly one."""
    suite_results = _filter_by(run.results, "suite", suite)
    result_by_folder = {}
    for result in _filter_by(suite_results, "variant", variant):
        folder = _folder(result)
        if folder:
            result_by_folder[folder] = result

    if not result_by_folder and any("model" in result for result in suite_results):
        raise NashError("The model of these results is no checkpoint of a kind that is converted. Ship it as it is.")
    if not result_by_folder:
        raise NashError("No item of these results got as far as a model. Mend what they report, and run again.")
    if len(result_by_folder) > 1:
        message = f"That run gated {len(result_by_folder)} models. Name one:"
        for result in result_by_folder.values():
            message += f"\n  --suite={result['suite']} --variant={result['variant']}"
        raise NashError(message)

    [(folder, last_result)] = result_by_folder.items()
    # A model that the user gave runs in every suite. One that the run pruned may belong to some suites only.
    was_pruned = last_result["sparsity"] is not None
    results = _results_of_pruned(run, folder) if was_pruned else list(run.results)
    return GatedModel(results, Path(folder), last_result["model"]["fingerprint"])


def _results_of_pruned(run: Run, folder: str) -> list[ResultRow]:
    """Return a pruned model's results in every suite, including items that broke before the model was made."""
    items = {(result["suite"], result["variant"]) for result in run.results if _folder(result) == folder}
    return [result for result in run.results if (result["suite"], result["variant"]) in items]


def _filter_by(results: list[ResultRow], key: Literal["suite", "variant"], wanted: str | None) -> list[ResultRow]:
    """Return the results of the wanted suite or variant, or all of them if none is named."""
    if wanted is None:
        return results
    known = dict.fromkeys(result[key] for result in results)
    if wanted not in known:
        raise NashError(f"These results have no {key} '{wanted}'. {suggest(wanted, known)}")
    return [result for result in results if result[key] == wanted]


def _folder(result: ResultRow) -> str | None:
    """Return the folder of a result's model, if the result names one."""
    return result["model"]["folder"] if "model" in result else None
