"""A finished run: the one thing that every report and alert is made from."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]
ORDER = ("fail", "error", "inconclusive", "new", "skipped", "pass")
RED = ("fail", "error")
CAUSES = {1: "other tests failed", 2: "the run was interrupted", 3: "pytest crashed", 4: "the run could not start"}


@dataclass(frozen=True)
class Run:
    results: list[Row]
    exit_code: int
    problems: list[str] = field(default_factory=list)  # failures of the run that are no item's
    time: str | None = None
    commit: str | None = None
    baselines: str = "baselines"

    @property
    def red(self) -> list[Row]:
        return [result for result in self.results if result["verdict"] in RED]

    @property
    def failures(self) -> list[str]:
        return [*self.problems, *(f"{result['id']}\n{result['message']}" for result in self.red)]

    @property
    def worst_first(self) -> list[Row]:
        return sorted(self.results, key=lambda result: ORDER.index(result["verdict"]))

    @property
    def status(self) -> str:
        """Follows the exit code, and says `passed` only if something did."""
        if self.exit_code:
            return "failed"
        return "passed" if any(result["verdict"] == "pass" for result in self.results) else "undecided"

    @property
    def headline(self) -> str:
        counts = Counter(result["verdict"] for result in self.worst_first)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
        text = f"{self.status.capitalize()}: {tally or 'no item ran'}"
        explained = self.exit_code == 0 or (self.exit_code == 1 and self.failures)
        return text if explained else f"{text}; {CAUSES.get(self.exit_code, f'exit code {self.exit_code}')}"
