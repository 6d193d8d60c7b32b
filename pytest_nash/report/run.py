"""A finished run: the one thing that every report and alert is made from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_nash.core.results import ResultRow

ORDER = ("fail", "error", "inconclusive", "new", "skipped", "pass")  # the worst verdict first
RED = ("fail", "error")
# What pytest's exit codes mean, where no failure of a gate explains them.
EXIT_CODE_CAUSES = {
    1: "other tests failed",
    2: "the run was interrupted",
    3: "pytest crashed",
    4: "the run could not start",
}
UNDECIDED = ("inconclusive", "new")


def in_order(results: Sequence[ResultRow], ids: Sequence[str]) -> list[ResultRow]:
    """Return the results in the order of `ids`. Results with other ids come last."""
    places = {item: place for place, item in enumerate(ids)}
    return sorted(results, key=lambda result: places.get(result["id"], len(places)))


@dataclass(frozen=True)
class Shard:
    """A run's place in a larger one that was split with `--nash-shard`."""

    index: int
    count: int
    items: list[str]  # the ids of the whole run's items
    options: dict[str, Any]  # those that all the shards must agree on


@dataclass(frozen=True)
class Run:
    """The results of a finished run, and how it ended."""

    results: list[ResultRow]
    exit_code: int
    problems: list[str] = field(default_factory=list)  # failures of the run that belong to no item
    time: str | None = None
    commit: str | None = None
    baselines: str = "baselines"
    shard: Shard | None = None

    @property
    def nothing_ran(self) -> list[str]:
        """A list with strict mode's complaint if every test was skipped, or else an empty list."""
        if self.results and all(result["verdict"] == "skipped" for result in self.results):
            return ["every gate was skipped, which strict mode refuses."]
        return []

    @property
    def failed_results(self) -> list[ResultRow]:
        """The results whose verdict is a failure or an error."""
        return [result for result in self.results if result["verdict"] in RED]

    @property
    def failures(self) -> list[str]:
        """The run's problems, then the id and message of each red result."""
        return self.problems + [f"{result['id']}\n{result['message']}" for result in self.failed_results]

    @property
    def worst_first(self) -> list[ResultRow]:
        return sorted(self.results, key=lambda result: ORDER.index(result["verdict"]))

    @property
    def status(self) -> str:
        """The run in a word: "failed", "undecided", "stored" or "passed", whichever applies first.

        A run in which no item passed or was stored is "undecided".
        """
        if self.exit_code:
            return "failed"
        # An item that was stored is no longer undecided.
        verdicts = {result["verdict"] for result in self.results if not result["store"]}
        if not verdicts.isdisjoint(UNDECIDED):
            return "undecided"
        if any(result["store"] for result in self.results):
            return "stored"
        return "passed" if "pass" in verdicts else "undecided"

    @property
    def headline(self) -> str:
        """The status and the count of each verdict, as in "Failed: 1 fail, 3 pass"."""
        counts = Counter(result["verdict"] for result in self.worst_first)
        parts = [f"{len(self.problems)} problem(s)"] if self.problems and counts else []
        parts += [f"{count} {verdict}" for verdict, count in counts.items()]
        tally = ", ".join(parts)
        text = f"{self.status.capitalize()}: {tally or 'no item ran'}"
        if self.shard:
            text += f" (shard {self.shard.index}/{self.shard.count})"
        is_explained = self.exit_code == 0 or (self.exit_code == 1 and self.failures)
        if not is_explained:
            cause = EXIT_CODE_CAUSES.get(self.exit_code, f"exit code {self.exit_code}")
            text += f"; {cause}"
        return text
